"""Reading and writing Zarr 2 and 3 folders, which hold one array, or a group of arrays in xarray's layout."""

import base64
import os
import struct
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, InputOutputError
from arraydb_storage.schema.values import Values
from arraydb_storage.system.files import opened, start_writing

from ..contents import Gridded, Matches
from ..dense_export import copy_chunks
from ..extras import optional
from ..files.atomic_write import replacing_folder
from ..files.source import Source
from ..options import WriteOptions
from ..schema_json import KEY
from .dataset import Dataset
from .export import prepare
from .read_state import Reading, reading_all
from .references import resolve
from .variable import Variable

_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_DIMS = "_ARRAY_DIMENSIONS"


def _read(source: Source, reading: Reading) -> Gridded | Matches:
    zarr = optional("zarr", "formats")
    if source.is_local:
        store, ranges = zarr.storage.LocalStore(source.absolute, read_only=True), None
    else:
        from .remote_zarr import ChunkRanges, RemoteStore  # Deferred: it imports zarr.

        store, ranges = RemoteStore(source), ChunkRanges
    with warnings.catch_warnings(action="ignore"):  # About stray files, and unsettled types.
        try:
            root = zarr.open(store, mode="r")
        except FileNotFoundError:
            raise DataError(f"it is not a Zarr store: it has none of {', '.join(_MARKERS)}") from None
        members = [("v", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
    variables = {
        name: replace(_variable(each, source), downloads=ranges and ranges(store, each).downloads)
        for name, each in members
        if isinstance(each, zarr.Array)
    }
    scoped = {name: _in_scope(name, each, variables) for name, each in variables.items()}
    groups = {name: dict(each.attrs) for name, each in members if isinstance(each, zarr.Group)}
    # A store that is one array has only that array's attributes, among which an export's description may be.
    attrs = {key: value for key, value in root.attrs.items() if isinstance(root, zarr.Group) or key == KEY}
    return Dataset(scoped, attrs, group_attrs=groups).read_or_match(reading)


read_all = reading_all(_read)


def _in_scope(name: str, variable: Variable, known: Mapping[str, Variable]) -> Variable:
    """Give a dimension the path of the nearest coordinate variable of its name, since Zarr stores only the name."""
    return replace(variable, dims=tuple(dim and (resolve(dim, name, known) or dim) for dim in variable.dims))


def _is_store(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, marker)) for marker in _MARKERS)


def dimension_names(array: Any) -> tuple[str, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get(_DIMS) or ()
    return tuple(name or "" for name in names) if len(names) == array.ndim else ("",) * array.ndim


def _variable(array: Any, source: Source) -> Variable:
    attrs, dtype = dict(array.attrs), np.dtype(array.dtype)
    # Only xarray means NULL by the fill value. To everyone else it is the value of chunks that were never written.
    if array.metadata.zarr_format == 2 and _DIMS in attrs and array.fill_value is not None and dtype.kind != "b":
        attrs.setdefault("_FillValue", array.fill_value)
    elif isinstance(attrs.get("_FillValue"), str) and dtype.kind == "f" and len(attrs["_FillValue"]) == 12:
        (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(attrs["_FillValue"]))
    codecs = (*array.filters, *array.compressors, getattr(array, "serializer", None))
    pickled = any("pickle" in repr(codec).lower() for codec in codecs)

    def fetch(key: tuple[slice, ...]) -> Any:
        with source.reading():
            if pickled:
                raise DataError("it holds pickled values, which could run code if they were read")
            return array[key]

    return Variable(
        array.shape, dtype, fetch, dimension_names(array), attrs, array.chunks, is_compressed=bool(array.compressors)
    )


def write(path: str, gridded: Gridded, options: WriteOptions, run: Run) -> None:
    zarr = optional("zarr", "formats")
    if os.path.exists(path) and not (os.path.isdir(path) and (_is_store(path) or not os.listdir(path))):
        raise InputOutputError(
            f"cannot write '{path}': it exists and is not a Zarr store; move it, or use another path"
        )
    export = prepare(path, gridded, options, run, holds_json=True)
    with replacing_folder(path) as temporary, _settled(zarr.storage.LocalStore(temporary)) as store:
        group = zarr.create_group(store, zarr_format=options.zarr_format, attributes=export.attrs)
        for name, dims, values, fill, attrs in export.coordinates:
            dtype, whole = str if values.dtype == object else values.dtype, tuple(max(1, n) for n in values.shape)
            with warnings.catch_warnings(action="ignore"):  # Zarr 3 has yet to settle its type for bytes.
                _create(group, name, dims, fill, attrs, shape=values.shape, dtype=dtype, chunks=whole)[...] = values
        for name, tensor, chunks, fill, attrs, compression in export.fields:
            layout = {"shape": tensor.shape, "dtype": tensor.dtype, "chunks": chunks}
            target = _create(
                group,
                name,
                export.dims,
                fill,
                attrs,
                compressors=_compressors(compression, options.zarr_format),
                **layout,
            )
            copy_chunks(tensor, chunks, partial(_put_unless_blank, target), run)
        # xarray warns of a store without consolidated metadata, and Zarr 3 of one with it.
        with warnings.catch_warnings(action="ignore"):
            zarr.consolidate_metadata(store)


def _compressors(compression: str | None, zarr_format: int) -> Any:
    """Blosc shuffles the bytes first, which suits numbers. Zarr's own default is Zstandard alone."""
    if compression in (None, "none"):
        return None if compression else "auto"
    if zarr_format == 2:
        return optional("numcodecs", "formats").Blosc(compression)
    return optional("zarr.codecs", "formats").BloscCodec(cname=compression, shuffle="shuffle")


def _put_unless_blank(target: Any, key: tuple[slice, ...], values: Values) -> None:
    """Leave out a chunk that holds only the fill value. Zarr's own test for that copies every chunk several times."""
    fill = target.fill_value

    def is_blank(some: Values) -> bool:
        return bool(np.all(some == fill if fill == fill else np.isnan(some)))

    # Without a fill value, a chunk that is left out has no defined contents.
    if fill is None or not (is_blank(values.flat[:1]) and is_blank(values)):
        target[key] = values


@contextmanager
def _settled(store: Any) -> Iterator[Any]:
    """Wait for all writes at the end of the block. After a failure, Zarr's other writes would recreate the folder."""
    writing, over = set[object](), False

    async def tracked(write: Any, key: str, *arguments: Any, **options: Any) -> None:
        writing.add(token := object())
        try:
            if not over:
                await write(key, *arguments, **options)
                with opened(store.root / key) as descriptor:
                    start_writing(descriptor, 0, 0)  # A length of 0 means the whole file.
        finally:
            writing.discard(token)

    store.set, store.set_if_not_exists = partial(tracked, store.set), partial(tracked, store.set_if_not_exists)
    try:
        yield store
    finally:
        over = True
        while writing:
            time.sleep(0.001)


def _create(group: Any, name: str, dims: tuple[str, ...], fill: Any, attrs: dict[str, Any], **layout: Any) -> Any:
    if group.metadata.zarr_format == 2:
        attrs = {**attrs, _DIMS: list(dims)}
    else:
        attrs, layout["dimension_names"] = (
            {**attrs, **({"_FillValue": fill} if isinstance(fill, int | str) else {})},
            dims,
        )
    return group.create_array(name, fill_value=fill, attributes=attrs, config={"write_empty_chunks": True}, **layout)
