"""New samples that are projected onto a model."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import arraydb
import textbook
from arraydb.planner.physical.plans import PhysicalArray

FITS = [arraydb.cp, arraydb.tucker]
SPECTRAL = ["em", "ex"]


def samples(noise=0.0):
    random = np.random.default_rng(0)
    values = textbook.outer_sum(np.ones(2), [random.random((side, 2)) ** 2 for side in (16, 9, 12)])
    values += noise * random.standard_normal(values.shape)
    return xr.DataArray(values, {"ex": 240 + 5.0 * np.arange(12)}, ["sample", *SPECTRAL])


@pytest.mark.parametrize("fit", FITS)
def test_fixed_factors_are_kept_as_they_are_on_a_shorter_scan(fit):
    x = samples()
    model = fit(x, 2)
    new = fit(x[:3, :, 5:], init=model, fixed=SPECTRAL)
    assert_array_equal(new.factors[1], model.factors[1])
    assert_array_equal(new.factors[2], model.factors[2][5:])
    assert_allclose(textbook.full(new), x[:3, :, 5:], atol=1e-6)
    if fit is arraydb.cp:
        assert_allclose(new.factors[0] * new.weights, model.factors[0][:3] * model.weights, atol=1e-6)


def test_known_spectra_give_concentrations_in_their_units():
    spectra, concentrations = np.array([[1, 50], [2, 10], [4, 30.0]]), np.array([[3, 0.1], [1, 0.2]])
    model = arraydb.cp(concentrations @ spectra.T, 2, init=[np.ones((2, 2)), spectra], fixed=[1])
    assert_array_equal(model.factors[1], spectra)
    assert_allclose(model.factors[0] * model.weights, concentrations)


@pytest.mark.parametrize("operator", ["CP", "TUCKER"])
@pytest.mark.parametrize("asked", ["true", "['SAMPLE']", "[-3]"])
def test_a_projection_inherits_rank_and_constraints(db, operator, asked):
    db["x"] = x = samples(0.01)
    db["new"] = (x[:4] - 2 * x[4:8]).transpose("ex", "sample", "em")
    db.sql(f"CREATE MODEL m AS {operator}(x, rank => 2, nonnegative => {asked})")
    inherited, free = (
        db.sql(f"FROM {operator}(new, init => m, fixed => ['em', 'ex']{more})").to_model()
        for more in ("", ", nonnegative => false")
    )
    assert inherited.ranks == (2, 2, 2) and inherited.factors[1].min() >= 0 > free.factors[1].min()


def test_tucker_s_ranks_follow_their_dimensions():
    x = samples(0.01)
    model = arraydb.tucker(x, [2, 3, 4])
    assert arraydb.tucker(x.transpose("ex", "sample", "em"), init=model).ranks == (4, 2, 3)


@pytest.mark.parametrize("fit", FITS)
def test_without_a_model_the_rank_is_required(fit):
    with pytest.raises(arraydb.QueryError, match="rank"):
        fit(samples(), init="random")


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("count", [1, 2, 5])
def test_leverage_is_taken_against_the_training_samples(db, fit, count):
    x = samples()
    model = fit(x, 2)
    trained = arraydb.outliers(model, x, "sample").to_numpy()["leverage"]
    new = (10 * x[:count, :, 3:]).transpose("em", "ex", "sample")
    db["p"] = fit(new, init=model, fixed=SPECTRAL)
    assert_allclose(arraydb.outliers(db["p"], new, "sample").to_numpy()["leverage"], 100 * trained[:count], rtol=1e-5)
    if count > 1:
        again = fit(x[8:, :, 3:], init=db["p"], fixed=SPECTRAL)
        assert_allclose(arraydb.outliers(again, x[8:, :, 3:], "sample").to_numpy()["leverage"], trained[8:], rtol=1e-5)


@pytest.mark.parametrize("operator", ["CP", "TUCKER"])
def test_a_projection_reads_each_starting_factor_once(db, monkeypatch, operator):
    db["x"] = np.random.default_rng(0).random((6, 5, 4))
    db.sql(f"CREATE MODEL m AS {operator}(x, rank => 2)")
    read, values = [], PhysicalArray.values
    monkeypatch.setattr(PhysicalArray, "values", lambda plan, *rest: read.append(plan.node.name) or values(plan, *rest))
    db.sql(f"{operator}(x, init => m, fixed => [1, 2])").to_model()
    assert [name for name in read if "factor" in name] == ["m.factor_d0", "m.factor_d1", "m.factor_d2"]
