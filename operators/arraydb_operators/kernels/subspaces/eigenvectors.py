"""The few leading eigenvectors of a Gram matrix, at a fraction of the cost of all of them.

Householder reflections make the matrix tridiagonal, bisection finds its leading eigenvalues, and a twisted
factorisation gives the vector of each (Parlett and Dhillon, 1997). After the first step, each lane of a vector works on
an eigenvalue of its own. Eigenvalues that are equal to rounding give the same vector twice, and are left to LAPACK.
"""

from collections.abc import Iterator

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import (
    Array,
    Value,
    Variable,
    fma,
    intrinsic,
    kernel,
    lane_numbers,
    loop,
    maximum,
    minimum,
    processor,
    reduce_lanes,
    require,
    select,
    splat,
    sqrt,
)
from .orthonormal import gram_schmidt

_LONGEST_SIDE = 640
"""A larger matrix leaves the cache, and LAPACK's blocked code gains on this one."""
_BISECTIONS = 55
_LEAST_PIVOT = 1e-30


def leading_eigenpairs(gram: Values, count: int) -> tuple[Values, Values] | None:
    """The largest eigenvalues in descending order, and their vectors as rows. `None` means that LAPACK is needed."""
    side, lanes = len(gram), _lanes()
    if side > _LONGEST_SIDE:
        return None
    energies, vectors = np.empty(count), np.empty((count, side))
    work, pivots = np.empty((side + 5, (side // lanes + 1) * lanes)), np.empty((2, side, lanes))
    _eigenpairs(np.ascontiguousarray(gram), energies, vectors, work, pivots)
    return (energies, vectors) if gram_schmidt(vectors, 0.9) else None


def _lanes() -> int:
    return processor().vector_bytes // 4  # Two registers, so that their latencies overlap.


@kernel
def _eigenpairs(gram: Array, energies: Array, vectors: Array, work: Array, pivots: Array) -> None:
    """The vectors are not normalised. `work` has room for the matrix, padded with zeros, and for five more rows."""
    (count, side), width, lanes = vectors.shape, work.shape[1], _lanes()
    require(gram.has_shape(side, side) & energies.has_shape(count) & (count <= side), "the shapes do not agree")
    has_room = (work.shape[0] == side + 5) & (width > side) & (width % lanes == 0) & pivots.has_shape(2, side, lanes)
    require(has_room, "the work space has the wrong shape")
    trace = Variable(0.0)
    for at in loop(side):
        trace += gram[at, at]
    scale = 1 / trace  # All eigenvalues then lie between 0 and 1.
    for row in loop(side + 5):
        for at in loop(0, width, lanes):
            inside = (lane_numbers(lanes) < side - at) & (row < side)
            work.at(row, at).store(gram.at(row, at).load(lanes, inside) * scale)
    diagonal, beside = _tridiagonalise(work, side)
    for first in loop(0, count, lanes):
        found = _bisect(diagonal, beside, side, lane_numbers(lanes) + first)
        energies.at(first).store(maximum(found, 0) * trace, lane_numbers(lanes) < count - first)
        columns = _twisted_vectors(diagonal, beside, found, pivots)
        _reflect_back(work, columns)
        for lane in loop(minimum(count - first, lanes)):
            for at in loop(side):
                vectors[first + lane, at] = columns[at, lane]


def _tridiagonalise(work: Array, side: Value) -> tuple[Array, Array]:
    """Returns the diagonal, and the entries right of it. Row j is left holding the u of the reflection I - u u'.

    A reflection subtracts u w' + w u' from the matrix. That is put off until the pass that multiplies by the next u.
    """
    lanes, zeros = _lanes(), splat(0, _lanes(), float)
    diagonal, beside, last_u, last_w, image = (work.part(side + row) for row in range(5))

    def strips(column: Value) -> Iterator[Value]:
        return loop(column // lanes * lanes, work.shape[1], lanes)

    def reflected(row: Value, at: Value, u: Value, w: Value) -> Value:
        return fma(-last_u[row], w, fma(-last_w[row], u, work.at(row, at).load(lanes)))

    for step in loop(side):
        u, squares = work.part(step), Variable(zeros)
        diagonal[step] = u[step] - 2 * last_u[step] * last_w[step]
        head = fma(-last_u[step], last_w[step + 1], fma(-last_w[step], last_u[step + 1], u[step + 1]))
        for at in strips(step + 1):
            entries = reflected(step, at, last_u.at(at).load(lanes), last_w.at(at).load(lanes))
            entries = select(lane_numbers(lanes) > step - at, entries, 0)
            u.at(at).store(entries)
            squares.set(fma(entries, entries, squares))
        total = reduce_lanes(squares.get())
        norm = intrinsic("copysign", sqrt(total), head)
        beside[step] = -norm
        scale = select(total > 1e-200, 1 / sqrt(total + head * norm), 0)
        for at in strips(step + 1):
            u.at(at).store((u.at(at).load(lanes) + select(lane_numbers(lanes) == step + 1 - at, norm, 0)) * scale)
        products = Variable(zeros)
        for at in strips(step + 1):
            old_u, old_w, product = last_u.at(at).load(lanes), last_w.at(at).load(lanes), Variable(zeros)
            for row in loop(step + 1, side):
                work.at(row, at).store(entries := reflected(row, at, old_u, old_w))
                product.set(fma(u[row], entries, product))
            image.at(at).store(select(lane_numbers(lanes) > step - at, product, 0))
            products.set(fma(product, u.at(at).load(lanes), products))
        half = reduce_lanes(products.get()) / -2
        for at in strips(step + 1):
            last_u.at(at).store(entries := u.at(at).load(lanes))
            last_w.at(at).store(fma(half, entries, image.at(at).load(lanes)))
    return diagonal, beside


def _bisect(diagonal: Array, beside: Array, side: Value, places: Value) -> Value:
    """In each lane, the eigenvalue that `places` others exceed. A shift has a positive pivot for each larger one."""
    lanes = _lanes()
    shift, step = Variable(splat(0.5, lanes, float)), Variable(0.2500001)
    for _ in loop(_BISECTIONS):
        larger, taken = Variable(splat(0, lanes, int)), Variable(splat(0, lanes, float))
        for at in loop(side):
            pivot = diagonal[at] - shift - taken
            larger += (pivot >= 0).astype(int)
            taken.set(maximum(beside[at] * beside[at], 1e-100) / pivot)  # A pivot may be 0, but 0 / 0 must not occur.
        shift += select(larger > places, step, -step)
        step *= 0.5
    return shift.get()


def _twisted_vectors(diagonal: Array, beside: Array, shifts: Value, pivots: Array) -> Array:
    """The tridiagonal matrix's eigenvectors, as columns. They take the place of the first of the `pivots`.

    The shifted matrix is factorised from the top and from the bottom. Each vector is 1 in the row where the two
    factorisations meet with the smallest pivot, and follows from their multipliers above and below that.
    """
    lanes, side, downward, upward = _lanes(), pivots.shape[1], pivots.part(0), pivots.part(1)
    zeros = splat(0, lanes, float)

    def pivot_at(row: Value, taken: Value) -> Value:
        pivot = diagonal[row] - shifts - taken
        return select(abs(pivot) < _LEAST_PIVOT, _LEAST_PIVOT, pivot)

    taken = Variable(zeros)
    for row in loop(side):
        downward.at(row).store(pivot := pivot_at(row, taken))
        taken.set(beside[row] * beside[row] / pivot)
    below, least, twist = Variable(zeros + 1), Variable(zeros + np.inf), Variable(splat(0, lanes, int))
    for row in loop(side - 1, -1, -1):
        multiplier = beside[row] / below
        upward.at(row).store(-multiplier)
        below.set(pivot_at(row, beside[row] * multiplier))
        meeting = abs(downward.at(row).load(lanes) - beside[row] * multiplier)
        twist.set(select(meeting < least, row, twist))
        least.set(minimum(meeting, least))
    entry = Variable(zeros)
    for row in loop(side - 1, -1, -1):
        entry.set(select(twist == row, 1.0, -beside[row] / downward.at(row).load(lanes) * entry))
        downward.at(row).store(entry)
    for row in loop(1, side):
        entry.set(select(twist < row, upward.at(row - 1).load(lanes) * entry, downward.at(row).load(lanes)))
        downward.at(row).store(entry)
    return downward


def _reflect_back(reflections: Array, columns: Array) -> None:
    lanes, side = _lanes(), columns.shape[0]
    for step in loop(side - 2, -1, -1):
        along = Variable(splat(0, lanes, float))
        for row in loop(step + 1, side):
            along.set(fma(reflections[step, row], columns.at(row).load(lanes), along))
        for row in loop(step + 1, side):
            columns.at(row).store(fma(-reflections[step, row], along, columns.at(row).load(lanes)))
