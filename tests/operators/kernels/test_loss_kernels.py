"""The kernels of generalised CP against NumPy, and their gradients against finite differences."""

import numpy as np
import pytest

from arraydb_operators.compiler import Array, kernel, loop
from arraydb_operators.kernels.losses.dense import chunk_sums
from arraydb_operators.kernels.losses.formulas import Formula, logarithm
from arraydb_operators.kernels.losses.listed import add_sums, padded_rows
from textbook import DEVIANCES, drawn_under, of_rows

DELTA = 0.7


def parameter_of(loss):
    return DELTA if loss == "huber" else 1e-100


def deviance(loss, x, weights, factors):
    return np.nansum(weights * DEVIANCES[loss](x, of_rows(factors), DELTA))


def problem(loss, shape, rank, seed=0):
    random = np.random.default_rng(seed)
    factors = [0.2 + random.random((rank, side)) for side in shape]
    x = drawn_under(loss, of_rows(factors), random)
    x[random.random(shape) < 0.1] = np.nan
    return x, 0.5 + random.random(shape), factors


def assert_is_gradient(found, loss, x, weights, factors):
    random, step = np.random.default_rng(1), 1e-6
    for mode, gradient in enumerate(found):
        direction = random.standard_normal(gradient.shape)
        moved = ([*factors[:mode], factors[mode] + sign * step * direction, *factors[mode + 1 :]] for sign in (1, -1))
        ahead, behind = (deviance(loss, x, weights, each) for each in moved)
        assert np.vdot(gradient, direction) == pytest.approx((ahead - behind) / (2 * step), rel=1e-5, abs=1e-5)


def test_the_logarithm_is_accurate_over_the_whole_range():
    @kernel
    def logarithms(numbers: Array, out: Array) -> None:
        for at in loop(0, numbers.shape[0], 4):
            out.at(at).store(logarithm(numbers.at(at).load(4)))

    numbers = np.concatenate([np.logspace(-300, 300, 2000), 1 + np.linspace(-0.4, 0.5, 1996), [1, 2, 0.5, 1 + 1e-12]])
    logarithms(numbers, out := np.empty(4000))
    np.testing.assert_allclose(out, np.log(numbers), rtol=3e-15)


@pytest.mark.parametrize("loss", DEVIANCES)
def test_a_dense_chunk_of_any_shape(loss):
    for shape, rank in [
        ((13,), 2),
        ((9, 1), 1),
        ((3, 517), 3),
        ((17, 9, 31), 5),
        ((4, 5, 3, 7, 2), 2),
        ((300, 2, 3), 9),
    ]:
        x, weights, factors = problem(loss, shape, rank)
        value, gradients = chunk_sums(x, weights, factors, factors, Formula(loss), parameter_of(loss))
        assert value == pytest.approx(deviance(loss, x, weights, factors), rel=1e-12)
        assert_is_gradient(gradients, loss, x, weights, factors)


@pytest.mark.parametrize("form", ["Fortran", "strided", "int16", "weights of rows"])
def test_a_dense_chunk_in_any_layout(form):
    x, _, factors = problem("poisson", (11, 6, 21), 3)
    x, weights = np.nan_to_num(x), np.broadcast_to(np.arange(1.0, 12)[:, None, None], x.shape)
    given = {"Fortran": np.asfortranarray(x), "strided": np.repeat(x, 2, 1)[:, ::2], "int16": x.astype(np.int16)}
    used = weights if form == "weights of rows" else None
    value, gradients = chunk_sums(given.get(form, x), used, factors, factors, Formula("poisson"), 1e-100)
    assert value == pytest.approx(deviance("poisson", x, 1 if used is None else used, factors), rel=1e-12)
    assert_is_gradient(gradients, "poisson", x, 1 if used is None else used, factors)


def test_the_curvature_is_multiplied_by_matrices_of_another_width():
    x, weights, factors = problem("poisson", (10, 7, 19), 3)
    against = [np.random.default_rng(side).random((7, side)) for side in x.shape]
    _, found = chunk_sums(x, weights, factors, against, Formula("poisson", 2), 1e-100)
    curvature = np.nan_to_num(weights * x / of_rows(factors) ** 2)
    np.testing.assert_allclose(found[1], np.einsum("ijk,ri,rk->rj", curvature, against[0], against[2]))


@pytest.mark.parametrize("loss", DEVIANCES)
def test_listed_cells(loss):
    for shape, rank in [((7, 8, 9), 1), ((12, 5, 23), 4), ((6, 3, 11), 11)]:
        x, weights, factors = problem(loss, shape, rank)
        positions = tuple(at.astype(np.int32) for at in np.indices(shape).reshape(3, -1))
        rows = list(map(padded_rows, factors))
        guarded = [np.full((len(each) + 2, each.shape[1]), 7.0) for each in rows]
        outs, cells = [each[1:-1] for each in guarded], (x.ravel(), weights.ravel(), positions)
        value = add_sums(cells, rows, rows, outs, Formula(loss), parameter_of(loss), less_model=False)
        assert value == pytest.approx(deviance(loss, x, weights, factors), rel=1e-12)
        assert_is_gradient([out.T[:rank] - 7 for out in outs], loss, x, weights, factors)
        assert all((each[[0, -1]] == 7).all() for each in guarded)
