"""HDF5. Dimension scales are labels."""

from functools import partial
from typing import Any

import numpy as np

from arraydb_operators.run import Run

from ..contents import Gridded
from ..exports import copy_chunks
from ..extras import optional
from ..names import last_part
from ..options import ReadOptions, WriteOptions
from ..replacing import replacing
from ..source import Source
from .closing import created
from .dataset import Dataset
from .exclusive import Opener, assign, exclusive, opener
from .export import RESERVED, prepare
from .variable import Variable

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def file_opener(source: Source) -> Opener:
    h5py = optional("h5py", "formats")
    return opener(source, lambda path: h5py.File(path, "r"))


def read(source: Source, options: ReadOptions, run: Run) -> Gridded:
    h5py, opened, variables = optional("h5py", "formats"), file_opener(source), {}

    def visit(name: str, each: Any) -> None:
        has_values = isinstance(each, h5py.Dataset) and each.shape is not None
        if has_values and _BARE_DIMENSION not in str(each.attrs.get("NAME")):
            variables[name] = variable(each, opened)

    with opened() as file:
        file.visititems(visit)
        dataset = Dataset(variables, attributes(file))
    return dataset.read(options, run)


def variable(dataset: Any, opened: Opener) -> Variable:
    name = dataset.name

    def fetch(key: tuple[slice, ...]) -> Any:
        with opened() as file:
            return file[name][key]

    return Variable(dataset.shape, dataset.dtype, fetch, dimension_names(dataset), attributes(dataset), dataset.chunks)


def dimension_names(dataset: Any) -> tuple[str, ...]:
    if dataset.ndim == 1 and dataset.is_scale:
        return (last_part(dataset.name),)
    return tuple(last_part(dim[0].name) if len(dim) else dim.label for dim in dataset.dims)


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
            for name, dim, values, attrs in export.coordinates:
                dtype = h5py.string_dtype() if values.dtype == object else values.dtype
                coordinate = file.create_dataset(name, data=values, dtype=dtype)
                coordinate.attrs.update(attrs)
                if name == dim:
                    coordinate.make_scale(name)
            for name, dim, *_ in export.coordinates:
                if name != dim:
                    _name_dimensions(file[name], (dim,))
        for name, tensor, chunks, fill, attrs in export.fields:
            with exclusive():
                shape, dtype = tensor.shape, tensor.dtype
                target = file.create_dataset(name, shape, dtype, chunks=chunks if shape and tensor.cells else None)
                target.attrs.update(attrs if fill is None else {**attrs, "_FillValue": dtype.type(fill)})
                _name_dimensions(target, export.dims)
            copy_chunks(tensor, chunks, partial(assign, target), run)


def _name_dimensions(dataset: Any, dims: tuple[str, ...]) -> None:
    for dim, name in zip(dataset.dims, dims, strict=True):
        dim.label = name
        if name in dataset.file:
            dim.attach_scale(dataset.file[name])
