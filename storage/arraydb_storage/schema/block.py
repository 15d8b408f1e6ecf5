"""`Block` and `Vector`: a batch of cells or rows, in the form that storage and all operators exchange."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..grid import Box, Shape, shape_of
from .values import Values


class Vector(NamedTuple):
    """Values, and where they are NULL. Both need only broadcast to the shape of their block."""

    values: Values
    null: Values | None = None
    """The mask of NULLs; `None` for floats, whose NULL is NaN. Masked values are arbitrary, or "" for text."""

    def nulls(self) -> Values | None:
        """True where NULL, in any type; `None` if it is known that nothing is."""
        return np.isnan(self.values) if self.values.dtype.kind == "f" else self.null

    def pick(self, shape: Shape, index: Any) -> "Vector":
        """Index the values and the mask as if they were broadcast to `shape`."""
        values, null = self
        return Vector(_pick(values, shape, index), None if null is None else _pick(null, shape, index))


def _pick(values: Values, shape: Shape, index: Any) -> Values:
    return np.asarray((values if values.shape == shape else np.broadcast_to(values, shape))[index], values.dtype)


@dataclass(frozen=True, slots=True)
class Block:
    """Some cells or rows.

    A dense block covers a `box`. A listed block has the shape (n,), and lists its cells' positions if they have any.
    """

    shape: Shape
    vectors: Mapping[int, Vector]
    """The values, by the number of the attribute or column. Only the requested ones need be present."""
    box: Box | None = None
    listed: tuple[Values, ...] = ()
    """For each dimension, int64 positions."""
    present: Values | None = None
    """In a dense block, false where a cell is empty, and its values arbitrary. It broadcasts; `None` is all true."""

    @classmethod
    def dense(cls, box: Box, vectors: Mapping[int, Vector], present: Values | None = None) -> "Block":
        return cls(shape_of(box), vectors, box, (), present)

    @property
    def count(self) -> int:
        """The number of cells that are not empty."""
        cells = prod(self.shape)
        if self.present is None or not cells:
            return cells
        return int(np.count_nonzero(self.present)) * (cells // self.present.size)

    def positions(self, mode: int) -> Values:
        """Return the cells' positions along a mode, shaped to broadcast so that a dense block needs no grid of
        coordinates.
        """
        if self.box is None:
            return self.listed[mode]
        span = self.box[mode]
        return np.arange(span.start, span.stop, span.step).reshape(
            [-1 if m == mode else 1 for m in range(len(self.box))]
        )

    def pick(self, index: Any) -> "Block":
        """Some rows of a listed block, by a slice, a mask or their numbers."""
        vectors = {number: vector.pick(self.shape, index) for number, vector in self.vectors.items()}
        shape = np.broadcast_to(False, self.shape)[index].shape
        return Block(shape, vectors, None, tuple([positions[index] for positions in self.listed]))

    def to_listed(self, *, positions: bool = True) -> "Block":
        """The cells that are not empty, in row-major order. A dense block's values are copied."""
        if self.box is None:
            return self
        present = np.broadcast_to(True if self.present is None else self.present, self.shape)
        vectors = {number: vector.pick(self.shape, present) for number, vector in self.vectors.items()}
        found = np.nonzero(present) if positions and self.box else ()
        listed = tuple([at * span.step + span.start for at, span in zip(found, self.box, strict=False)])
        return Block((self.count,), vectors, None, listed)
