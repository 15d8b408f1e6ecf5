"""Tucker with holes, under constraints, from a model, or from several starts."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.linalg import subspace_angles
from scipy.optimize import nnls

import arraydb
import textbook
from textbook import g

RANKS = (3, 2, 4)


def planted(shape, noise=0.02, *, positive=False):
    random = np.random.default_rng(1)
    draw = (lambda size: random.random(size) ** 3) if positive else random.standard_normal
    x, factors = draw(RANKS), [draw(size) for size in zip(shape, RANKS, strict=True)]
    for mode, factor in enumerate(factors):
        x = textbook.ttm(x, factor, mode)
    return x + noise * x.std() * random.standard_normal(shape), factors


def holed(x, share, shape=None):
    return np.where(np.random.default_rng(2).random(shape or x.shape) < share, np.nan, x)


def error_on_observed(x, modelled):
    known = ~np.isnan(x)
    return np.linalg.norm((x - modelled)[known]) / np.linalg.norm(x[known].astype(float))


def assert_scored_truly(x, model):
    assert 1 - model.fit == pytest.approx(error_on_observed(x, textbook.full(model)), rel=1e-3, abs=1e-12)


def assert_orthonormal(factors):
    for factor in map(np.nan_to_num, factors):
        np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-10)


def assert_heaviest_first(core):
    for mode, side in enumerate(core.shape):
        assert (np.diff(np.linalg.norm(np.moveaxis(core, mode, 0).reshape(side, -1), axis=1)) <= 0).all()


def under(limit, x, *arguments, **options):
    with arraydb.connect(memory_limit=limit) as db:
        model = arraydb.tucker(db.create("x", x, chunks=[side // 2 + 1 for side in x.shape]), *arguments, **options)
        assert db.engine.pool.held == 0
    assert_scored_truly(x, model)
    assert_heaviest_first(model.core)
    return model


@pytest.mark.parametrize(
    ("shape", "share", "limit"),
    [
        ((30, 31, 32), 0.9, "1GB"),
        ((60, 55, 50), 0.001, "2MB"),
        ((60, 55, 50), 0.5, "2MB"),
        ((70, 70, 70), 0.985, "1GB"),
    ],
)
def test_planted_subspaces_come_back(shape, share, limit):
    x, factors = planted(shape)
    model = under(limit, holed(x, share), RANKS)
    assert max(subspace_angles(*pair)[0] for pair in zip(model.factors, factors, strict=True)) < 0.05
    assert model.converged and model.iterations < 80  # The count varies with the rounding of the processor.
    assert_orthonormal(model.factors)


@pytest.mark.parametrize("side", [21, 22, 23])
def test_a_few_cells_for_each_unknown_predict_the_rest(side):
    x = planted((side,) * 3, positive=True)[0]
    assert textbook.error(x, arraydb.tucker(holed(x, 0.88), RANKS)) < 0.04


@pytest.mark.parametrize("options", [{}, {"starts": 3}, {"init": "random"}, {"method": "hosvd"}])
def test_land_and_empty_slices_are_left_out(options):
    x = holed(planted((20, 19, 18))[0], 0.4, (20, 19, 1))
    x[:, :, 5] = np.nan
    model = under("1GB", x, RANKS, **options)
    assert model.fit > 0.979 and np.isnan(model.factors[2]).any(1).tolist() == [at == 5 for at in range(18)]
    assert_orthonormal(model.factors)


def test_the_fits_are_no_worse_than_tensorly_s():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from tensorly import tucker_to_tensor
        from tensorly.decomposition import non_negative_tucker_hals, tucker

        whole = np.abs(planted((12, 11, 10), 0.3, positive=True)[0])
        x = holed(whole, 0.3)
        masked = tucker_to_tensor(tucker(np.nan_to_num(x), RANKS, mask=x == x, random_state=0))
        positive = tucker_to_tensor(non_negative_tucker_hals(whole, RANKS, n_iter_max=15, random_state=0))
    assert arraydb.tucker(x, RANKS).fit > 1 - error_on_observed(x, masked) - 1e-5
    assert arraydb.tucker(whole, RANKS, nonnegative=True).fit > 1 - error_on_observed(whole, positive) - 1e-5


@pytest.mark.parametrize(
    ("noise", "error", "share", "limit"), [(0.02, 0.021, 0.8, "2MB"), (0, 1e-8, 0.3, "1GB"), (0.02, 0.4, 0.3, "1GB")]
)
def test_an_error_is_met_on_the_observed_cells_with_small_ranks(noise, error, share, limit):
    model = under(limit, holed(planted((30, 31, 32), noise)[0], share), error=error)
    assert 1 - model.fit <= error and np.less_equal(model.core.shape, RANKS).all()
    assert_orthonormal(model.factors)


@pytest.mark.parametrize("shape", [(9,), (6, 5), (1, 1, 6), (3, 4, 2, 3)])
def test_noise_of_any_order_meets_a_tiny_error(shape):
    assert under("1GB", holed(g(*shape), 0.2), error=1e-9).fit >= 1 - 1e-9


@pytest.mark.parametrize("options", [{}, {"nonnegative": True}, {"starts": 2}])
@pytest.mark.parametrize("value", [0.0, 1e-100, 7.0, 1e100, np.float32(1e20)])
def test_a_constant_with_holes_is_fitted_at_a_surplus_rank(value, options):
    model = arraydb.tucker(x := holed(np.full((4, 5, 6), value), 0.2), 2, **options)
    np.testing.assert_allclose(textbook.full(model)[x == x], value, rtol=1e-2)
    assert model.fit > 0.999


def test_ratings_are_fitted_without_touching_the_volume(db):
    random, side = np.random.default_rng(0), 1500
    factors, cells = random.random((3, side)) + 0.5, np.unique(random.integers(side, size=(30_000, 3)), axis=0)
    rows = pd.DataFrame(cells, columns=list("ijk")).assign(v=np.prod(np.take_along_axis(factors, cells.T, 1), 0))
    array = db.create("x", rows, dims=list("ijk"), default=None)
    model = arraydb.tucker(array, 1)
    assert model.observed == len(rows) and model.fit > 0.9999
    assert arraydb.tucker(array, 1, nonnegative=True).fit > 0.999


@pytest.mark.parametrize("options", [{"rank": 1}, {"rank": 1, "nonnegative": True}, {"error": 1e-4}])
def test_nulls_among_sparse_zeros_are_holes(db, options):
    rows = pd.DataFrame(np.argwhere(np.ones((5, 5, 5))) * 100, columns=list("ijk")).assign(v=[np.nan] + [2.0] * 124)
    model = arraydb.tucker(db.create("x", rows, dims=list("ijk"), default=0), **options)
    assert model.fit > 1 - 1e-4 and model.core.shape == (1, 1, 1)
    assert model.core.item() * np.prod([factor[0] for factor in model.factors]) == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize(
    ("shape", "share", "limit"), [((12, 11, 10), 0, "1GB"), ((55, 50, 50), 0, "2MB"), ((20, 21, 22), 0.7, "2MB")]
)
def test_a_nonnegative_core_is_the_best_for_its_factors(shape, share, limit):
    x = holed(planted(shape, 0.2, positive=True)[0], share)
    model = under(limit, x, RANKS, nonnegative=True)
    assert min(each.min() for each in (model.core, *model.factors)) >= 0
    np.testing.assert_allclose(np.concatenate([np.linalg.norm(factor, axis=0) for factor in model.factors]), 1)
    residual = nnls(np.einsum("ia,jb,kc->ijkabc", *model.factors)[x == x].reshape(-1, model.core.size), x[x == x])[1]
    assert model.fit == pytest.approx(1 - residual / np.linalg.norm(x[x == x]), abs=1e-4)
    assert model.fit > 1 - error_on_observed(x, planted(shape, 0, positive=True)[0])


def test_only_the_named_modes_are_nonnegative():
    model = under("1GB", -planted((12, 11, 10), positive=True)[0], RANKS, nonnegative=["d0", 2])
    assert model.fit > 0.98 and [factor.min() >= 0 for factor in model.factors] == [True, False, True]
    assert_orthonormal(model.factors[1:2])


def test_a_negative_array_has_a_nonnegative_model_of_zero():
    model = arraydb.tucker(-g(4, 5, 6), 2, nonnegative=True)
    assert model.fit == 0 and not model.core.any() and np.isfinite(model.factors[0]).all()


@pytest.mark.parametrize(
    ("count", "share", "nonnegative"), [(5, 0, False), (5, 0.3, False), (1, 0, False), (5, 0.3, True)]
)
def test_new_samples_are_projected_onto_a_model(db, count, share, nonnegative):
    x = xr.DataArray(planted((16, 11, 10), positive=True)[0], {"sample": range(100, 116)}, ["sample", "nm", "t"])
    model, new = arraydb.tucker(x[:11], RANKS, nonnegative=nonnegative), x[-count:].where(g(count, 11, 10) >= share)
    projected = arraydb.tucker(new, RANKS, init=model, fixed=["nm", "t"], nonnegative=nonnegative)
    for mode in 1, 2:
        np.testing.assert_allclose(projected.factors[mode], model.factors[mode], atol=1e-12)
    assert_scored_truly(new.values, projected)
    assert projected.fit > 0.975 and projected.core.shape == (min(3, count), 2, 4)
    assert not nonnegative or min(projected.core.min(), projected.factors[0].min()) >= 0


@pytest.mark.parametrize("share", [0, 0.5])
def test_with_every_mode_fixed_the_core_is_that_of_least_squares(share):
    x, factors = planted((12, 11, 10), 0.5)
    model = arraydb.tucker(x := holed(x, share), RANKS, init=factors, fixed=True, tol=1e-12)
    assert all(map(np.array_equal, model.factors, factors))
    core = np.linalg.lstsq(np.einsum("ia,jb,kc->ijkabc", *factors)[x == x].reshape(-1, model.core.size), x[x == x])[0]
    np.testing.assert_allclose(model.core.ravel(), core, atol=1e-4)


@pytest.mark.parametrize(("share", "nonnegative"), [(0, False), (0.3, False), (0, True)])
def test_a_model_is_a_start_after_its_array_has_grown(db, share, nonnegative):
    x = holed(planted((20, 19, 30), positive=nonnegative)[0], share)
    before = arraydb.tucker(array := db.create("x", x[:, :, :25]), RANKS, nonnegative=nonnegative)
    array.append(x[:, :, 25:], along=2)
    after = arraydb.tucker(array, RANKS, init=before, nonnegative=nonnegative)
    assert after.fit == pytest.approx(arraydb.tucker(x, RANKS, nonnegative=nonnegative).fit, abs=1e-4)


def test_starts_share_their_passes_and_tell_how_many_agreed():
    x = planted((70, 70, 70))[0]
    plain, two, ten = (under("2MB", x, RANKS, starts=count) for count in (None, 2, 10))
    assert ten.stats["bytes_read"] <= 1.3 * two.stats["bytes_read"] and ten.fit == pytest.approx(plain.fit, abs=1e-6)
    noise = arraydb.tucker(g(8, 8, 8) - 0.5, 2, starts=10)
    assert ten.starts == ten.agreed == noise.starts == 10 and noise.agreed < 10


@pytest.mark.parametrize("option", [{"nonnegative": True}, {"starts": 2}])
@pytest.mark.parametrize("way", [{"error": 0.1}, {"rank": 2, "method": "hosvd"}])
def test_what_needs_a_rank_and_sweeps_is_refused_by_name(option, way):
    with pytest.raises(arraydb.QueryError, match=f"{next(iter(option))} needs rank"):
        arraydb.tucker(g(4, 5), **option, **way)


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ("rank => 2", ["by HOOI", "if cells are NULL: L-BFGS"]),
        ("error => 0.1", ["by HOSVD", "ranks that grow"]),
        ("rank => 2, nonnegative => true, starts => 3", ["HALS", "nonnegative core", "starts: 3, on a compression"]),
    ],
)
def test_explain_says_what_will_run(db, options, phrases):
    db["x"] = g(6, 7, 8)
    plan = str(db.sql(f"EXPLAIN CREATE MODEL m AS TUCKER(x, {options})").fetchall())
    assert all(phrase in plan for phrase in phrases), plan
