"""One variable of a file, and what its attributes say about its values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from arraydb_storage import Vector
from arraydb_storage.grid import Shape
from arraydb_storage.schema import type_name
from arraydb_storage.types import DTYPES, NUMBERS
from arraydb_storage.values import Values

from ..decoded import Decoder
from ..extras import optional
from ..labelling import REAL_TIMES
from .times import is_time, time_decoder

OWN_TYPE = "arraydb_type"
"""The attribute in which an export records a type that the file has no way to say."""
COORDINATES = "coordinates"
"""As an `OWN_TYPE`: a dimension's coordinates, which are no labels."""
_FILLS = ("_FillValue", "missing_value")
_PACKING = ("scale_factor", "add_offset")
ENCODING = {
    *_FILLS,
    *_PACKING,
    OWN_TYPE,
    "dtype",
    "coordinates",
    "grid_mapping",
    "valid_range",
    "valid_min",
    "valid_max",
}
"""Attributes that describe the file rather than the values, and would be false of a copy."""


@dataclass(frozen=True)
class Variable:
    shape: Shape
    dtype: np.dtype[Any]
    fetch: Callable[[tuple[slice, ...]], Any]
    """The values as the file holds them."""
    dims: tuple[str, ...]
    """With "" for a dimension that has no name."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    chunks: Any = None

    def __getitem__(self, key: tuple[slice, ...]) -> Values:
        return np.asarray(self.fetch(key))

    def whole(self) -> Values:
        return self[tuple(slice(0, length) for length in self.shape)]

    @property
    def numeric(self) -> bool:
        return self.dtype.kind in "biuf"


def decoder(variable: Variable, times: bool) -> Decoder | None:
    """From stored values to those that they stand for; `None` if these are the same."""
    attrs, numbers = variable.attrs, _number_decoder(variable)
    if not (times and is_time(attrs.get("units")) and attrs.get(OWN_TYPE) not in NUMBERS):
        return numbers
    type, to_times = time_decoder(attrs["units"], str(attrs.get("calendar", "standard")))
    if type in REAL_TIMES and attrs.get(OWN_TYPE) in REAL_TIMES:
        type = attrs[OWN_TYPE]

    def decode(vector: Vector) -> Vector:
        vector = numbers.decode(vector) if numbers else vector
        null = vector.nulls()
        values = vector.values if null is None else np.where(null, 0, vector.values)
        return Vector(to_times(values).astype(DTYPES[type], copy=False), null)

    return Decoder(type, True, decode)


def _number_decoder(variable: Variable) -> Decoder | None:
    attrs, stored = variable.attrs, np.dtype(type_name(variable.dtype))
    fills = _fill_values(variable)
    unsigned = str(attrs.get("_Unsigned")).lower()
    kind = {("i", "true"): "u", ("u", "false"): "i"}.get((stored.kind, unsigned), stored.kind)
    held = stored if kind == stored.kind else np.dtype(f"{kind}{stored.itemsize}")
    packing = {name: np.ravel(attrs[name])[0] for name in _PACKING if name in attrs}
    is_bool = "bool" in (str(attrs.get("dtype")), str(attrs.get(OWN_TYPE)))
    dtype = _unpacked_type(held, packing) if packing else np.dtype(bool) if is_bool else held
    if not fills and not packing and dtype == stored:
        return None

    def decode(vector: Vector) -> Vector:
        null = np.asarray(np.logical_or.reduce([vector.values == fill for fill in fills])) if fills else None
        values = vector.values.astype(stored, copy=False).view(held).astype(dtype, copy=dtype.kind == "f")
        if dtype.kind != "f":
            return Vector(values, null)
        if null is not None:
            values[null] = np.nan
        for name, number in packing.items():
            (np.multiply if name == "scale_factor" else np.add)(values, number, out=values)
        return Vector(values)

    return Decoder(dtype.name, bool(fills) and dtype.kind != "f", decode)


def _fill_values(variable: Variable) -> list[Any]:
    given = [each for name in _FILLS for each in np.ravel(variable.attrs.get(name, ())).tolist()]
    # Python's numbers, unlike NumPy's, are compared in the precision of the values.
    return list({each for each in given if isinstance(each, int | float) and each == each})


def _unpacked_type(held: np.dtype[Any], packing: Mapping[str, Any]) -> np.dtype[Any]:
    xarray = optional("xarray", "formats")
    dtype: np.dtype[Any] = xarray.decode_cf(xarray.Dataset({"v": ("x", np.zeros(0, held), packing)}))["v"].dtype
    return dtype if dtype in (np.float32, np.float64) else np.dtype(np.float64)
