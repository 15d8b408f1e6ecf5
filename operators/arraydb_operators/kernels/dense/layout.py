"""How an operand lies in memory. A product is prepared once for its operands' layouts, and then used many times."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

Product = Callable[[Values, Sequence[Values], Values, bool], None]
"""Takes the array, its factors, the result, and whether to add to that, in the layouts that it was prepared for."""


class Strided(NamedTuple):
    shape: Shape
    strides: Shape
    itemsize: int

    @classmethod
    def packed(cls, shape: Shape, itemsize: int, order: Sequence[int] = ()) -> "Strided":
        """Without gaps. `order` lists the axes, slowest first, and is row-major by default."""
        order = order or range(len(shape))
        after = (order[order.index(axis) + 1 :] for axis in range(len(shape)))
        return cls(shape, tuple(itemsize * prod(shape[axis] for axis in axes) for axes in after), itemsize)

    @property
    def is_column_major(self) -> bool:
        return self.strides[0] == self.itemsize < self.strides[-1]

    def transposed(self, *axes: int) -> "Strided":
        return Strided(tuple(self.shape[at] for at in axes), tuple(self.strides[at] for at in axes), self.itemsize)


def strided(values: Values) -> Strided:
    return Strided(values.shape, values.strides, values.itemsize)
