"""Reading and writing HDF5 files with h5py. Dimension scales become labels, and links are followed."""

import os
import posixpath
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, InputOutputError

from ..contents import Gridded, Matches
from ..dense_export import copy_chunks
from ..extras import optional
from ..files.atomic_write import replacing
from ..files.source import Source
from ..names import last_part
from ..options import WriteOptions
from .dataset import Dataset
from .export import RESERVED, prepare
from .hdf5_ranges import StoredRanges
from .library_lock import Opener, assign, exclusive, opener
from .other_files import refuse_other_files
from .read_state import Reading, reading_all
from .references import resolve
from .safe_close import created
from .variable import Variable

_MOST_LINKS, _MOST_REPEATED = 16, 10_000
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def file_opener(source: Source) -> Opener:
    h5py = optional("h5py", "formats")
    if not source.is_local:
        refuse_other_files(source.seekable())
    return opener(source, lambda: h5py.File(source.seekable(), "r"))


def _read(source: Source, reading: Reading) -> Gridded | Matches:
    return dataset(source).read_or_match(reading)


read_all = reading_all(_read)


def dataset(source: Source, visiting: tuple[str, ...] = ()) -> Dataset:
    """List a file's variables, including those behind links. `visiting` are the files whose links led to this one."""
    h5py, opened = optional("h5py", "formats"), file_opener(source)
    variables, groups, unreadable, external = {}, {}, [], {}
    with opened() as file:
        seen = set()
        for path, item in _entries(file):
            if isinstance(item, h5py.ExternalLink):
                external[path] = item
            elif isinstance(item, h5py.Group):
                groups[path] = attributes(item)
            elif not isinstance(item, h5py.Dataset) or item.shape is None:
                unreadable += [] if isinstance(item, h5py.Datatype) else [path]
            elif _BARE_DIMENSION not in str(item.attrs.get("NAME")):
                downloads = None if source.is_local else StoredRanges(source, opened, item).downloads
                variables[path] = replace(variable(item, opened), is_link=item.id in seen, downloads=downloads)
                seen.add(item.id)
        attrs = attributes(file)
    for path, link in external.items():
        found = _linked(source, path, link, visiting)
        variables |= found
        unreadable += [] if found else [f"{path} (a link to {link.filename})"]
    return Dataset(_with_dimensions_resolved(variables), attrs, group_attrs=groups, unreadable=unreadable)


def _entries(file: Any) -> Iterator[tuple[str, Any]]:
    """List every path with its object, or with its link if that leads to another file. Soft links come last."""
    h5py, seen, repeated = optional("h5py", "formats"), {file.id}, 0
    waiting = deque([(name, file, (file.id,)) for name in file])
    soft: deque[tuple[str, Any, tuple[Any, ...]]] = deque()
    while waiting or soft:
        path, group, above = (queue := waiting or soft).popleft()
        link = group.get(last_part(path), getlink=True)
        if isinstance(link, h5py.SoftLink) and queue is waiting:
            soft.append((path, group, above))
            continue
        yield path, (item := _followed(group, last_part(path)))
        # Links between groups can multiply the paths without end, so only so many repeated entries are listed.
        if isinstance(item, h5py.Group) and item.id not in above and (item.id not in seen or repeated < _MOST_REPEATED):
            repeated += len(item) * (item.id in seen)
            seen.add(item.id)
            waiting.extend((f"{path}/{child}", item, (*above, item.id)) for child in item)


def _followed(group: Any, name: str) -> Any:
    """The object of that name, the external link that it ends in, or `None` if its links lead nowhere."""
    h5py = optional("h5py", "formats")
    for _ in range(_MOST_LINKS):
        try:
            link = group.get(name, getlink=True)
        except (KeyError, RuntimeError):
            return None
        if not isinstance(link, h5py.SoftLink):
            item = link if isinstance(link, h5py.ExternalLink) else group.get(name)
            return None if isinstance(item, h5py.HLObject) and item.file != group.file else item
        group, name = group.file, posixpath.join(group.name, posixpath.dirname(name), link.path)
    return None


def _linked(source: Source, path: str, link: Any, visiting: tuple[str, ...]) -> dict[str, Variable]:
    """The variables behind an external link, under the link's path. Only a file in or below this folder is opened."""
    other = _linked_file(source.absolute, link.filename)
    if other is None or not other.startswith(os.path.join(os.path.dirname(source.absolute), "")) or other in visiting:
        return {}
    try:
        found = dataset(
            Source(other, source.scratch, alone=False, folder=False), (*visiting, source.absolute)
        ).variables
    except (DataError, InputOutputError):
        return {}
    target = link.path.strip("/")
    places = {
        name: f"{path}/{name.removeprefix(target).lstrip('/')}".rstrip("/")
        for name in found
        if name == target or name.startswith(f"{target}/" if target else "")
    }
    # The scales of a linked variable come along, wherever they lie in its file.
    scales = [scale for name in places for scale in (*found[name].dims, *found[name].scales) if scale in found]
    places = {name: f"{path}/{name}" for name in scales} | places
    return {
        place: replace(
            found[name],
            dims=tuple(places.get(dim, dim) for dim in found[name].dims),
            scales={
                places[scale]: places.get(dim, dim) for scale, dim in found[name].scales.items() if scale in places
            },
        )
        for name, place in places.items()
    }


