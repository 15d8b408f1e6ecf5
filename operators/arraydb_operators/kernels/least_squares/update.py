"""The update of one mode in ALS as one compiled call, for several models at once.

It forms the matrix of the normal equations, solves them, estimates the error, normalises the factor, extrapolates it
and computes its Gram matrix. On a small array, a NumPy call for each of these would cost more than its arithmetic.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import Array, Value, Variable, fma, kernel, loop, minimum, reduce_lanes, require, sqrt, when
from ...runtime import scratch
from .blocks import Block, ErrorTerms, columns_of, work_space, zeros
from .equations import Equations
from .factor_solver import FactorSolver, Strengths
from .grams import STRIP, add_gram, clear, fill_grams
from .solutions import columns_per_call, error_terms, solve_into
from .solvers import Solver


class Leap(NamedTuple):
    """Extrapolation: each model goes past its solution, by its step times the change since the previous solution."""

    previous: Values
    steps: Values


class Updater:
    """Updates the factors of S models of rank R. It holds the weights, which pass from one mode to the next."""

    def __init__(self, weights: Values, has_marks: bool, rounds: int, solvers: Sequence[Solver | FactorSolver]) -> None:
        count, rank = weights.shape
        self.weights, self.strengths = weights, Strengths(*[np.zeros((count, rank))] * 3)
        """The strengths are those of the next update. Only a `FactorSolver` can apply more than the ridge."""
        self.terms = np.empty((count, 3))
        """The three sums of `ErrorTerms` for each model, from the last update that was asked to measure them."""
        self._work, self._rounds, self._solvers = work_space(rank, has_marks), rounds, solvers
        self._longest = min(columns_per_call(each, count, rank, has_marks, rounds) for each in set(solvers))
        self._no_steps = np.zeros(count)

    def __call__(
        self, equations: Equations, factor: Values, leap: Leap | None, measures: bool
    ) -> tuple[Values, Values]:
        """Return the new factor with unit components, and the extrapolated one, whose Gram matrix is stored."""
        solver, shape = self._solvers[equations.mode], factor.shape
        if isinstance(solver, FactorSolver):
            return self._update_whole(solver, equations, factor, leap, measures)
        unit, weights = scratch.empty(shape, float), np.empty(shape[:2])
        ahead = scratch.empty(shape, float) if leap else unit
        given = factor, self.weights, self.strengths.ridge, self._rounds, leap or (factor, self._no_steps)
        found, flags = (unit, weights, ahead, self.terms), (leap is not None, measures)
        if shape[2] > self._longest or not _update(equations, given, found, self._work, flags, True, solver=solver):
            # A very long factor is solved in parts, and a singular matrix needs its eigenvectors.
            np.multiply(factor, self.weights[:, :, None], out=unit)
            solve_into(unit, solver, equations, self.strengths.ridge, self._rounds, self._work)
            _update(equations, given, found, self._work, flags, False, solver=solver)
        self.weights = weights
        return unit, ahead

    def _update_whole(
        self, solver: FactorSolver, equations: Equations, factor: Values, leap: Leap | None, measures: bool
    ) -> tuple[Values, Values]:
        unit, self.weights = solver.solve(equations, factor, self.weights, self.strengths, self._rounds)
        if measures:
            self.terms = error_terms(equations, unit, self.weights)
        ahead = solver.extrapolated(unit, *leap, equations.marks and equations.marks.seen) if leap else unit
        fill_grams(equations.grams[equations.mode], ahead)
        return unit, ahead


@kernel
def _update(
    equations: tuple[Any, ...],
    given: tuple[Any, ...],
    found: tuple[Array, ...],
    work: Array,
    flags: tuple[Value, Value],
    solves: Value,
    *,
    solver: Solver,
) -> Value:
    """Unless it `solves`, the solution is already in `unit`. Returns false if a matrix was nearly singular."""
    factor, old_weights, ridge, rounds, (previous, steps) = given
    (unit, weights, ahead, terms), (leaps, measures) = found, flags
    block, is_sound = Block(equations, work), Variable(True)
    block.require_factors(factor, previous, unit, ahead)
    block.require_weights(old_weights, ridge, weights)
    require(steps.has_shape(block.count), "there must be one step for each model")
    require((block.mode >= 0) & (block.mode < block.grams.shape[0]), "there is no such mode")

    def solve(model: Value) -> None:
        def prepare() -> None:
            with when(solves & is_sound):
                is_sound.set(reduce_lanes(solver.prepare(block, ridge.part(model)), "all"))

        error = ErrorTerms(block)
        for row in loop(block.rank):
            block.squares[row] = zeros(block.lanes)
        for _ in block.each(model, prepare):
            with when(solves & is_sound):
                if solver.is_iterative:
                    for row in loop(block.rank):
                        block.solution[row] = block.load(factor, row) * old_weights[model, row]
                solver.solve(block, ridge.part(model), rounds)
            with when(~solves):
                for row in loop(block.rank):
                    block.solution[row] = block.load(unit, row)
            for row in loop(block.rank):
                block.store(unit, row, solved := block.solution[row])
                for each in (block.right, unit, factor)[: 2 + solver.is_iterative]:
                    block.prefetch(each, row)
                block.squares[row] = fma(solved, solved, block.squares[row])
            with when(measures):
                error.add()
        with when(measures):
            error.store(terms, model)
        for row in loop(block.rank):
            weights[model, row] = sqrt(reduce_lanes(block.squares[row]))

    def normalise_and_leap(model: Value, row: Value, first: Value, stop: Value) -> None:
        weight, lanes = weights[model, row], block.vector_lanes
        scale = 1 / weight
        for column, mask in columns_of(stop, lanes, first):
            solved = Variable(unit.at(model, row, column).load(lanes, mask) * scale)
            with when(weight == 0):
                solved.set(solver.revived(factor.at(model, row, column).load(lanes, mask)))
            unit.at(model, row, column).store(solved.get(), mask)
            with when(leaps):
                change = solved - previous.at(model, row, column).load(lanes, mask)
                ahead.at(model, row, column).store(solver.project(fma(steps[model], change, solved)), mask)

    for model in loop(block.count):
        solve(model)
        with when(is_sound):
            clear(gram := block.grams.part(block.mode, model))
            for first in loop(0, block.length, STRIP):
                stop = minimum(first + STRIP, block.length)
                for row in loop(block.rank):
                    normalise_and_leap(model, row, first, stop)
                add_gram(gram, ahead.part(model), first, stop)
    return is_sound
