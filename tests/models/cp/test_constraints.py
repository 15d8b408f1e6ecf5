"""CP that is non-negative, has fixed modes, goes on from a model, or has several starts."""

import numpy as np
import pytest
import xarray as xr
from scipy.optimize import nnls

import arraydb
import textbook
from textbook import g, planted


def positive(shape, rank, noise=0.02):
    random = np.random.default_rng(1)
    factors = [random.random((side, rank)) ** 3 for side in shape]
    x = textbook.outer_sum(np.ones(rank), factors)
    return x + noise * x.std() * random.standard_normal(shape), factors


@pytest.mark.parametrize("options", [{}, {"method": "als"}, {"init": "svd"}, {"starts": 3}])
@pytest.mark.parametrize(("shape", "limit"), [((12, 11, 10), "1GB"), ((70, 60, 50), "1GB"), ((70, 60, 50), "1MB")])
def test_nonnegative_factors_are_a_constrained_optimum(shape, limit, options):
    x = positive(shape, 3, noise=0.5)[0]
    with arraydb.connect(memory_limit=limit) as db:
        model = arraydb.cp(db.create("x", x), 3, nonnegative=True, **options)
    assert min(factor.min() for factor in model.factors) >= 0 and model.converged
    design = np.einsum("jr,kr->jkr", *model.factors[1:]).reshape(-1, 3)
    residual = np.linalg.norm([nnls(design, row)[1] for row in x.reshape(len(x), -1)])
    assert model.fit == pytest.approx(1 - residual / np.linalg.norm(x), abs=1e-5)


def test_only_the_named_modes_are_nonnegative():
    factors = positive((12, 11, 10), 2)[1]
    model = arraydb.cp(textbook.outer_sum([1, -1], factors), 2, nonnegative=["d0", 2])
    assert model.fit > 0.999 and [factor.min() >= 0 for factor in model.factors] == [True, False, True]


def test_a_negative_array_has_a_nonnegative_model_of_zero():
    model = arraydb.cp(-g(4, 5, 6), 2, nonnegative=True)
    assert model.fit == 0 and not model.weights.any() and np.isfinite(model.factors[0]).all()


@pytest.mark.parametrize("holes", [False, True])
def test_new_samples_are_projected_onto_a_model(db, holes):
    x = xr.DataArray(
        positive((15, 11, 10), 3)[0], {"sample": range(100, 115), "nm": range(300, 311)}, ["sample", "nm", "t"]
    )
    db["m"] = model = arraydb.cp(x[:11], 3)
    new = x[11:].where(g(4, 11, 10) > 0.3 * holes)
    db["new"] = new[:, ::-1]
    db.sql("CREATE MODEL p AS CP(new, rank => 3, init => m, fixed => ['nm', 't'])")
    projected = db.model("p")
    np.testing.assert_allclose(projected.factors[1][::-1], model.factors[1], atol=1e-12)
    design = np.einsum("jr,kr->jkr", *model.factors[1:]).reshape(-1, 3)
    scores = [np.linalg.lstsq(design[row == row], row[row == row])[0] for row in new.values.reshape(4, -1)]
    np.testing.assert_allclose(projected.factors[0] * projected.weights, scores, atol=1e-9)
    assert projected.labels["sample"].tolist() == [111, 112, 113, 114]


