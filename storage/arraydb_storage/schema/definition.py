"""The schema of an array: its dimensions, attributes and chunk shape."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from operator import index
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import DataError, LimitError, QueryError
from ..grid import Grid, Shape, automatic_chunks
from .labels import Labels
from .types import DTYPES, NUMBERS, Type
from .values import Values, cast_exactly, check_unicode

MAX_ORDER = 24
MAX_CHUNK_CELLS = 1 << 30
MAX_COORDINATE = 1 << 62
MAX_CELLS = 1 << 400
_STORED_DTYPES = DTYPES if np.little_endian else {name: dtype.newbyteorder("<") for name, dtype in DTYPES.items()}
"""NumPy keeps some quick paths for its own instance of a type."""


def type_name(dtype: DTypeLike) -> str:
    """The attribute type that holds every value of a NumPy type."""
    try:
        name = np.dtype(dtype).name
    except TypeError:  # Other libraries have types of their own, such as pandas' categories.
        name = str(dtype)
    if name == "float16":
        return "float32"
    if name not in NUMBERS:
        raise DataError(f"{name} values are not supported; an array holds bool, integers, float32 or float64")
    return name


@dataclass(frozen=True, eq=False)
class Span:
    """Ties a dimension to one axis of multi-dimensional labels. See `label_placement.py`."""

    labels: Labels
    axis: int
    positions: Values | None = None
    """Where each position of the dimension lies along that axis, with -1 for nowhere. `None` is all, in order."""

    @property
    def places(self) -> Values:
        return np.arange(self.length) if self.positions is None else self.positions

    @property
    def length(self) -> int:
        return int(self.labels.values.shape[self.axis]) if self.positions is None else len(self.positions)

    def take(self, positions: Values) -> "Span":
        return Span(self.labels, self.axis, np.append(self.places, -1)[positions])

    def __eq__(self, other: object) -> bool:
        same_axis = isinstance(other, Span) and (self.labels, self.axis) == (other.labels, other.axis)
        return same_axis and np.array_equal(self.places, other.places)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash((self.labels, self.axis))


@dataclass(frozen=True)
class Dimension:
    """`length` coordinates from `start`. An unbounded dimension takes its length from the data."""

    name: str
    length: int
    start: int = 0
    unbounded: bool = False
    labels: tuple[Labels, ...] = ()
    spans: tuple[Span, ...] = ()

    @property
    def own_labels(self) -> Labels | None:
        return next((labels for labels in self.labels if not labels.name), None)

    @property
    def meaning(self) -> Labels:
        """The values that the dimension's name stands for in SQL: its own labels or, without any, its coordinates."""
        return self.own_labels or Labels("", "int64", np.arange(self.start, self.start + self.length))

    def take(self, positions: range | Values) -> "Dimension":
        """Some positions, with their labels, counted from 0 again."""
        if not (self.labels or self.spans):
            return Dimension(self.name, len(positions))
        if isinstance(positions, range):
            positions = np.arange(positions.start, positions.stop, positions.step)
        index = np.asarray(positions, np.int64)
        labels, spans = tuple(each.take(index) for each in self.labels), tuple(each.take(index) for each in self.spans)
        return Dimension(self.name, len(positions), labels=labels, spans=spans)

    def __str__(self) -> str:
        return f"{self.name}={self.start}:{'*' if self.unbounded else self.start + self.length - 1}"


@dataclass(frozen=True)
class Attribute:
    """One value per cell. An empty cell reads as `default`; `None` is NULL."""

    name: str = "v"
    type: Type = "float64"
    default: float | None = None
    metadata: Mapping[str, Any] | None = field(default=None, hash=False)
    """JSON values that describe it, such as its `units`. `None` leaves that to the metadata of the whole array."""
    labels: tuple[Labels, ...] = ()
    """Scalar labels, which belong to no dimension and hold for every cell."""
    not_null: bool = False
    """Whether storing NULL in a cell is refused. Cells may still be empty."""

    def __post_init__(self) -> None:
        if self.type not in DTYPES:
            raise QueryError(f"attribute '{self.name}' has the unknown type '{self.type}'")
        if isinstance(self.default, np.generic):  # It has to become JSON.
            object.__setattr__(self, "default", self.default.item())
        if self.default is not None:
            cast_exactly(np.asarray(self.default), self.dtype)

    @property
    def dtype(self) -> np.dtype[Any]:
        return _STORED_DTYPES[self.type]

    @property
    def units(self) -> Any:
        return (self.metadata or {}).get("units")

    def blank(self, shape: Shape) -> Values:
        """Return an array of the value that empty cells hold in a stored chunk."""
        filler = self.default if self.default is not None else np.nan if self.dtype.kind == "f" else 0
        return np.full(shape, filler, self.dtype)

    def __str__(self) -> str:
        default = "" if self.default is None else f" DEFAULT {self.default}"
        return f"{self.name}: {self.type}{' NOT NULL' if self.not_null else ''}{default}"


