"""Small matrices inside a kernel, with one slice's matrix in each lane of a vector."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import Array, Value, Variable, fma, loop, minimum, processor, splat

Entries = Callable[[Value, Value], Value]
"""Gives the entry of a matrix at a row and a column, as a vector or as a scalar that all lanes share."""
_COLUMNS = 4
"""The columns of a product that are computed at once."""


@cache
def lane_count() -> int:
    """Two of the processor's vectors, so that the square roots and divisions of one overlap with those of the other."""
    return 2 * processor().lanes(float)


def padded(length: int) -> int:
    return -(-length // lane_count()) * lane_count()


def in_lanes(matrices: Values) -> Values:
    """K matrices as blocks of the shape (rows, columns, lanes). The last block is filled up with zeros."""
    count, *shape = matrices.shape
    whole = np.zeros((padded(count), *shape))
    whole[:count] = matrices
    return np.ascontiguousarray(whole.reshape(-1, lane_count(), *shape).transpose(0, 2, 3, 1))


def zeros() -> Value:
    return splat(0, lane_count(), float)


@dataclass(frozen=True)
class Matrices:
    """One block of `in_lanes`."""

    array: Array

    def __call__(self, row: Value, column: Value) -> Value:
        return self.array.at(row, column).load(lane_count())

    def transposed(self, row: Value, column: Value) -> Value:
        return self(column, row)

    def set(self, row: Value, column: Value, entry: Value) -> None:
        self.array.at(row, column).store(entry)


def multiply(
    store: Callable[[Value, Value, Value], None], left: Entries, right: Entries, sides: tuple[Value, Value, Value]
) -> None:
    """Pass each entry of a product to `store`. `sides` counts its rows, the terms of each sum, and its columns."""
    rows, terms, columns = sides
    for row in loop(rows):
        for first in loop(0, columns, _COLUMNS):
            some = [minimum(first + at, columns - 1) for at in range(_COLUMNS)]  # At the edge, the last is repeated.
            sums = [Variable(zeros()) for _ in some]
            for term in loop(terms):
                entry = left(row, term)
                for total, column in zip(sums, some, strict=True):
                    total.set(fma(entry, right(term, column), total))
            for total, column in zip(sums, some, strict=True):
                store(row, column, total.get())
