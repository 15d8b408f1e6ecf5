"""The inner loops of a sparse MTTKRP and of a sparse TTM chain.

The non-zeros are sorted by their root, which is the row of the result that they add to. Each multiplies one row of
every matrix. The caller guarantees that each position is less than the length of its matrix.
"""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import (
    Array,
    Pointer,
    Value,
    Variable,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    repeat_while,
    require,
    when,
)
from .strips import Cover, Strip, strips

_CACHED_BYTES = 1 << 23
"""Matrices that are larger than this together are slow enough to read that prefetching their rows pays."""
_AHEAD, _VALUES_AHEAD = 16, 256
"""How many non-zeros ahead to prefetch the matrices' rows, and the values."""


class Span(NamedTuple):
    """The consecutive non-zeros that one call multiplies. It may begin or end among those of a root."""

    values: Values
    positions: tuple[Values, ...]
    """For each matrix: the row of it that each non-zero multiplies."""
    starts: Values
    """Where each root's non-zeros start, and at last their count."""
    rows: Values
    """Each root's row of the result, plus `first_row`."""
    first_row: int
    first: int
    stop: int


Product = Callable[[Span, Sequence[Values], Values], None]
"""Adds the products of some non-zeros with float64 matrices to the rows of a result."""
_SpanArguments = tuple[Array, tuple[Array, ...], Array, Array, Value, Value, Value]


def add_hadamard(span: Span, matrices: Sequence[Values], out: Values) -> None:
    """For an MTTKRP: each column is multiplied only by the same column of the other matrices."""
    prefetches = sum([matrix.nbytes for matrix in matrices]) > _CACHED_BYTES
    for columns, cover in strips(out.shape[1]):
        parts = tuple([matrix[:, columns] for matrix in matrices])
        _hadamard(span, parts, out[:, columns], cover=cover, prefetches=prefetches)


def add_kronecker(span: Span, matrices: Sequence[Values], out: Values) -> None:
    """For a TTM chain: all combinations of columns are multiplied. Those of the first matrix vary fastest in `out`."""
    if len(matrices) < 2:
        add_hadamard(span, matrices, out)
        return
    lowest, *upper = matrices
    counts = [prod([matrix.shape[1] for matrix in upper[: level + 1]]) for level in range(len(upper))]
    blocks = out.reshape(len(out), counts[-1], lowest.shape[1], copy=False)
    for columns, cover in strips(lowest.shape[1]):
        sums = tuple([np.zeros((count, sum(cover.lanes))) for count in counts])
        _kronecker(span, (lowest[:, columns], *upper), sums, blocks[:, :, columns], cover=cover)


def _roots(span: _SpanArguments, out: Array) -> Iterator[tuple[Value, Value, Value]]:
    """A loop over the roots. It gives each one's row of `out`, and where its non-zeros start and stop."""
    values, positions, starts, rows, first_row, first, stop = span
    agree = (first >= 0) & (stop <= values.shape[0]) & starts.has_shape(rows.shape[0] + 1)
    for each in positions:
        agree &= each.has_shape(values.shape[0])
    require(agree, "the vectors of the non-zeros have different lengths")
    require((starts[0] == 0) & (starts[rows.shape[0]] == values.shape[0]), "the roots do not cover the non-zeros")
    root, beyond = Variable(0), Variable(rows.shape[0])
    for _ in repeat_while(lambda: root + 1 < beyond):
        is_before = starts[middle := (root + beyond) >> 1] <= first
        with when(is_before):
            root.set(middle)
        with when(~is_before):
            beyond.set(middle)
    for _ in repeat_while(lambda: maximum(starts[root], first) < stop):
        row = rows[root] - first_row
        require((row >= 0) & (row < out.shape[0]), "a root lies outside the result")
        yield row, maximum(starts[root], first), minimum(starts[root + 1], stop)
        root.set(root + 1)