@dataclass(frozen=True)
class Schema:
    """Dimensions, attributes and the shape of a chunk.

    >>> print(Schema.of((400, 300), "float32", dims=["y", "x"], chunks=(100, 300)))
    <v: float32> [y=0:399:0:100; x=0:299:0:300]
    """

    dimensions: tuple[Dimension, ...]
    attributes: tuple[Attribute, ...]
    chunks: Shape
    automatic: bool = False
    """Whether the chunk shape was chosen automatically, so that the first data to arrive may change it."""

    def __post_init__(self) -> None:
        if len(self.dimensions) > MAX_ORDER:
            raise LimitError(f"{len(self.dimensions)} dimensions pass the limit of {MAX_ORDER}")
        names = [d.name.casefold() for d in self.dimensions] + [a.name.casefold() for a in self.attributes]
        names += [each.name.casefold() for d in self.dimensions for each in d.labels if each.name]
        check_unicode("".join(names))
        for name, count in Counter(names).items():
            if not name or count > 1:
                raise QueryError(
                    f"dimensions, labels and attributes need distinct, non-empty names; '{name}' is not one"
                )
        for dimension in self.dimensions:
            counts = [len(each.values) for each in dimension.labels] + [each.length for each in dimension.spans]
            if wrong := [count for count in counts if count != dimension.length]:
                raise QueryError(f"'{dimension.name}' has {dimension.length} positions, but {wrong[0]} labels")
        if not self.attributes:
            raise QueryError("an array needs at least one attribute")
        if min(self.shape, default=0) < 0:
            raise QueryError(f"a dimension cannot have a negative length, as in {list(self.shape)}")
        if len(self.chunks) != len(self.dimensions) or min(self.chunks, default=1) < 1:
            raise QueryError(f"chunks needs {len(self.dimensions)} positive lengths, not {list(self.chunks)}")
        if any(abs(d.start) + d.length > MAX_COORDINATE for d in self.dimensions):
            raise LimitError("the array's coordinates pass the limit of 2^62")
        if self.cells > MAX_CELLS:  # The planner's costs are floats.
            raise LimitError("the array's number of cells passes the limit of 2^400")

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        dtype: DTypeLike = "float64",
        *,
        dims: Sequence[str] | None = None,
        chunks: Sequence[int] | None = None,
    ) -> "Schema":
        """The schema of a NumPy array."""
        names = [f"d{axis}" for axis in range(len(shape))] if dims is None else dims
        if len(names) != len(shape):
            raise QueryError(f"dims has {len(names)} names, but the array has {len(shape)} dimensions")
        shape = tuple(map(index, shape))  # NumPy's integers overflow, and are not JSON.
        sides = automatic_chunks(shape) if chunks is None else tuple(map(index, chunks))
        return cls(tuple(map(Dimension, names, shape)), (Attribute(type=type_name(dtype)),), sides, chunks is None)

    @cached_property
    def shape(self) -> Shape:
        return tuple(dimension.length for dimension in self.dimensions)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(dimension.name for dimension in self.dimensions)

    @property
    def cells(self) -> int:
        return prod(self.shape)

    @cached_property
    def grid(self) -> Grid:
        return Grid.regular(self.shape, self.chunks)

    def to_json(self) -> dict[str, Any]:
        """Return the schema as JSON data, without its labels."""
        dimensions = list(map(_without_labels, self.dimensions))
        attributes = list(map(_without_labels, self.attributes))
        return {"dimensions": dimensions, "attributes": attributes, "chunks": self.chunks, "automatic": self.automatic}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Schema":
        return cls(
            tuple(Dimension(**{**dimension, "labels": ()}) for dimension in fields["dimensions"]),
            tuple(Attribute(**attribute) for attribute in fields["attributes"]),
            tuple(fields["chunks"]),
            fields["automatic"],
        )

    def __str__(self) -> str:
        dimensions = (f"{dimension}:0:{side}" for dimension, side in zip(self.dimensions, self.chunks, strict=True))
        return f"<{', '.join(map(str, self.attributes))}> [{'; '.join(dimensions)}]"


def _without_labels(item: Dimension | Attribute) -> dict[str, Any]:
    return {name: value for name, value in vars(item).items() if name not in ("labels", "spans")}