def test_a_model_is_a_start_after_its_array_has_grown(db):
    x = planted((20, 19, 30), 4, 0.05)[0]
    before = arraydb.cp(array := db.create("x", x[:, :, :25]), 4)
    array.append(x[:, :, 25:], along=2)
    after = arraydb.cp(array, 4, init=before)
    assert after.fit == pytest.approx(arraydb.cp(x, 4).fit, abs=1e-5) and after.iterations < 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": 0}, "needs a model"),
        ({"fixed": True, "init": [g(4, 1), g(5, 1)]}, "no mode to fit"),
        ({"fixed": 1, "init": arraydb.cp(g(4, 3), 1)}, "'d1' is fixed, but has 5 positions here and 3"),
        ({"nonnegative": "d9"}, "no dimension 'd9'"),
        ({"starts": 0}, "at least 1"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(arraydb.QueryError, match=message):
        arraydb.cp(g(4, 5), 1, **options)


def test_starts_share_their_passes_and_tell_how_many_agreed():
    with arraydb.connect(memory_limit="4MB") as db:
        array = db.create("x", planted((100, 100, 100), 3, 0.05)[0])
        one, ten = (arraydb.cp(array, 3, method="als", starts=n, tol=0, max_iter=15) for n in (1, 10))
        assert ten.stats["bytes_read"] < 3.5 * one.stats["bytes_read"] and ten.fit >= one.fit - 1e-9
        right, surplus = arraydb.cp(array, 3, starts=8), arraydb.cp(array, 5, starts=8)
    assert right.starts == surplus.starts == 8 and right.agreed >= 6 and surplus.agreed <= 3


def test_a_run_that_did_not_converge_says_so(caplog):
    model = arraydb.cp(g(8, 8, 8), 3, method="als", max_iter=2)
    assert "did not converge in 2 sweeps" in model.notices[0] and "did not converge" in caplog.text
    assert not arraydb.cp(g(8, 8, 8), 3, method="als", tol=0, max_iter=2).notices


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
def test_a_null_row_of_a_fixed_factor_stays_null(fit):
    whole = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).random((3, 8, 2)))
    x = whole.copy()
    x[:, 0] = np.nan
    model = fit(x[:5], rank=2)
    projected = fit(x[5:], rank=2, init=model, fixed=[1, 2])
    np.testing.assert_allclose(projected.factors[1], model.factors[1], atol=1e-12)
    assert projected.fit > 0.999 and "have no values" in projected.notices[0]
    assert np.isnan(arraydb.reconstruct(projected, fill=True).to_numpy()[:, 0]).all()
    with pytest.raises(arraydb.DataError, match="knows nothing of its slice at 0"):
        fit(whole[5:], rank=2, init=model, fixed=[1, 2])


def test_nonnegative_components_do_not_overflow_in_the_holes():
    random = np.random.default_rng(12)
    x = random.normal(size=(20, 20, 20))
    x[random.random(x.shape) > 0.02] = np.nan
    model = arraydb.cp(x, 3, nonnegative=True, starts=2, max_iter=60)
    residual = x - arraydb.reconstruct(model).to_numpy()
    assert model.fit == pytest.approx(1 - np.sqrt(np.nansum(residual**2) / np.nansum(x**2)), abs=1e-3)
    assert 0 < model.fit < 0.9 and "times as large as the data" in " ".join(model.notices)


@pytest.mark.parametrize("scale", [1e-90, 1e-12, 1, 1e12])
def test_a_nonnegative_projection_at_any_scale(scale):
    spectra = np.array([[1, -1], [1, -1.01], [1, -0.99]])
    x = scale * np.array([[1, 2], [3, 1], [2, 2.0]]) @ spectra.T
    assert arraydb.cp(x, 2, init=[np.ones((3, 2)), spectra], fixed=[1], nonnegative=[0]).fit > 0.98


@pytest.mark.parametrize("fit", [arraydb.cp, arraydb.tucker])
@pytest.mark.parametrize("nonnegative", [False, True])
def test_a_fixed_column_of_zeros_stays_zero(fit, nonnegative):
    x, kept = np.random.default_rng(0).random((4, 3)), np.array([[1, 0], [1, 0], [1, 0.0]])
    model = fit(x, 2, init=[np.eye(4, 2) + 1, kept], fixed=[1], nonnegative=nonnegative)
    np.testing.assert_allclose(model.factors[1], kept, atol=1e-12)
    assert model.fit == pytest.approx(1 - np.linalg.norm(x - x.mean(1, keepdims=True)) / np.linalg.norm(x), abs=1e-4)


@pytest.mark.parametrize("more", ["", ", method => 'als'", ", init => 'random'", ", method => 'als', starts => 2"])
def test_explain_counts_the_starts_that_are_tried(db, more):
    db["x"] = textbook.g(6, 5, 4)
    query = f"FROM CP(x, rank => 2, nonnegative => true, max_iter => 2{more})"
    assert f"starts: {db.sql(query).to_model().starts}" in db.sql(f"EXPLAIN {query}").to_text()
