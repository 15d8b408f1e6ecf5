"""The damped normal equations of a Gauss-Newton step for CP, at a cost that does not depend on the array's sides.

A factor's step D is a combination of the rows of that factor, A, and of its downhill slope, G. So the unknown for each
mode is an R x 2R matrix C, with D = C [A; G], and the equation of mode n is

    diagonal[n] D[n] + (the sum over m of coupling[n, m] * (A[m] D[m]')) A[n] = G[n]

where `coupling` is the element-wise product of the other modes' Gram matrices, and `diagonal` that of all but mode n's,
plus the damping. The equations are solved by conjugate gradients, preconditioned by the diagonal blocks, which makes
the first direction that of ALS.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from arraydb_storage.cancel import check_cancelled
from arraydb_storage.schema.values import Values

from ...compiler import Array, Value, Variable, constant, kernel, loop, repeat_while, require, select, sqrt, when
from .blocks import Block, work_space
from .grams import fill_grams
from .small_products import combine, inner_product, multiply
from .solvers import CHOLESKY

INNER_STEPS, _TOLERANCE = 40, 1e-3
"""Conjugate gradients end after this many steps, or when the residual has fallen to this share."""
_PRODUCTS_PER_CALL = 1 << 31
_STEP, _RESIDUAL, _DIRECTION, _MEASURED, _IMAGE, _IMPROVED = range(6)


class StepSolver:
    """Holds the memory for the steps of one fit."""

    def __init__(self, order: int, rank: int) -> None:
        self._metric, self._vectors = np.empty((order, 1, 2 * rank, 2 * rank)), np.empty((6, order, rank, 2 * rank))
        self._blocks, self._coupling = np.empty((2, order, rank, rank)), np.empty((order, order, rank, rank))
        self._work, self._identity, self._sizes = work_space(rank, False), np.eye(rank)[None], np.empty(2)
        per_call = max(1, _PRODUCTS_PER_CALL // (8 * order * rank**3))
        self._calls = [min(per_call, INNER_STEPS - done) for done in range(0, INNER_STEPS, per_call)]
        self.step = self._vectors[_STEP]
        """For each mode, the matrix C."""

    def solve(self, spans: Sequence[Values], penalty: Values) -> float:
        """Find `step`, and return the fall in the squared error that it promises, or NaN if it needs more damping.

        `spans` holds [A; G] for each mode, as 1 x 2R x I. `penalty` is each component's damping.
        """
        for metric, span in zip(self._metric, spans, strict=True):
            fill_grams(metric, span)
        system = self._metric, self._blocks, self._coupling, self._vectors, self._sizes, penalty
        _begin(system, self._identity, self._work)
        for steps in self._calls:
            check_cancelled()
            promised: float = _iterate(system, steps)
        return promised


class _System:
    """The arrays of a `StepSolver` inside a kernel. The two sizes are the residual's, now and at first."""

    def __init__(self, arrays: tuple[Array, ...]) -> None:
        self.metric, blocks, self.coupling, self.vectors, self.sizes, self.penalty = arrays
        _, self.order, self.rank, _ = _, order, rank, _ = self.vectors.shape
        agrees = self.metric.has_shape(order, 1, 2 * rank, 2 * rank) & self.vectors.has_shape(6, order, rank, 2 * rank)
        agrees &= blocks.has_shape(2, order, rank, rank) & self.coupling.has_shape(order, order, rank, rank)
        require(agrees & self.sizes.has_shape(2) & self.penalty.has_shape(rank), "the step has the wrong shape")
        self.diagonal, self.inverse = blocks.part(0), blocks.part(1)

    def flat(self, vector: int) -> Array:
        size = 2 * self.order * self.rank * self.rank
        return Array(self.vectors.at(vector), (size,), self.vectors.strides[-1:])

    def left_multiply(self, out: int, blocks: Array, vector: int) -> None:
        for mode in loop(self.order):
            multiply(self.vectors.part(out, mode), blocks.part(mode), self.vectors.part(vector, mode))

    def measure(self, out: int, vector: int) -> None:
        """Multiply by the metric, so that a plain inner product with the result is that of the factors' steps."""
        for mode in loop(self.order):
            multiply(self.vectors.part(out, mode), self.vectors.part(vector, mode), self.metric.part(mode, 0))