def _linked_file(holder: str, name: str) -> str | None:
    """As HDF5 does, look for a file where its name says, and then beside the file that holds the link."""
    folder = os.path.dirname(holder)
    paths = [os.path.join(folder, name), *([os.path.join(folder, os.path.basename(name))] * os.path.isabs(name))]
    return next((os.path.realpath(each) for each in paths if os.path.isfile(each)), None)


def _with_dimensions_resolved(variables: dict[str, Variable]) -> dict[str, Variable]:
    """Give each dimension a path.

    A dimension that has only an HDF5 label takes the path of the nearest scale with that name. A dimension's second and
    later scales become coordinates along its first.
    """
    along = {scale: (dim,) for each in variables.values() for scale, dim in each.scales.items()}
    firsts = {dim.lstrip("/") for each in variables.values() if len(each.dims) > 1 for dim in each.dims}

    def dims(path: str) -> tuple[str, ...]:
        given = along[path] if path in along and path not in firsts else variables[path].dims
        return tuple(
            (dim if "/" in dim or not dim else resolve(dim, path, variables) or dim).lstrip("/") for dim in given
        )

    return {path: replace(each, dims=dims(path)) for path, each in variables.items()}


def variable(dataset: Any, opened: Opener) -> Variable:
    name = dataset.name

    # HDF5 reads its fill value in place of a virtual dataset's source that it cannot find.
    sources = {each.file_name for each in dataset.virtual_sources()} if dataset.is_virtual else set()
    absent = [x for x in sorted(sources - {"."}) if "%" not in x and not _linked_file(dataset.file.filename, x)]

    def fetch(key: tuple[slice, ...]) -> Any:
        if absent:
            raise DataError(f"'{name}' is a virtual dataset, and its source '{absent[0]}' is missing")
        with opened() as file:
            return file[name][key]

    scales = {scale.name.lstrip("/"): dim[0].name.lstrip("/") for dim in dataset.dims for scale in dim.values()[1:]}
    dims, attrs = _dimension_paths(dataset), attributes(dataset)
    return Variable(
        dataset.shape,
        dataset.dtype,
        fetch,
        dims,
        attrs,
        dataset.chunks,
        scales=scales,
        is_compressed=bool(dataset.compression),
    )


def _dimension_paths(dataset: Any) -> tuple[str, ...]:
    """The absolute path of each dimension's first scale, or else its label."""
    if dataset.ndim == 1 and dataset.is_scale:
        return (dataset.name,)
    return tuple(dim[0].name if len(dim) else dim.label for dim in dataset.dims)


def dimension_names(dataset: Any) -> tuple[str, ...]:
    return tuple(map(last_part, _dimension_paths(dataset)))


def attributes(holder: Any) -> dict[str, Any]:
    found = {}
    for key in holder.attrs:
        if key not in RESERVED:
            try:
                value = holder.attrs[key]
            except (OSError, TypeError):  # HDF5 has types that NumPy lacks.
                continue
            value = value[0] if isinstance(value, np.ndarray) and value.shape == (1,) else value
            found[key] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return found


def write(path: str, gridded: Gridded, options: WriteOptions, run: Run) -> None:
    h5py = optional("h5py", "formats")
    export = prepare(path, gridded, options, run)
    with replacing(path) as temporary, created(temporary, lambda: h5py.File(temporary, "w", track_order=True)) as file:
        with exclusive():
            file.attrs.update(export.attrs)
            for name, dims, values, fill, attrs in export.coordinates:
                dtype = h5py.string_dtype() if values.dtype == object else values.dtype
                coordinate = file.create_dataset(name, data=values, dtype=dtype, track_order=True)
                null = {} if fill is None else {"_FillValue": fill if isinstance(fill, str) else dtype.type(fill)}
                coordinate.attrs.update(attrs | null)
                if dims == (name,):
                    coordinate.make_scale(name)
            for name, dims, *_ in export.coordinates:
                if dims != (name,):
                    _name_dimensions(file[name], dims)
        for name, tensor, chunks, fill, attrs, compression in export.fields:
            with exclusive():
                shape, dtype = tensor.shape, tensor.dtype
                layout: dict[str, Any] = {"chunks": chunks} if shape and tensor.cells else {}
                layout |= {"compression": "gzip", "shuffle": True} if layout and compression == "zlib" else {}
                target = file.create_dataset(name, shape, dtype, track_order=True, **layout)
                target.attrs.update(attrs if fill is None else {**attrs, "_FillValue": dtype.type(fill)})
                _name_dimensions(target, export.dims)
            copy_chunks(tensor, chunks, partial(assign, target), run)


def _name_dimensions(dataset: Any, dims: tuple[str, ...]) -> None:
    for dim, name in zip(dataset.dims, dims, strict=True):
        dim.label = name
        if name in dataset.file and dataset.file[name].is_scale:
            dim.attach_scale(dataset.file[name])
