"""Labels: what the positions of an array stand for, such as times, wavelengths or latitudes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_128

from .block import Vector
from .growing_array import GrowingArray
from .types import DTYPES, NUMBERS, Type
from .values import Values


@dataclass(frozen=True, eq=False)
class Labels:
    """One value for each position. Labels are equal if their names, values and units are.

    Those in `Dimension.labels` have one axis. `label_placement.py` describes how the others are attached to an array.
    """

    name: str
    """Empty for a dimension's own labels, which the dimension's name stands for."""
    type: Type
    values: Values
    null: Values | None = None
    """True where a label is NULL. It is `None` if none is, and for floats, whose NULL is NaN."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that describe the labels, such as their `units`."""
    extra_axes: tuple[str, ...] = ()
    """If some axes are not dimensions of the array, such as the two ends of a cell's bounds: a name for each of those,
    and "" for each of the others."""
    is_coordinate: bool = True
    """False for what only supports the coordinates, such as bounds or a grid mapping."""

    @classmethod
    def of(cls, name: str, type: Type, vector: Vector, metadata: Mapping[str, Any] | None = None) -> "Labels":
        return cls(name, type, vector.values, None, metadata or {}).with_values(vector)

    @property
    def vector(self) -> Vector:
        return Vector(self.values, self.null)

    @property
    def units(self) -> Any:
        """The labels' units. `None` for times, whose metadata only says how a file counted them."""
        return self.metadata.get("units") if self.type in NUMBERS else None

    @property
    def axes(self) -> tuple[str, ...]:
        """For each axis, "" if it runs along a dimension of the array, and otherwise its own name."""
        return self.extra_axes or ("",) * self.values.ndim

    def with_values(self, vector: Vector, type: Type | None = None) -> "Labels":
        """Other values under the same name and metadata. A NULL gets one fixed value, so equal labels look equal."""
        type, values, null = type or self.type, np.asarray(vector.values), vector.null
        if null is None or not null.any():
            return replace(self, type=type, values=values, null=None)
        kind = DTYPES[type].kind
        blank = np.array({"f": np.nan, "M": "NaT", "m": "NaT", "O": ""}.get(kind, 0), DTYPES[type])
        mask = None if kind == "f" else np.broadcast_to(null, values.shape)
        return replace(self, type=type, values=np.where(null, blank, values), null=mask)

    def take(self, positions: Values, axis: int = 0) -> "Labels":
        """The labels at some positions along one axis. The position -1 gives NULL."""
        positions = np.asarray(positions, np.int64)
        shape = (*self.values.shape[:axis], len(positions), *self.values.shape[axis + 1 :])
        if not self.values.shape[axis]:
            return self.with_values(Vector(np.zeros(shape, self.values.dtype), np.ones(shape, bool)))
        absent = (positions < 0).reshape([-1 if each == axis else 1 for each in range(len(shape))])
        null = absent if self.null is None else absent | self.null.take(positions, axis)
        return self.with_values(Vector(self.values.take(positions, axis), null))

    def extended(self, more: Vector) -> "Labels":
        """These labels and then `more`, of the same type. The cost is usually that of the new labels alone."""
        room = (self._room or GrowingArray(self.values)).appended(len(self.values), more.values)
        values = room.first(len(self.values) + len(more.values))
        if self.null is not None or more.null is not None:
            masks = (np.zeros(len(x), bool) if null is None else null for x, null in (self.vector, more))
            return self.with_values(Vector(values, np.concatenate(list(masks))))
        longer = replace(self, values=values)
        vars(longer)["_room"] = room
        if "_hashes" in vars(self):
            vars(longer)["_hashes"] = np.concatenate([self._hashes, _hashes_of(more.values)])
        return longer

    def candidates(self, wanted: Values) -> Values:
        """Ascending positions that include every label equal to one of `wanted`, and few others."""
        if self.type == "text":
            return np.flatnonzero(np.isin(self._hashes, _hashes_of(wanted)))
        return np.flatnonzero(np.isin(self.values, wanted))

    def frozen(self) -> "Labels":
        """Return these labels in read-only memory, which the code that made them cannot change."""
        if self._room:
            return self
        values = np.array(self.values, DTYPES[self.type], order="C")
        values.flags.writeable = False
        return replace(self, values=values, null=None if self.null is None else self.null.copy())

    @cached_property
    def digest(self) -> bytes:
        hasher, flat = xxh3_128(self.type.encode()), np.ascontiguousarray(self.values).reshape(-1)
        hasher.update(repr(flat.tolist()).encode() if self.type == "text" else flat.view("u1").data)
        hasher.update(b"" if self.null is None else self.null.tobytes())
        return hasher.digest()

    @cached_property
    def _room(self) -> GrowingArray | None:
        """The array that `values` is the beginning of, if `extended` made these labels."""
        return None

    @cached_property
    def _hashes(self) -> Values:
        return _hashes_of(self.values)

    def __getstate__(self) -> dict[str, Any]:
        """Python hashes text differently in each process, so nothing that was cached is pickled."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Labels)
            and (self.name, self.values.shape, self.units) == (other.name, other.values.shape, other.units)
            and self.digest == other.digest
        )

    def __hash__(self) -> int:
        return hash((self.name, self.values.shape))


def _hashes_of(texts: Values) -> Values:
    return np.fromiter(map(hash, texts), np.int64, len(texts)).astype(np.int32)
