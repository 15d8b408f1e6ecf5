"""Reading classic and version 4 NetCDF files, and writing version 4, with netCDF4-python."""

import os
from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError
from arraydb_storage.grid import ceil_div

from ..contents import Gridded, Matches
from ..dense_export import copy_chunks
from ..extras import optional
from ..files.atomic_write import replacing
from ..files.source import Source
from ..options import WriteOptions
from .dataset import Dataset
from .export import Coordinate, Field, prepare
from .library_lock import Opener, assign, exclusive, opener
from .netcdf_in_parts import dataset_in_parts
from .read_state import Reading, reading_all
from .safe_close import created
from .variable import Variable


def _read(source: Source, reading: Reading) -> Gridded | Matches:
    if not source.is_local and (found := dataset_in_parts(source, default_fill)):
        return found.read_or_match(reading)
    library, path = optional("netCDF4", "formats"), source.absolute
    opened = opener(source, lambda: library.Dataset(path))
    with opened() as file:
        # The library reads zeros past the end of a classic file.
        if file.data_model.startswith("NETCDF3") and source.size < (needed := _least_size(file)):
            raise DataError(f"it is cut off: it has {source.size:,} bytes of at least {needed:,}")
    return dataset(opened).read_or_match(reading)


read_all = reading_all(_read)


def dataset(opened: Opener) -> Dataset:
    with opened() as root:
        groups = list(_groups(root))
        variables = {
            _path(group, name): _variable(x, opened) for group in groups for name, x in group.variables.items()
        }
        unlimited = [_path(group, name) for group in groups for name, x in group.dimensions.items() if x.isunlimited()]
        return Dataset(variables, vars(root), unlimited, {each.path.strip("/"): vars(each) for each in groups[1:]})


def _groups(group: Any) -> Iterator[Any]:
    yield group
    for child in group.groups.values():
        yield from _groups(child)


def _path(group: Any, name: str) -> str:
    return f"{group.path}/{name}".strip("/")


def _variable(variable: Any, opened: Opener) -> Variable:
    dtype = np.dtype(object if type(variable.datatype).__name__ == "VLType" else variable.dtype)
    dims = tuple(_path(each.group(), each.name) for each in variable.get_dims())
    fetch = partial(_fetch, opened, _path(variable.group(), variable.name))
    fill = default_fill(dtype) if dtype.kind in "iuf" else None
    members = getattr(variable.datatype, "enum_dict", {})  # An enumeration's names, as CF would state them.
    flags = {"flag_values": list(members.values()), "flag_meanings": " ".join(members)} if members else {}
    is_compressed = any((variable.filters() or {}).get(name) for name in ("zlib", "zstd", "szip", "bzip2", "blosc"))
    attrs = flags | vars(variable)
    return Variable(variable.shape, dtype, fetch, dims, attrs, variable.chunking(), fill, is_compressed=is_compressed)


def default_fill(dtype: np.dtype[Any]) -> Any:
    """Return the value that readers take for NULL in a variable without `_FillValue`. Byte types have none."""
    fills = optional("netCDF4", "formats").default_fillvals
    return dtype.type(fills[dtype.str[1:]]).item() if dtype.itemsize > 1 else None


def _fetch(opened: Opener, name: str, key: tuple[slice, ...]) -> Any:
    with opened() as file:
        variable = file[name]
        if variable.dtype is str and os.path.isfile(file.filepath()):
            return _fetch_text(file.filepath(), name, key)
        switches = (variable.set_auto_mask, variable.set_auto_scale, variable.set_auto_chartostring)
        before = (variable.mask, variable.scale, variable.chartostring)  # The file may be a caller's own.
        try:
            for switch in switches:
                switch(False)
            return variable[key or ...]
        finally:
            for switch, state in zip(switches, before, strict=True):
                switch(state)


def _fetch_text(path: str, name: str, key: tuple[slice, ...]) -> Any:
    """Read text through a Python file object, so that HDF5 shares no state with other handles to the file.

    Reading text points HDF5's shared state at the reading handle. If that is then closed while the caller has the
    file open too, say in xarray, the next open crashes the process (HDFGroup/hdf5#5359).
    """
    with open(path, "rb") as stream, optional("h5py", "formats").File(stream, "r") as file:
        return file[name][key]


def _least_size(file: Any) -> int:
    """Return a lower bound on the size of a complete classic file, which pads each name and value to 4 bytes."""

    def padded(value: Any) -> int:
        return 4 * ceil_div(len(value) if isinstance(value, str | bytes) else np.asarray(value).nbytes, 4)

    variables = file.variables.values()
    attrs = [item for holder in (file, *variables) for item in vars(holder).items()]
    header = 32 + sum(8 + padded(name) for name in file.dimensions)
    header += sum(12 + padded(name) + padded(value) for name, value in attrs)
    entry = 28 if file.data_model == "NETCDF3_CLASSIC" else 32
    header += sum(entry + padded(each.name) + 4 * each.ndim for each in variables)
    return int(header + sum(prod(each.shape) * each.dtype.itemsize for each in variables))


def write(path: str, gridded: Gridded, options: WriteOptions, run: Run) -> None:
    library = optional("netCDF4", "formats")
    export = prepare(path, gridded, options, run, default_fill)
    with replacing(path) as temporary, created(temporary, lambda: library.Dataset(temporary, "w")) as file:
        with exclusive():
            file.setncatts(export.attrs)
            for name, length in export.lengths.items():
                file.createDimension(name, length)
            for coordinate in export.coordinates:
                _write_coordinate(file, coordinate)
            targets = [_create(file, export.dims, field) for field in export.fields]
        for field, target in zip(export.fields, targets, strict=True):
            copy_chunks(field.tensor, field.chunks, partial(assign, target), run)


def _write_coordinate(file: Any, coordinate: Coordinate) -> None:
    name, dims, values, fill, attrs = coordinate
    if values.dtype.kind == "S" and (values.dtype.itemsize > 1 or dims):  # Bytes are spelled out along a dimension.
        width = values.dtype.itemsize
        dims, values = (*dims, f"string{width}"), np.ascontiguousarray(values).view("S1").reshape(*values.shape, width)
        if dims[-1] not in file.dimensions:
            file.createDimension(dims[-1], width)
    type = str if values.dtype == object else values.dtype
    variable = file.createVariable(name, type, dims, fill_value=False if fill is None and type is not str else fill)
    variable.set_auto_maskandscale(False)
    variable.setncatts(attrs)
    if values.size:
        variable[tuple(slice(length) for length in values.shape) or ...] = values if dims else values[()]


def _create(file: Any, dims: tuple[str, ...], field: Field) -> Any:
    is_bool, fill = field.tensor.dtype == bool, False if field.fill is None else field.fill
    type = "int8" if is_bool else field.tensor.dtype.name
    compression = (
        {"compression": field.compression, "shuffle": True} if dims and field.compression not in (None, "none") else {}
    )
    variable = file.createVariable(
        field.name, type, dims, fill_value=fill, chunksizes=field.chunks or None, **compression
    )
    variable.set_auto_maskandscale(False)
    if dims:
        variable.set_var_chunk_cache(1)  # Each chunk is written whole. A size of 0 would mean the default.
    variable.setncatts({**field.attrs, **({"dtype": "bool"} if is_bool else {})})
    return variable
