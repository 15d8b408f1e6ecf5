"""NetCDF, classic and version 4."""

import os
from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.run import Run
from arraydb_storage import DataError
from arraydb_storage.grid import ceil_div

from ..contents import Gridded
from ..exports import copy_chunks
from ..extras import optional
from ..options import ReadOptions, WriteOptions
from ..replacing import replacing
from ..source import Source
from .closing import created
from .dataset import Dataset
from .exclusive import Opener, assign, exclusive, opener
from .export import Field, prepare
from .variable import Variable


def read(source: Source, options: ReadOptions, run: Run) -> Gridded:
    opened = opener(source, optional("netCDF4", "formats").Dataset)
    with opened() as file:
        # The library reads zeros past the end of a classic file.
        if file.data_model.startswith("NETCDF3") and source.size < (needed := _least_size(file)):
            raise DataError(f"it is cut off: it has {source.size:,} bytes of at least {needed:,}")
    return dataset(opened).read(options, run)


def dataset(opened: Opener) -> Dataset:
    with opened() as file:
        unlimited = [name for name, each in file.dimensions.items() if each.isunlimited()]
        return Dataset(dict(_variables(file, "", opened)), vars(file), unlimited=unlimited)


def _variables(group: Any, prefix: str, opened: Opener) -> Iterator[tuple[str, Variable]]:
    for name, each in group.variables.items():
        ragged = type(each.datatype).__name__ == "VLType"
        dtype, chunks = np.dtype(object if ragged else each.dtype), each.chunking()
        fetch = partial(_fetch, opened, prefix + name)
        yield prefix + name, Variable(each.shape, dtype, fetch, each.dimensions, vars(each), chunks)
    for name, child in group.groups.items():
        yield from _variables(child, f"{prefix}{name}/", opened)


def _fetch(opened: Opener, name: str, key: tuple[slice, ...]) -> Any:
    with opened() as file:
        variable = file[name]
        if variable.dtype is str and os.path.isfile(file.filepath()):
            return _fetch_text(file.filepath(), f"{variable.group().path}/{variable.name}", key)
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
    """Through a Python file, so that HDF5 shares nothing with other handles.

    Reading text points HDF5's shared state at the reading handle. If that is then closed while the caller has the
    file open too, say in xarray, the next open crashes the process (HDFGroup/hdf5#5359).
    """
    with open(path, "rb") as stream, optional("h5py", "formats").File(stream, "r") as file:
        return file[name][key]


def _least_size(file: Any) -> int:
    """Of a classic file, in which each name and value is padded to 4 bytes."""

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
    export = prepare(path, gridded, options, run)
    with replacing(path) as temporary, created(temporary, lambda: library.Dataset(temporary, "w")) as file:
        with exclusive():
            file.setncatts(export.attrs)
            for dimension in gridded.schema.dimensions:
                file.createDimension(dimension.name, dimension.length)
            for name, dim, values, attrs in export.coordinates:
                variable = file.createVariable(name, str if values.dtype == object else values.dtype.name, (dim,))
                variable.setncatts(attrs)
                variable[: len(values)] = values
            targets = [_create(file, export.dims, field) for field in export.fields]
        for field, target in zip(export.fields, targets, strict=True):
            copy_chunks(field.tensor, field.chunks, partial(assign, target), run)


def _create(file: Any, dims: tuple[str, ...], field: Field) -> Any:
    is_bool, fill = field.tensor.dtype == bool, False if field.fill is None else field.fill
    type = "int8" if is_bool else field.tensor.dtype.name
    variable = file.createVariable(field.name, type, dims, fill_value=fill, chunksizes=field.chunks or None)
    variable.set_auto_maskandscale(False)
    if dims:
        variable.set_var_chunk_cache(0)  # Each chunk is written whole.
    variable.setncatts({**field.attrs, **({"dtype": "bool"} if is_bool else {})})
    return variable
