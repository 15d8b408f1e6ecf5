"""Arithmetic on matrices that fit in the cache, inside a kernel. Their rows are contiguous."""

from ...compiler import Array, Operand, Value, Variable, fma, loop, minimum, processor, reduce_lanes
from .blocks import columns_of, zeros

_ROWS = 4
"""The rows of a product that are computed at once."""


def multiply(out: Array, left: Array, right: Array) -> None:
    lanes, last = 2 * processor().lanes(float), out.shape[0] - 1
    for column, mask in columns_of(out.shape[1], lanes):
        for top in loop(0, last + 1, _ROWS):
            rows = [minimum(top + at, last) for at in range(_ROWS)]  # At the edge, the last row is repeated.
            sums = [Variable(zeros(lanes)) for _ in rows]
            for inner in loop(right.shape[0]):
                entries = right.at(inner, column).load(lanes, mask)
                for total, row in zip(sums, rows, strict=True):
                    total.set(fma(left[row, inner], entries, total))
            for total, row in zip(sums, rows, strict=True):
                out.at(row, column).store(total.get(), mask)


def combine(out: Array, *terms: tuple[Operand, Array]) -> None:
    """Fill a vector with a sum of multiples of vectors, which may include itself."""
    lanes = processor().lanes(float)
    for at, mask in columns_of(out.shape[0], lanes):
        out.at(at).store(sum(each.at(at).load(lanes, mask) * multiple for multiple, each in terms), mask)


def inner_product(first: Array, second: Array) -> Value:
    lanes = 2 * processor().lanes(float)
    total = Variable(zeros(lanes))
    for at, mask in columns_of(first.shape[0], lanes):
        total.set(fma(first.at(at).load(lanes, mask), second.at(at).load(lanes, mask), total))
    return reduce_lanes(total.get())
