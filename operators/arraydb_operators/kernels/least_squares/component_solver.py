"""HALS for a factor that is unimodal, smooth or sparse: each component in turn, at all of its positions together."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from arraydb_storage.cancel import check_cancelled
from arraydb_storage.schema.values import Values

from ...compiler import (
    Array,
    Value,
    Variable,
    constant,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    processor,
    repeat_while,
    require,
    select,
    sqrt,
    when,
)  # fmt: skip
from ...runtime import scratch
from .blocks import columns_of
from .equations import Equations
from .factor_solver import FactorSolver, Strengths
from .smoothing import SMOOTHING_ROWS, Smoother
from .solvers import SETTLED, UNDETERMINED
from .unimodal_regression import POOL_ROWS, Costs, fill_entries, fill_unimodal

_OWN_ROWS = 3
_WORK_ROWS = _OWN_ROWS + POOL_ROWS + SMOOTHING_ROWS
_SMOOTHING_ROUNDS = 12
"""A round moves the edge of a run of zeros or of level entries by only a few positions, so it needs more of them."""
_CALL_NANOSECONDS = 2e8
"""After a call of about this length, a statement can be cancelled."""


@dataclass(frozen=True)
class ComponentSolver(FactorSolver):
    is_nonnegative: bool = False
    is_unimodal: bool = False
    is_smooth: bool = False
    is_sparse: bool = False

    @property
    def entry_nanoseconds(self) -> float:  # type: ignore[override]
        return 2 + 20 * self.is_unimodal + (60 if self._searches else 15) * self.is_smooth

    @property
    def _searches(self) -> bool:
        """Whether smoothing has to find out which entries are zero or level."""
        return self.is_smooth and (self.is_nonnegative or self.is_unimodal or self.is_sparse)

    @property
    def _lowest(self) -> float:
        return 0.0 if self.is_nonnegative else -np.inf

    def solve(
        self, equations: Equations, factor: Values, weights: Values, strengths: Strengths, rounds: int
    ) -> tuple[Values, Values]:
        count, rank, length = factor.shape
        solution, unit, found = (
            factor * weights[:, :, None],
            scratch.empty(factor.shape, float),
            np.empty((count, rank)),
        )
        rounds = max(rounds, _SMOOTHING_ROUNDS) if self._searches else rounds
        at_once = max(1, int(_CALL_NANOSECONDS / (factor.size * (self.entry_nanoseconds + rank / 2))))
        given, work = (factor, tuple(strengths), self._lowest), np.empty((_WORK_ROWS, length + 2))
        kinds = {"is_unimodal": self.is_unimodal, "is_smooth": self.is_smooth, "searches": self._searches}
        for done in range(0, rounds, at_once):
            check_cancelled()
            if _improve(equations, given, min(at_once, rounds - done), (solution, unit, found), work, **kinds):
                break
        return unit, found

    def project(self, factor: Values, seen: Values | None = None) -> Values:
        if not self.is_unimodal:
            return np.maximum(factor, 0) if self.is_nonnegative else factor
        rows, nearest = np.ascontiguousarray(factor, float).reshape(-1, factor.shape[-1]), np.empty(factor.shape)
        _fill_nearest_unimodal(
            rows, self._lowest, nearest.reshape(rows.shape), np.empty((POOL_ROWS, rows.shape[1] + 1))
        )
        return nearest


@kernel
def _fill_nearest_unimodal(rows: Array, lowest: Value, nearest: Array, work: Array) -> None:
    count, length = rows.shape
    require(nearest.has_shape(count, length) & work.has_shape(POOL_ROWS, length + 1), "the shapes do not agree")
    for row in loop(count):
        costs = Costs(lambda _: constant(1.0), rows.part(row).__getitem__, 0.0, lowest)
        fill_unimodal(nearest.part(row), costs, length, work)


def _rows_from(work: Array, first: int) -> Array:
    return Array(work.at(first), (work.shape[0] - first, work.shape[1]), work.strides)


def _fill_costs(
    equations: tuple[Any, ...], solution: Array, model: Value, row: Value, ridge: Value, work: Array
) -> None:
    """Fill the first two rows of `work` with the curvatures and the pulls of one component, given the others."""
    mode, grams, right, marks = equations
    (_, rank, length), lanes = right.shape, processor().lanes(float)
    for at in loop(length):
        work[1, at] = right[model, row, at]
    for other in loop(rank):
        shared = Variable(1.0)
        for each in loop(grams.shape[0]):
            shared *= select(each == mode, 1.0, grams[each, model, maximum(row, other), minimum(row, other)])
        low, high = minimum(row, other), maximum(row, other)
        pair = low * rank - low * (low + 1) // 2 + high
        for column, mask in columns_of(length, lanes):
            entry, is_seen = shared.broadcast(lanes), constant(True).broadcast(lanes)
            if marks is not None:
                sums, are_holes, seen = marks
                marked, is_seen = sums.at(model, pair, column).load(lanes, mask), seen.at(column).load(lanes, mask) != 0
                entry = select(is_seen, select(are_holes, entry - marked, marked), 0.0)
            known, pull = solution.at(model, other, column).load(lanes, mask), work.at(1, column)
            with when(other == row):
                # An entry that the data hardly determines stays near its guess, and one without data near 0.
                work.at(0, column).store(curvature := maximum(entry + ridge, UNDETERMINED), mask)
                damping = select(is_seen, curvature - (entry + ridge), 0.0)
                pull.store(fma(damping, known, pull.load(lanes, mask)), mask)
            with when(other != row):
                pull.store(fma(-entry, known, pull.load(lanes, mask)), mask)


@kernel
def _improve(
    equations: tuple[Any, ...],
    given: tuple[Any, ...],
    rounds: Value,
    found: tuple[Array, ...],
    work: Array,
    *,
    is_unimodal: bool,
    is_smooth: bool,
    searches: bool,
) -> Value:
    """Improve `solution` in place, and split it into `unit` and `weights`. Returns whether it has settled."""
    (_, grams, right, marks), (factor, strengths, lowest), (solution, unit, weights) = equations, given, found
    (count, rank, length), (ridge, smooth, threshold) = right.shape, strengths
    agrees = grams.has_shape(grams.shape[0], count, rank, rank) & work.has_shape(_WORK_ROWS, length + 2)
    for each in (factor, solution, unit):
        agrees &= each.has_shape(count, rank, length)
    for each in (weights, *strengths):
        agrees &= each.has_shape(count, rank)
    if marks is not None:
        agrees &= marks[0].has_shape(count, rank * (rank + 1) // 2, length) & marks[2].has_shape(length)
    require(agrees, "the shapes do not agree")
    curvatures, pulls, before = (work.part(row) for row in range(_OWN_ROWS))

    def fill_best(out: Array, costs: Costs) -> None:
        (fill_unimodal if is_unimodal else fill_entries)(out, costs, length, _rows_from(work, _OWN_ROWS))

    def improve(model: Value, row: Value, change: Variable, size: Variable) -> None:
        _fill_costs(equations, solution, model, row, ridge[model, row], work)
        own = solution.part(model, row)
        costs = Costs(curvatures.__getitem__, pulls.__getitem__, threshold[model, row], lowest)
        for at in loop(length):
            before[at] = own[at]
        smoother = Smoother(costs, smooth[model, row], length, _rows_from(work, _OWN_ROWS + POOL_ROWS))
        if searches:
            smoother.improve(own, fill_best, pools=is_unimodal)
        elif is_smooth:
            smoother.solve(own)
        else:
            fill_best(own, costs)
        for at in loop(length):
            change += (own[at] - before[at]) * (own[at] - before[at])
            size += own[at] * own[at]

    def normalise(model: Value, row: Value) -> None:
        """A component of weight 0 points where it would without a threshold, or else as before, so it can return."""
        out, attempt = unit.part(model, row), Variable(0)
        for at in loop(length):
            out[at] = solution[model, row, at]
        weights[model, row] = norm = Variable(_norm(out, length))
        for _ in repeat_while(lambda: (norm == 0) & (attempt < 2)):
            _fill_costs(equations, solution, model, row, ridge[model, row], work)
            with when(attempt == 1):
                for at in loop(length):
                    curvatures[at], pulls[at] = 1.0, factor[model, row, at]
            fill_best(out, Costs(curvatures.__getitem__, pulls.__getitem__, 0.0, lowest))
            norm.set(_norm(out, length))
            attempt.set(attempt + 1)
        scale = select(norm > 0, 1 / norm, 0.0)
        for at in loop(length):
            out[at] = out[at] * scale

    have_settled = Variable(True)
    for model in loop(count):
        done, enough, has_settled = Variable(0), Variable(0.0), Variable(False)
        for _ in repeat_while(lambda: (done < rounds) & ~has_settled):  # noqa: B023
            change, size = Variable(0.0), Variable(0.0)
            for row in loop(rank):
                improve(model, row, change, size)
            enough.set(select(done == 0, SETTLED**2 * change + 1e-26 * size, enough))
            has_settled.set(change <= enough)
            done += 1
        have_settled.set(have_settled & has_settled)
        for row in loop(rank):
            normalise(model, row)
    return have_settled


def _norm(vector: Array, length: Value) -> Value:
    total = Variable(0.0)
    for at in loop(length):
        total += vector[at] * vector[at]
    return sqrt(total)
