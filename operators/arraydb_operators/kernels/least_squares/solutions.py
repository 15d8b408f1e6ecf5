"""Solving normal equations of any size and condition, and measuring how well a factor meets them."""

from typing import Any

import numpy as np

from arraydb_storage.cancel import check_cancelled
from arraydb_storage.schema.values import Values

from ...compiler import Array, Value, Variable, constant, kernel, loop, reduce_lanes, require
from .blocks import Block, ErrorTerms, dot, work_space
from .equations import Equations
from .factor_solver import FactorSolver
from .solvers import CHOLESKY, HALS, Solver

_PRODUCTS_PER_CALL = 1 << 30
"""This many take about a tenth of a second, after which a statement can be cancelled."""


def solve(system: Values, right: Values) -> Values:
    """The least-norm solution for an R x R matrix and R x I right sides. The matrix is singular at too high a rank."""
    return _solve_one(CHOLESKY, system, right, np.empty(right.shape), 1)


def solve_nonnegative(system: Values, right: Values, guess: Values, rounds: int) -> Values:
    """The same without negative entries, after at most so many rounds of HALS."""
    return _solve_one(HALS, system, right, np.array(guess, float, order="C"), rounds)


def _solve_one(solver: Solver, system: Values, right: Values, solution: Values, rounds: int) -> Values:
    equations = Equations(-1, np.ascontiguousarray(system, float)[None, None], np.ascontiguousarray(right, float)[None])
    solve_into(solution[None], solver, equations, np.zeros((1, len(system))), rounds, work_space(len(system), False))
    return solution


def columns_per_call(solver: Solver | FactorSolver, count: int, rank: int, has_marks: bool, rounds: int) -> int:
    products = count * rank**2 * ((rounds if solver.is_iterative else 1) + rank // 2 * has_marks)
    return max(64, _PRODUCTS_PER_CALL // max(1, products) // 64 * 64)


def solve_into(
    solution: Values, solver: Solver, equations: Equations, ridge: Values, rounds: int, work: Values
) -> None:
    """`solution` holds an iterative solver's guess. `ridge`, which is S x R, is added to the matrices' diagonals."""
    count, rank, length = solution.shape
    step = columns_per_call(solver, count, rank, equations.marks is not None, rounds)
    for first in range(0, length, step):
        check_cancelled()
        part, out = equations.within(slice(first, first + step)), solution[..., first : first + step]
        is_sound = np.empty((count, 1, out.shape[2]), bool)
        if not _solve_sound(part, ridge, rounds, out, is_sound, work, solver=solver):
            for model in np.flatnonzero(~is_sound.all((1, 2))).tolist():
                columns = np.flatnonzero(~is_sound[model, 0])
                matrices, right = part.matrices(model, columns) + np.diag(ridge[model]), part.right[model][:, columns]
                found = (
                    _least_norm(matrices, right.T[..., None])[..., 0].T if part.marks else _least_norm(matrices, right)
                )
                out[model][:, columns] = found


def _least_norm(system: Values, right: Values) -> Values:
    energies, vectors = np.linalg.eigh(system)
    energies = np.where(energies > 1e-14 * np.abs(energies[..., -1:]), energies, np.inf)
    solution: Values = vectors @ (vectors.mT @ right / energies[..., None])
    return solution


@kernel
def _solve_sound(
    equations: tuple[Any, ...],
    ridge: Array,
    rounds: Value,
    solution: Array,
    is_sound: Array,
    work: Array,
    *,
    solver: Solver,
) -> Value:
    """Solve the columns whose matrices are far from singular, and return whether all are."""
    block = Block(equations, work)
    block.require_factors(solution)
    block.require_weights(ridge)
    require(is_sound.has_shape(block.count, 1, block.length), "the flags have the wrong shape")
    all_sound, sound = Variable(True), Variable(constant(True).broadcast(block.lanes))
    for model in loop(block.count):
        own_ridge = ridge.part(model)
        for _ in block.each(model, lambda own=own_ridge: sound.set(solver.prepare(block, own))):  # type: ignore[misc]
            if solver.is_iterative:
                for component in loop(block.rank):
                    block.solution[component] = block.load(solution, component)
            solver.solve(block, own_ridge, rounds)
            for component in loop(block.rank):
                block.store(solution, component, block.solution[component])
            block.store(is_sound, constant(0), sound.get())
            all_sound.set(all_sound & reduce_lanes(sound.get(), "all"))
    return all_sound


def error_terms(equations: Equations, factor: Values, weights: Values) -> Values:
    """S x 3: the sums of `ErrorTerms` for the factor times its weights, over the slices that have observed cells."""
    factor = factor * (equations.marks.seen > 0) if equations.marks else factor
    terms, work = np.empty((len(factor), 3)), work_space(factor.shape[1], equations.marks is not None)
    fill_residual(equations, factor, weights, 1.0, np.empty(factor.shape), terms, work)
    return terms


@kernel
def fill_residual(
    equations: tuple[Any, ...], factor: Array, weights: Array, scale: Value, residual: Array, terms: Array, work: Array
) -> None:
    """For x, the factor times its weights: `scale` times b - A x, and for each model the sums of `ErrorTerms`."""
    block = Block(equations, work)
    block.require_factors(factor, residual)
    block.require_weights(weights)
    for model in loop(block.count):
        error = ErrorTerms(block)
        for _ in block.each(model):
            for row in loop(block.rank):
                block.solution[row] = block.load(factor, row) * weights[model, row]
            for row in loop(block.rank):
                excess = dot(
                    0, block.rank, block.matrix.row(row), block.solution.__getitem__, -block.load(block.right, row)
                )
                block.store(residual, row, -scale * excess)
            error.add()
        error.store(terms, model)
