"""Decoding the numbers in a file: masking missing and invalid values, `_Unsigned`, and scale and offset.

The masks are those of netCDF4-python, against which they are tested. It cannot be called here, since it masks only
what it reads itself, and not Zarr or plain HDF5. xarray's masking would turn integers into floats.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from arraydb_storage import DataError, Vector
from arraydb_storage.schema.definition import type_name
from arraydb_storage.schema.types import NUMBERS
from arraydb_storage.schema.values import Values

from ..extras import optional
from .variable import FILLS, OWN_TYPE, PACKING, VALIDITY, Variable

_SAMPLE_SIDE = 64


@dataclass(frozen=True)
class NumberDecoder:
    variable: Variable
    masks_default_fill: bool

    @cached_property
    def stored(self) -> np.dtype[Any]:
        return np.dtype(type_name(self.variable.dtype))

    @cached_property
    def held(self) -> np.dtype[Any]:
        """The stored type, with the sign that `_Unsigned` gives it."""
        unsigned = str(self._given("_Unsigned")).lower()
        kind = {("i", "true"): "u", ("u", "false"): "i"}.get((self.stored.kind, unsigned))
        return np.dtype(f"{kind}{self.stored.itemsize}") if kind else self.stored

    @cached_property
    def packing(self) -> dict[str, Any]:
        found = {name: _one_number(name, value) for name in PACKING if (value := self._given(name)) is not None}
        return {name: np.float32(x) for name, x in found.items()} if self._given(OWN_TYPE) == "float32" else found

    @property
    def recorded_packing(self) -> dict[str, Any] | None:
        """What an export needs in order to pack the values as they were, as JSON data."""
        if (
            not self.packing.get("scale_factor", bool(self.packing))
            or self.held.kind not in "iu"
            or self.held.itemsize > 4
        ):
            return None
        limits = np.iinfo(self.held)
        fills = [
            {"fill": int(each)} for each in sorted(self.fills) if limits.min <= each <= limits.max and each == int(each)
        ]
        factor_type = "float32" if all(each.dtype == np.float32 for each in self.packing.values()) else "float64"
        factors = {name: float(each) for name, each in self.packing.items()}
        form = {"type": self.held.name, "factor_type": factor_type, "compressed": self.variable.is_compressed}
        return form | factors | next(iter(fills), {})

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type of the decoded values. Packed values get the type that xarray chooses."""
        if self.packing:
            xarray = optional("xarray", "formats")
            dtype = xarray.decode_cf(xarray.Dataset({"v": ("x", np.zeros(0, self.held), self.packing)}))["v"].dtype
            return np.dtype(dtype if dtype == np.float32 else np.float64)
        marks = str(self._given("dtype")), str(self._given(OWN_TYPE))
        return np.dtype(bool) if "bool" in marks else np.dtype(marks[1]) if marks[1] in NUMBERS else self.held

    @cached_property
    def fills(self) -> list[Any]:
        """The stored values that mean NULL, as Python numbers, which NumPy compares in the precision of the array."""
        given = [each for name in FILLS for each in _numbers(self._given(name)).tolist()]
        if self.stored == np.int64 and str(self._given("dtype")).startswith("timedelta64"):
            given.append(np.iinfo(np.int64).min)  # xarray writes NaT so.
        return list({self._as_held(each) for each in given if each == each})

    @cached_property
    def default_fill(self) -> Any:
        """The type's default fill as it is stored, if it stands for NULL here."""
        unasked = self._given("_FillValue") is None and self.dtype != bool
        fill = self.variable.default_fill if unasked and self.masks_default_fill else None
        return None if fill is None or self._as_held(fill) in self.fills else fill

    @cached_property
    def limits(self) -> tuple[Any, Any]:
        """The least and the greatest valid value as stored, or `None` for each that is not given."""
        given = valid_limits({name: self._given(name) for name in VALIDITY}, self.stored, self.held)
        low, high = (each if each is None else self._as_held(each) for each in given)
        return (None, None) if self._limits_are_unpacked(low, high) else (low, high)

    @property
    def is_needed(self) -> bool:
        return (
            self.has_declared_nulls or bool(self.packing) or self.default_fill is not None or self.dtype != self.stored
        )

    @property
    def has_declared_nulls(self) -> bool:
        return bool(self.fills) or self.limits != (None, None)

    def decode(self, vector: Vector) -> Vector:
        held = vector.values.astype(self.stored, copy=False).view(self.held)
        fills = [*self.fills, *([] if self.default_fill is None else [self._as_held(self.default_fill)])]
        masks = [held == fill for fill in fills] + _outside(held, *self.limits)
        null = np.asarray(np.logical_or.reduce(masks)) if masks else None
        if self.dtype.kind != "f":
            return Vector(held.astype(self.dtype, copy=False), null)
        values = self._unpacked(held)
        return Vector(values if null is None or not null.any() else np.where(null, np.nan, values))

    def validity(self) -> dict[str, Any]:
        """The attributes that give the valid range of the decoded values, if they differ from the stored attributes."""
        if self.limits == (None, None) or not (self.packing or self.held != self.stored):
            return {}
        ends = [x if x is None else self._unpacked(np.array([x], self.held))[0].item() for x in self.limits]
        low, high = ends[:: -1 if self.packing.get("scale_factor", 1) < 0 else 1]
        if "valid_range" in self.variable.attrs and None not in ends:
            return dict.fromkeys(VALIDITY) | {"valid_range": [low, high]}
        return {"valid_range": None, "valid_min": low, "valid_max": high}

    def _unpacked(self, held: Values) -> Values:
        values = held.astype(self.dtype, copy=bool(self.packing))
        for name, number in self.packing.items():
            (np.multiply if name == "scale_factor" else np.add)(values, number, out=values)
        return values

    def _given(self, name: str) -> Any:
        return None if self.variable.is_decoded else self.variable.attrs.get(name)

    def _as_held(self, number: Any) -> Any:
        """Convert an attribute's number to the values' sign.

        With `_Unsigned`, files write it either signed or unsigned.
        """
        if self.held == self.stored or not float(number).is_integer():
            return number
        limits = np.iinfo(self.stored)
        return np.array(number, self.stored).view(self.held).item() if limits.min <= number <= limits.max else number

    def _limits_are_unpacked(self, low: Any, high: Any) -> bool:
        """Some archives, such as NCEP's, give packed integers a valid range of floats in the unpacked units.

        Read as stored values, that range would mask most of the data. A corner of the variable tells which is meant.
        """
        are_floats = any(
            _numbers(self._given(name)).dtype.kind == "f" for name in VALIDITY if name in self.variable.attrs
        )
        if not (are_floats and self.packing and self.stored.kind != "f" and (low, high) != (None, None)):
            return False
        corner = self.variable[tuple(slice(0, min(length, _SAMPLE_SIDE)) for length in self.variable.shape)]
        held = corner.astype(self.stored).view(self.held)
        held = held[~np.isin(held, self.fills)]
        masked, masked_if_unpacked = (np.any(_outside(each, low, high), 0) for each in (held, self._unpacked(held)))
        return bool(2 * masked.sum() > held.size and not masked_if_unpacked.any())