@kernel
def _begin(arrays: tuple[Array, ...], identity: Array, work: Array) -> None:
    system = _System(arrays)
    order, rank, metric, vectors = system.order, system.rank, system.metric, system.vectors
    require(identity.has_shape(1, rank, rank), "the identity has the wrong shape")
    grams = Array(metric.start, (order, constant(1), rank, rank), metric.strides)
    for mode in loop(order):
        block = Block((mode, grams, identity, None), work)
        for _ in block.each(constant(0), partial(CHOLESKY.prepare, block, system.penalty)):
            CHOLESKY.solve(block, system.penalty, constant(1))
            for row in loop(rank):
                inverse = Array(system.inverse.at(mode), identity.shape, system.inverse.strides)
                block.store(inverse, row, block.solution[row])
        for row in loop(rank):
            for column in loop(rank):
                damping = select(row == column, system.penalty[row], 0.0)
                system.diagonal[mode, row, column] = block.matrix[row, column] + damping
                for other in loop(order):
                    product = Variable((other != mode).astype(float))
                    for third in loop(order):
                        product *= select((third == mode) | (third == other), 1.0, metric[third, 0, row, column])
                    system.coupling[mode, other, row, column] = product
                vectors[_RESIDUAL, mode, row, column] = 0.0
                vectors[_RESIDUAL, mode, row, rank + column] = (row == column).astype(float)
    for vector in (_STEP, _DIRECTION, _MEASURED):
        combine(system.flat(vector))
    system.sizes[0] = system.sizes[1] = np.inf


@kernel
def _iterate(arrays: tuple[Array, ...], steps: Value) -> Value:
    system = _System(arrays)
    order, rank, vectors, sizes = system.order, system.rank, system.vectors, system.sizes
    step, residual, direction, measured, image, improved = map(system.flat, range(6))
    left = Variable(select(sizes[0] > 0, steps, 0))
    for _ in repeat_while(lambda: left > 0):
        system.left_multiply(_IMPROVED, system.inverse, _RESIDUAL)
        system.measure(_IMAGE, _IMPROVED)
        size = inner_product(image, residual)
        sizes[1] = select(sizes[1] == np.inf, size, sizes[1])
        kept = size / sizes[0]
        combine(direction, (1, improved), (kept, direction))
        combine(measured, (1, image), (kept, measured))
        system.left_multiply(_IMAGE, system.diagonal, _DIRECTION)
        for mode in loop(order):
            for other in loop(order):
                with when(other != mode):
                    for row in loop(rank):
                        for column in loop(rank):
                            pull = system.coupling[mode, other, row, column] * vectors[_MEASURED, other, column, row]
                            vectors[_IMAGE, mode, row, column] += pull
        curvature = inner_product(measured, image)
        goes_on = (size > _TOLERANCE**2 * sizes[1]) & (curvature > 0)
        with when(goes_on):
            length = size / curvature
            combine(step, (1, step), (length, direction))
            combine(residual, (1, residual), (-length, image))
        sizes[0] = select(goes_on, size, 0.0)
        left.set(select(goes_on, left - 1, 0))
    system.measure(_IMAGE, _STEP)
    promised = Variable(0 * sizes[1])  # It is NaN if a block had no Cholesky factor.
    for mode in loop(order):
        for row in loop(rank):
            damped = inner_product(vectors.part(_IMAGE, mode, row), vectors.part(_STEP, mode, row))
            promised += vectors[_IMAGE, mode, row, rank + row] + system.penalty[row] * damped
    return promised


@kernel
def take_step(span: Array, step: Array, divisors: Array, factor: Array, weights: Array) -> None:
    """Fill `factor` with the unit rows of A + C [A; G] / divisors, and multiply their norms into `weights`."""
    rank, length = factor.shape
    agrees = span.has_shape(1, 2 * rank, length) & step.has_shape(rank, 2 * rank)
    require(agrees & divisors.has_shape(rank) & weights.has_shape(rank), "the step has the wrong shape")
    multiply(factor, step, span.part(0))
    for row in loop(rank):
        moved = factor.part(row)
        combine(moved, (1, span.part(0, row)), (1 / divisors[row], moved))
        norm = sqrt(inner_product(moved, moved))
        weights[row] *= norm
        combine(moved, (select(norm > 0, 1 / norm, 1.0), moved))
