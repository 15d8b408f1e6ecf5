"""Converting other libraries' arrays and tables to ours.

A library is used only if the caller has imported it already.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from arraydb_operators.arrays.foreign import ForeignArray
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_storage import DataError, Dimension, Vector
from arraydb_storage.schema.definition import type_name

from ..cf import hdf5, netcdf, zarr
from ..cf.library_lock import exclusive
from ..cf.read_state import Reading
from ..cf.variable import to_metadata
from ..contents import Gridded, LongForm
from ..decoded import Decoded, Decoder
from ..options import ReadOptions
from ..schema_json import named_schema, unnamed
from ..sparse_entries import sparse_array
from .pyttb import from_pyttb, is_pyttb
from .xarray import from_xarray


def from_object(value: Any) -> Gridded | LongForm | None:
    """Return a lazy view of an array or a table.

    Return `None` for a plain NumPy array, and for anything unrecognised.
    """
    if isinstance(value, np.ndarray) and value.dtype.names:
        return _from_fields({name: value[name] for name in value.dtype.names})
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "biu":
        return _from_fields({"v": value})
    if isinstance(value, np.ndarray | np.generic):
        return None
    if is_instance(value, "xarray", "DataArray", "Dataset"):
        return from_xarray(value)
    if is_pyttb(value):
        return from_pyttb(value)
    if is_instance(value, "netCDF4", "Variable"):
        return _from_netcdf(value)
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value):
        return _from_sparse(value)
    is_pandas = is_instance(value, "pandas", "DataFrame", "Series")
    if is_pandas or hasattr(type(value), "__arrow_c_stream__"):
        from .tables import from_frame  # Deferred for start-up time: it needs Arrow.

        return from_frame(value, is_pandas=is_pandas)
    if all(hasattr(value, needed) for needed in ("shape", "dtype", "__getitem__")):
        return _from_array(value)
    return None


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """Test for classes of another library without importing it. If it was never imported, it has no instances."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in classes)


def _from_array(value: Any) -> Gridded:
    tensor = ForeignArray(value)
    names, attrs = ("",) * tensor.order, dict[str, Any]()
    if is_instance(value, "h5py", "Dataset"):
        names, attrs = hdf5.dimension_names(value), hdf5.attributes(value)
    elif is_instance(value, "zarr", "Array"):
        names, attrs = zarr.dimension_names(value), dict(value.attrs)
    elif is_instance(value, "xarray", "Variable"):
        names, attrs = tuple(map(str, value.dims)), value.attrs
    dimensions = [Dimension(names[mode] or f"d{mode}", length) for mode, length in enumerate(tensor.shape)]
    return Gridded(named_schema(dimensions, ["v"], [tensor.dtype.name]), Cells(tensor), to_metadata(attrs))


def _from_fields(fields: Mapping[str, Any]) -> Gridded:
    """Convert the fields of a structured or masked array.

    Masks stay beside the values, since NaN would turn integers into floats.
    """
    tensors, decoders = [], []
    for field in fields.values():
        masked, floats = np.ma.is_masked(field), field.dtype.kind == "f"
        values = field if isinstance(field, np.memmap) else np.array(np.ma.filled(field, np.nan if floats else 0))
        mask = np.array(field.mask) if masked else np.broadcast_to(False, field.shape)
        tensors += [MemoryArray(values), MemoryArray(mask)]
        nullable = masked and not floats
        decoders.append(Decoder(tensors[-2].dtype.name, nullable, partial(_masked, nullable)))
    if len({each.shape for each in tensors}) > 1:
        raise DataError("the fields of a structured array must have one shape")
    array = Decoded(Cells(*tensors), decoders, 2)
    return Gridded(named_schema(unnamed(array.shape), list(fields), array.types), array)


def _masked(nullable: bool, values: Vector, mask: Vector) -> Vector:
    return Vector(values.values, mask.values if nullable else None)


def _from_netcdf(variable: Any) -> Gridded:
    @contextmanager
    def opened() -> Iterator[Any]:
        with exclusive():
            if not variable.group().isopen():
                raise DataError("the netCDF4 variable's file has been closed")
            group = variable.group()
            while group.parent is not None:
                group = group.parent
            yield group

    with opened():
        name = f"{variable.group().path}/{variable.name}".strip("/")
    return netcdf.dataset(opened).read(Reading(ReadOptions(variable=(name,))))


def _from_sparse(matrix: Any) -> LongForm:
    entries = matrix.tocoo(copy=False)
    if not entries.has_canonical_format:  # To SciPy, entries for one cell add up.
        entries = entries.copy()
        entries.sum_duplicates()
    piece = [MemoryArray(each) for each in (*entries.coords, entries.data)]
    return sparse_array([piece], tuple(map(int, entries.shape)), 0, "v", type_name(entries.dtype))
