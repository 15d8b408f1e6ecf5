"""The compiled update of a mode, against NumPy, on lengths and ranks that do not fill a vector."""

import numpy as np
import pytest

from arraydb_operators.kernels import least_squares
from arraydb_operators.kernels.least_squares import CHOLESKY, HALS, Equations, Leap, Marks, Updater, solutions, update

GUARD = -7.0
SIZES = [(1, 1), (2, 7), (3, 33), (5, 70), (13, 515)]
MARKS = [None, "holes", "observed"]


def problem(rank, length, marks, count=2, cells=40, seed=0):
    """Equations for mode 1 of a matrix, and for each model and column its rows of the design and its observed data."""
    random = np.random.default_rng(seed)
    design, x = random.random((count, rank, cells)) - 0.3, random.standard_normal((cells, length)) + 1
    known = random.random(x.shape) < (0.8 if marks else 2)
    known[:, 1:2] &= marks is None
    grams = np.stack([design @ design.mT, np.full((count, rank, rank), np.nan)])
    first, second = np.triu_indices(rank)
    sums = design[:, first] * design[:, second] @ (~known if marks == "holes" else known)
    equations = Equations(1, grams, design @ (x * known), marks and Marks(sums, marks == "holes", known.sum(0)))
    matrices = np.einsum("sri,sti,ij->sjrt", design, design, known)
    matrices[:, known.sum(0) == 0] = np.eye(rank)
    return equations, matrices


def hals(matrices, right, guess, rounds):
    solution = np.maximum(guess, 0)
    for _ in range(rounds):
        for r in range(solution.shape[1]):
            excess = np.einsum("sjt,stj->sj", matrices[:, :, r], solution) - right[:, r]
            solution[:, r] = np.maximum(solution[:, r] - excess / matrices[:, :, r, r], 0)
    return solution


@pytest.fixture
def guarded(monkeypatch):
    """Every factor that an update makes lies inside a larger array, whose other cells must stay as they are."""
    made = []

    def empty(shape, dtype):
        made.append(np.full([side + 2 for side in shape[:2]] + [shape[2] + 80], GUARD))
        return made[-1][1:-1, 1:-1, 40:-40]

    monkeypatch.setattr(update.scratch, "empty", empty)
    yield
    assert made
    for each in made:
        each[1:-1, 1:-1, 40:-40] = GUARD
        assert (each == GUARD).all()


@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize("solver", [CHOLESKY, HALS], ids=repr)
@pytest.mark.parametrize("marks", MARKS)
@pytest.mark.parametrize(("rank", "length"), SIZES)
def test_an_update_equals_numpys(guarded, monkeypatch, rank, length, marks, solver, in_parts):
    if in_parts:
        monkeypatch.setattr(solutions, "_PRODUCTS_PER_CALL", 1)
    (equations, matrices), random = problem(rank, length, marks), np.random.default_rng(1)
    factor, previous = random.standard_normal((2, 2, rank, length))
    weights, steps = random.random((2, rank)), np.array([0.0, 0.7])
    updater = Updater(weights, marks is not None, 3, [solver, solver])
    updater.strengths = updater.strengths._replace(ridge=random.random((2, rank)))
    unit, ahead = updater(equations, factor, Leap(previous, steps), True)

    penalised = matrices + updater.strengths.ridge[:, None, None] * np.eye(rank)
    if solver is HALS:
        solution = hals(penalised, equations.right, factor * weights[..., None], 3)
    else:
        solution = np.linalg.solve(penalised, equations.right.mT[..., None])[..., 0].mT
    np.testing.assert_allclose(unit * updater.weights[..., None], solution, atol=1e-10)
    np.testing.assert_allclose(updater.weights, np.linalg.norm(solution, axis=2), atol=1e-10)
    expected = unit + steps[:, None, None] * (unit - previous)
    np.testing.assert_allclose(ahead, np.maximum(expected, 0) if solver is HALS else expected, atol=1e-12)
    np.testing.assert_allclose(equations.grams[1], ahead @ ahead.mT, atol=1e-10)
    terms = np.einsum("srj,sjrt,stj->sjrt", solution, matrices, solution)
    sums = [terms.sum((1, 2, 3)), (solution * equations.right).sum((1, 2)), np.abs(terms).sum((1, 2, 3))]
    np.testing.assert_allclose(updater.terms.T, sums, atol=1e-8)


@pytest.mark.parametrize("marks", [None, "observed"])
@pytest.mark.parametrize("seed", range(5))
def test_singular_equations_get_the_least_norm_solution(guarded, marks, seed):
    equations, matrices = problem(7, 37, marks, cells=8 if marks else 5, seed=seed)
    updater = Updater(np.ones((2, 7)), marks is not None, 3, [CHOLESKY] * 2)
    unit, _ = updater(equations, np.ones((2, 7, 37)), None, False)
    assert (np.linalg.matrix_rank(matrices) < 7).any()
    expected = (np.linalg.pinv(matrices, 1e-14) @ equations.right.mT[..., None])[..., 0].mT
    np.testing.assert_allclose(unit * updater.weights[..., None], expected, rtol=1e-4, atol=1e-6)


def test_a_non_negative_component_that_falls_to_zero_keeps_its_direction():
    equations = Equations(0, np.ones((1, 1, 1, 1)), -np.ones((1, 1, 2)))
    updater = Updater(np.ones((1, 1)), False, 3, [HALS])
    unit, _ = updater(equations, np.array([[[0.6, -0.8]]]), None, False)
    assert (updater.weights.tolist(), unit.tolist()) == ([[0.0]], [[[0.6, 0.8]]])


@pytest.mark.parametrize("marks", MARKS)
@pytest.mark.parametrize(("rank", "length"), SIZES)
def test_the_residual_equals_numpys(rank, length, marks):
    (equations, matrices), random = problem(rank, length, marks), np.random.default_rng(1)
    factor, weights = random.standard_normal((2, rank, length)), random.random((2, rank))
    work = least_squares.work_space(rank, marks is not None)
    least_squares.fill_residual(equations, factor, weights, 2.0, residual := factor * 0, np.empty((2, 3)), work)
    expected = equations.right - np.einsum("sjrt,stj,st->srj", matrices, factor, weights)
    np.testing.assert_allclose(residual, 2 * expected, atol=1e-10)


def test_shapes_that_disagree_are_refused():
    equations, _ = problem(3, 9, None)
    with pytest.raises(ValueError, match="wrong shape"):
        Updater(np.ones((2, 3)), False, 3, [CHOLESKY] * 2)(equations, np.ones((2, 3, 8)), None, False)
