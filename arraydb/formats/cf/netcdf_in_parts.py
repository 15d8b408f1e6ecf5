"""Reading a remote NetCDF-4 file as the HDF5 file that it is, since h5py reads by ranges and netCDF4 does not."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..extras import optional
from ..files.source import Source
from . import hdf5
from .dataset import Dataset
from .other_files import is_hdf5


def dataset_in_parts(source: Source, default_fill: Callable[[np.dtype[Any]], Any]) -> Dataset | None:
    """Return `None` for a classic file, and for one that netCDF4 would show otherwise than h5py does."""
    if not is_hdf5(source.seekable()):
        return None
    h5py, found = optional("h5py", "formats"), hdf5.dataset(source)
    lengths, unlimited, variables = dict[str, int](), set[str](), {}
    with hdf5.file_opener(source)() as file:
        for path, variable in found.variables.items():
            dataset = file[path]
            if variable.is_link or "_nc4_non_coord_" in path or not _is_plain(h5py, dataset):
                return None
            for dim, length, most in zip(variable.dims, variable.shape, dataset.maxshape, strict=True):
                if lengths.setdefault(dim, length) != length:  # netCDF4 pads it to the longest with fill values.
                    return None
                unlimited |= {dim} if most is None else set()
            fill = default_fill(variable.dtype) if variable.dtype.kind in "iuf" else None
            variables[path] = replace(variable, attrs=_as_netcdf(h5py, variable.attrs), default_fill=fill)
    groups = {path: _as_netcdf(h5py, attrs) for path, attrs in (found.group_attrs or {}).items()}
    return Dataset(variables, _as_netcdf(h5py, found.attrs), sorted(unlimited), groups)


def _is_plain(h5py: Any, dataset: Any) -> bool:
    """Whether it holds numbers or text, and every dimension is attached as a scale."""
    is_simple = dataset.dtype.kind in "iuf" or h5py.check_string_dtype(dataset.dtype)
    has_dimensions = dataset.ndim == 1 if dataset.is_scale else all(len(dim) == 1 for dim in dataset.dims)
    return bool(is_simple and has_dimensions and not h5py.check_enum_dtype(dataset.dtype))


def _as_netcdf(h5py: Any, attrs: Any) -> dict[str, Any]:
    """NetCDF stores an empty text, or no numbers, as an attribute without a shape."""

    def value(stored: Any) -> Any:
        if not isinstance(stored, h5py.Empty):
            return stored
        return "" if stored.dtype.kind == "S" else np.empty(0, stored.dtype)

    return {name: value(stored) for name, stored in attrs.items()}
