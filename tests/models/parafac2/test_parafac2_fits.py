"""The numbers of PARAFAC2, against TensorLy, the textbook's method and planted components."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tensorly.decomposition import parafac2 as tensorly_parafac2

import arraydb
from planted_parafac2 import assert_coupled, chromatograms, congruence, fit_of, textbook_fit, values_of

X, CLEAN, AMOUNTS, SPECTRA = chromatograms()
HOLED = np.where(np.random.default_rng(1).random(X.shape) < 0.15, np.nan, X)


@pytest.mark.parametrize(
    "x", [X, HOLED, chromatograms(ragged=False)[0], X[:, :, :4]], ids=["ragged", "holes", "whole", "narrow"]
)
def test_the_textbook_method_cannot_improve_the_fit(x):
    model = arraydb.parafac2(x, 3)
    assert model.converged and model.fit == pytest.approx(fit_of(x, values_of(model)), abs=1e-9)
    assert textbook_fit(x, model) - model.fit < 1e-5
    assert_array_equal(np.isnan(model.factors[1][..., 0]), np.isnan(x).all(2))
    assert_coupled(model)


def test_tensorly_finds_no_better_model():
    slices = [each[~np.isnan(each[:, 0])] for each in X]
    _, errors = tensorly_parafac2(slices, 3, 150, "svd", nn_modes=[0], return_errors=True)
    assert -1e-7 < arraydb.parafac2(X, 3, nonnegative=[0]).fit - (1 - errors[-1]) < 1e-3


@pytest.mark.parametrize("nonnegative", [[0], [2], [0, 2], [1], [1, 2], True])
@pytest.mark.parametrize("x", [X, HOLED], ids=["ragged", "holes"])
def test_constraints_hold_exactly_and_the_components_are_found(x, nonnegative):
    model = arraydb.parafac2(x, 3, nonnegative=nonnegative)
    assert all(np.nanmin(model.factors[mode]) >= 0 for mode in (range(3) if nonnegative is True else nonnegative))
    assert_coupled(model)
    assert model.fit == pytest.approx(fit_of(x, values_of(model)), abs=1e-9) and model.fit > fit_of(x, CLEAN)
    assert congruence(model.factors[2], SPECTRA) > 0.99 and congruence(np.abs(model.factors[0]), AMOUNTS) > 0.99
    assert model.converged and not model.notices


def test_the_model_is_in_canonical_form():
    model = arraydb.parafac2(X, 3)
    amounts, profiles, spectra = model.factors
    assert_allclose([np.linalg.norm(each, axis=0) for each in (amounts, profiles[0], spectra)], 1)
    assert (np.diff(model.weights) < 0).all() and (spectra.sum(0) > 0).all() and (amounts.sum(1) > 0).all()


def test_exact_data_with_amounts_of_both_signs_is_fitted_exactly():
    random = np.random.default_rng(2)
    amounts = random.uniform(0.3, 1, (20, 3)) * random.choice([-1, 1], (20, 3))
    profiles = np.linalg.qr(random.standard_normal((20, 12, 3))).Q @ np.linalg.cholesky(0.7 * np.eye(3) + 0.3).T
    assert arraydb.parafac2(profiles * amounts[:, None] @ random.standard_normal((3, 9)), 3).fit > 1 - 1e-5


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_any_order_of_modes_and_any_chunks_give_the_same_model(db, order):
    dims = [["sample", "time", "mass"][mode] for mode in order]
    db.create("x", HOLED.transpose(order), dims=dims, chunks=(4, 7, 6))
    db.sql("CREATE MODEL m AS PARAFAC2(x, rank => 3, varying => 'time', across => 'sample', nonnegative => ['sample'])")
    expected = arraydb.parafac2(HOLED, 3, nonnegative=[0])
    assert_allclose(db.sql("FROM m.factor_time").to_numpy(), expected.factors[1], atol=1e-3)
    assert_allclose(
        db.sql("FROM RECONSTRUCT(m, fill => true)").to_numpy(), values_of(expected).transpose(order), atol=1e-3
    )


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_units_do_not_matter(scale, nonnegative):
    scaled, plain = (arraydb.parafac2(x, 3, nonnegative=nonnegative) for x in (scale * X, X))
    assert_allclose(scaled.weights / scale, plain.weights, rtol=1e-4)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_what_has_no_values_is_null_and_zeros_are_values(nonnegative):
    x = X.copy()
    x[2], x[3], x[4, 38], x[0, 1], x[:, :, 5] = np.nan, 0, np.nan, np.nan, np.nan
    model = arraydb.parafac2(x, 3, nonnegative=nonnegative)
    amounts, profiles, spectra = model.factors
    assert np.isnan(amounts[2]).all() and np.isnan(profiles[0, 1]).all() and np.isnan(spectra[5]).all()
    assert_allclose(amounts[3], 0, atol=1e-9)
    assert model.fit == pytest.approx(fit_of(x, values_of(model))) and model.fit > 0.95 and len(model.notices) == 2
    assert_coupled(model)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("x", [np.zeros((4, 5, 6)), np.ones((4, 5, 6), "i2"), np.ones((1, 2, 2), "f4")])
def test_a_rank_above_that_of_the_data(x, nonnegative):
    model = arraydb.parafac2(x, 2, nonnegative=nonnegative)
    assert_allclose(values_of(model), x, atol=1e-4)


def test_sparse_arrays_give_the_model_of_their_dense_form(db):
    x = np.zeros((8, 600, 400))
    x[:, :40, :15] = np.maximum(CLEAN[:8] - 0.05, 0)
    db["dense"] = x
    db.sql("CREATE ARRAY x (default 0) AS FROM dense WHERE v > 0")
    assert "sparse" in db.sql("EXPLAIN PARAFAC2(x, rank => 3)").to_text()
    assert arraydb.parafac2(db["x"], 3).fit == pytest.approx(arraydb.parafac2(x[:, :40, :15], 3).fit, abs=1e-5)


def test_threads_and_a_tight_limit_change_nothing(tmp_path):
    x, models = chromatograms((20, 150, 300))[0], []
    for threads in 1, 2:
        with arraydb.connect(tmp_path / f"{threads}.adb", threads=threads, memory_limit="4MB") as db:
            models.append(arraydb.parafac2(db.create("x", x), 3))
    assert_array_equal(models[0].factors[1], models[1].factors[1])
    assert models[0].fit == pytest.approx(arraydb.parafac2(x, 3).fit, abs=1e-6)