def valid_limits(attrs: Mapping[str, Any], *dtypes: np.dtype[Any]) -> tuple[Any, Any]:
    """Read `valid_range`, or else `valid_min` and `valid_max`. A limit that none of the types can hold is ignored."""

    def exact(name: str) -> list[Any]:
        numbers = _numbers(attrs.get(name))
        with np.errstate(all="ignore"):
            return numbers.tolist() if any((numbers.astype(each) == numbers).all() for each in dtypes) else []

    if len(both := exact("valid_range")) == 2:
        return both[0], both[1]
    return next(iter(exact("valid_min")), None), next(iter(exact("valid_max")), None)


def _outside(values: Values, low: Any, high: Any) -> list[Values]:
    return [compare(values, limit) for compare, limit in ((np.less, low), (np.greater, high)) if limit is not None]


def _numbers(attribute: Any) -> Values:
    """Return an attribute's numbers, parsing them if they are text. Any other attribute gives none."""
    values = np.ravel(() if attribute is None else attribute)
    try:
        return values if values.dtype.kind in "biuf" else values.astype(np.float64)
    except (ValueError, TypeError):
        return np.empty(0)


def _one_number(name: str, attribute: Any) -> Any:
    if len(numbers := _numbers(attribute)) != 1 or not np.isfinite(numbers[0]):
        raise DataError(f"its attribute {name} is {attribute!r}, which is not a number")
    return numbers[0]
