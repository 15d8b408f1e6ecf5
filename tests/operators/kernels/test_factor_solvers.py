"""The solvers that take a whole factor, against brute force and their optimality conditions."""

from itertools import product

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import minimize, nnls

from arraydb_operators.kernels.least_squares import ComponentSolver, Disjoint, Equations, Marks, Procrustes, Strengths

KINDS = ["whole", "holes", "weights"]


def problem(kind, rank, length, seed=0):
    """The equations of one model, and each slice's matrix."""
    random = np.random.default_rng(seed)
    design = random.standard_normal((rank, 30)) + 0.3
    design /= np.linalg.norm(design, axis=1, keepdims=True)
    drawn = random.random((length, 30))
    weights = {"whole": np.ones(drawn.shape), "holes": 1.0 * (drawn < 0.7), "weights": 3 * drawn * drawn[:, :1]}[kind]
    data = (np.sin(np.arange(length) / 2 + np.arange(rank)[:, None]) + 0.3).T @ design
    right = design @ (weights * (data + 0.1 * random.standard_normal(data.shape))).T
    matrices, shared = np.einsum("rj,sj,ij->rsi", design, design, weights), design @ design.T
    sums = (shared[:, :, None] - matrices if kind == "holes" else matrices)[np.triu_indices(rank)]
    marks = None if kind == "whole" else Marks(sums[None].copy(), kind == "holes", (weights > 0).sum(1) * 1.0)
    return Equations(0, np.array([[np.eye(rank)], [shared]]), right[None].copy(), marks), matrices


def solved(solver, equations, ridge=0.0, smooth=0.0, threshold=0.0, calls=25):
    _, rank, _ = equations.right.shape
    strengths = Strengths(*(np.full((1, rank), each) for each in (ridge, smooth, threshold)))
    unit, weights = np.ones(equations.right.shape), np.ones((1, rank))
    for _ in range(calls):
        unit, weights = solver.solve(equations, unit, weights, strengths, 20)
    assert np.allclose(np.linalg.norm(unit, axis=2), 1)
    return unit[0] * weights[0, :, None]


def cost(factor, equations, matrices, ridge=0.0, smooth=0.0, threshold=0.0):
    error = np.einsum("ri,rsi,si", factor, matrices, factor) - 2 * np.vdot(factor, equations.right[0])
    return (
        error + ridge * (factor**2).sum() + smooth * (np.diff(factor, 2) ** 2).sum() + 2 * threshold * abs(factor).sum()
    )


def best_unimodal(hessian, pull, nonnegative):
    """For each peak, such vectors are the non-negative combinations of the runs of ones that cover it."""
    at, root = np.arange(len(pull)), np.linalg.cholesky(hessian).T
    found = []
    for peak in at:
        runs = [1.0 * (at >= first) * (at <= last) for first in at[: peak + 1] for last in at[peak:]]
        rays = np.array(runs + [-np.ones(len(at))] * (not nonnegative)).T
        found.append(rays @ nnls(root @ rays, np.linalg.solve(root.T, pull), maxiter=10_000)[0])
    return min(found, key=lambda x: x @ hessian @ x - 2 * pull @ x)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_the_nearest_unimodal_vector_is_that_of_brute_force(nonnegative):
    random = np.random.default_rng(0)
    for length in (1, 2, 3, 6, 11):
        rows = random.standard_normal((8, length))
        expected = [best_unimodal(np.eye(length), row, nonnegative) for row in rows]
        assert np.allclose(ComponentSolver(nonnegative, True).project(rows), expected)


@pytest.mark.parametrize(("nonnegative", "smooth"), list(product([False, True], [0.0, 0.3, 300.0])))
@pytest.mark.parametrize("kind", KINDS)
def test_one_unimodal_component_is_the_best(kind, nonnegative, smooth):
    equations, matrices = problem(kind, 1, 12)
    bends, threshold = np.diff(np.eye(12), 2, axis=0), 0.05 * nonnegative
    hessian = np.diag(matrices[0, 0] + 0.1) + smooth * bends.T @ bends
    found = solved(ComponentSolver(nonnegative, True, smooth > 0), equations, 0.1, smooth, threshold)
    assert np.allclose(found, best_unimodal(hessian, equations.right[0, 0] - threshold, nonnegative), atol=1e-6)


@pytest.mark.parametrize(
    ("nonnegative", "smooth", "threshold"), list(product([False, True], [0.0, 0.5, 1e3], [0.0, 0.1]))
)
@pytest.mark.parametrize("kind", KINDS)
def test_penalised_factors_meet_the_optimality_conditions(kind, nonnegative, smooth, threshold):
    equations, matrices = problem(kind, 3, 37)
    solver = ComponentSolver(nonnegative, False, smooth > 0, threshold > 0)
    found, bends = solved(solver, equations, 0.01, smooth, threshold), np.diff(np.eye(37), 2, axis=0)
    downhill = equations.right[0] - np.einsum("rsi,si->ri", matrices, found) - 0.01 * found
    downhill -= smooth * found @ bends.T @ bends
    assert np.allclose(downhill[found != 0], threshold * np.sign(found[found != 0]), atol=1e-6)
    assert ((downhill if nonnegative else abs(downhill))[found == 0] <= threshold + 1e-6).all()
    assert found.min() >= 0 or not nonnegative


def test_orthogonal_components_solve_the_procrustes_problem():
    equations, _ = problem("whole", 4, 4)
    found = solved(Procrustes(), equations, calls=300)
    weights = np.linalg.norm(found, axis=1)
    assert np.allclose(
        found, weights[:, None] * orthogonal_procrustes(np.diag(weights), equations.right[0])[0], atol=1e-6
    )


@pytest.mark.parametrize("smooth", [0.0, 5.0])
@pytest.mark.parametrize("kind", KINDS)
def test_a_general_optimiser_cannot_improve_orthogonal_components(kind, smooth):
    equations, matrices = problem(kind, 2, 9)
    found = solved(Procrustes(), equations, 0.1, smooth, calls=60)
    assert abs(found[0] @ found[1]) < 1e-14

    def objective(flat):
        return cost(flat.reshape(2, 9), equations, matrices, 0.1, smooth)

    other = minimize(objective, found.ravel(), constraints={"type": "eq", "fun": lambda x: x[:9] @ x[9:]}, tol=1e-13)
    assert objective(found) <= other.fun + 1e-8


@pytest.mark.parametrize("kind", KINDS)
def test_disjoint_components_are_the_best_of_every_assignment(kind):
    equations, matrices = problem(kind, 2, 8)
    entries = np.maximum(equations.right[0] - 0.05, 0) / (np.einsum("rri->ri", matrices) + 0.1)
    every = (entries * (np.array(owners) == [[0], [1]]) for owners in product(range(2), repeat=8))
    expected = min(every, key=lambda factor: cost(factor, equations, matrices, 0.1, 0, 0.05))
    assert np.allclose(solved(Disjoint(), equations, 0.1, 0.0, 0.05, calls=1), expected)