@kernel
def _hadamard(span: _SpanArguments, matrices: tuple[Array, ...], out: Array, *, cover: Cover, prefetches: bool) -> None:
    values, levels, strip = span[0], list(zip(matrices, span[1], strict=True)), Strip(cover, out.shape[1])
    for matrix in matrices:
        require(matrix.shape[1] == out.shape[1], "the matrices have different widths")

    def add(leaf: Value, sums: Sequence[Variable]) -> None:
        for matrix, positions in levels if prefetches else ():
            strip.prefetch(matrix.at(positions[minimum(leaf + _AHEAD, values.shape[0] - 1)]))
        value, factors = values[leaf], [strip.load(matrix.at(positions[leaf])) for matrix, positions in levels]
        for total, *own in zip(sums, *factors, strict=True):
            total.set(fma(prod(own[:-1], start=value), own[-1], total) if own else total + value)

    # Where the rows come from the cache, one set of sums would wait for each addition to finish.
    ways = 1 if prefetches or len(cover.lanes) > 4 else 2
    for row, first, stop in _roots(span, out):
        sums, evenly = [strip.zeros() for _ in range(ways)], stop - ((stop - first) & (ways - 1))
        for leaf in loop(first, evenly, ways):
            values.at(leaf + _VALUES_AHEAD).prefetch()
            for way, own in enumerate(sums):
                add(leaf + way, own)
        with when(evenly < stop):
            add(evenly, sums[0])
        strip.add_to(out.at(row), [sum(rest, total) for total, *rest in zip(*sums, strict=True)])


@kernel
def _kronecker(
    span: _SpanArguments, matrices: tuple[Array, ...], sums: tuple[Array, ...], out: Array, *, cover: Cover
) -> None:
    """What the non-zeros of a fibre share is multiplied once, after they have been added up.

    The lowest fibre's sum is in registers. `sums` holds that of each level above, and begins as zeros.
    """
    values, positions, lanes, strip = span[0], span[1], cover.lanes, Strip(cover, out.shape[2])
    agree, count = (matrices[0].shape[1] == out.shape[2]) & (sums[-1].shape[0] == out.shape[1]), matrices[1].shape[1]
    for level, each in enumerate(sums):
        count = count * matrices[level + 1].shape[1] if level else count
        agree &= each.has_shape(count, sum(lanes))
    require(agree, "the matrices do not give the width of the result")

    def places(row: Pointer) -> list[tuple[Pointer, int]]:
        return [(row + sum(lanes[:at]), each) for at, each in enumerate(lanes)]

    def taken(row: Pointer) -> list[Value]:
        vectors = [place.load(each) for place, each in places(row)]
        for (place, _), zero in zip(places(row), strip.zeros(), strict=True):
            place.store(zero)
        return vectors

    def pass_up(level: int, leaf: Value, vectors: Sequence[Value], at: Value | int, count: Value | int) -> None:
        """Add row `at` of the `count` rows below a level, times each column of that level's matrix."""
        weights = matrices[level].part(positions[level][leaf])
        for column in loop(weights.shape[0]):
            weight = weights[column]
            for (place, each), vector in zip(places(sums[level - 1].at(column * count + at)), vectors, strict=True):
                place.store(fma(weight, vector, place.load(each)))

    for row, first, stop in _roots(span, out):
        fibre = strip.zeros()
        for leaf in loop(first, stop):
            for matrix, each in zip(matrices, positions, strict=True):
                matrix.at(each[minimum(leaf + _AHEAD, values.shape[0] - 1)]).prefetch()
            for total, vector in zip(fibre, strip.load(matrices[0].at(positions[0][leaf])), strict=True):
                total.set(fma(values[leaf], vector, total))
            ends, following = [leaf + 1 == stop], minimum(leaf + 1, stop - 1)
            for each in reversed(positions[1:]):
                ends.insert(0, ends[0] | (each[following] != each[leaf]))
            with when(ends[0]):
                pass_up(1, leaf, [total.get() for total in fibre], 0, 1)
                for total in fibre:
                    total.set(0)
            for level, below in enumerate(sums[:-1], 2):
                with when(ends[level - 1]):
                    for at in loop(below.shape[0]):
                        pass_up(level, leaf, taken(below.at(at)), at, below.shape[0])
        for at in loop(out.shape[1]):
            strip.add_to(out.at(row, at), taken(sums[-1].at(at)))
