import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose

import arraydb
import textbook
from arraydb import DataError, QueryError

BOTH = "SCALE(CENTER(x, mode => 'sample'), mode => 'variable')"


def measured(holes=0.0, noise=0.02):
    random = np.random.default_rng(2)
    values = np.einsum("ir,jr,kr->ijk", *(random.standard_normal((side, 3)) for side in (14, 6, 7)))
    values += noise * random.standard_normal(values.shape)
    values[random.random(values.shape) < holes] = np.nan
    coords = {"sample": [f"s{n}" for n in range(14)], "variable": list("abcdef")}
    return xarray.DataArray(values, dims=["sample", "variable", "time"], coords=coords)


@pytest.mark.parametrize(("fit", "holes"), [("CP(x", 0.1), (f"CP({BOTH}", 0.1), (f"TUCKER({BOTH}", 0)])
def test_residuals_and_outliers(db, fit, holes):
    db["x"] = x = measured(holes)
    db.sql(f"CREATE MODEL m AS {fit}, rank => 2, max_iter => 20)")
    model, expected = db["m"], x - db.sql("FROM RECONSTRUCT(m)").to_xarray()
    assert_allclose(db.sql("FROM RESIDUALS(m, x)"), expected, atol=1e-12)
    some = [each[::-2, [3, 0, 1]].transpose("time", "sample", "variable") for each in (x, expected)]
    assert_allclose(arraydb.residuals(model, some[0]), some[1], atol=1e-12)

    source = fit.partition("(")[2]
    as_fitted = db.sql(f"FROM {source}").to_numpy() - textbook.full(model)
    assert_allclose(db.sql(f"FROM RESIDUALS(m, {source})"), as_fitted, atol=1e-12)
    for given in ("x", source):
        found = db.sql(f"FROM OUTLIERS(m, {given}, mode => 'sample')").to_xarray()
        assert list(found["sample"].values) == list(x["sample"].values)
        assert_allclose(found["residual"], np.nansum(as_fitted**2, (1, 2)))
        assert_allclose(found["leverage"], np.diag(model.factors[0] @ np.linalg.pinv(model.factors[0])))


def test_a_slice_without_cells_is_not_judged():
    x = measured()
    x[4] = np.nan
    found = arraydb.outliers(arraydb.cp(x, 3), x, "sample").to_numpy()
    assert np.isnan(found[4].tolist()[:2]).all() and np.nansum(found["leverage"]) == pytest.approx(3)


@pytest.mark.parametrize(("default", "side", "count"), [("", 20000, 3), ("DEFAULT 0", 9, 729)])
def test_residuals_of_a_sparse_array(db, default, side, count):
    db.sql(f"CREATE ARRAY r <v: int32 {default}> [a=1:{side}; b=1:{side}; c=1:{side}]")
    db.sql("INSERT INTO r VALUES (1, 1, 1, 1), (1, 9, 1, 2), (7, 1, 1, 3)")
    db.sql("CREATE MODEL m AS CP(r, rank => 1, starts => 1)")
    squares = pytest.approx(count * db["m"].rms_error ** 2, rel=1e-2, abs=1e-12)
    assert db.sql("SELECT count(v), sum(v * v) FROM RESIDUALS(m, r)").fetchall() == [(count, squares)]
    assert db.sql("SELECT sum(residual) FROM OUTLIERS(m, r, mode => 'b')").fetchall() == [(squares,)]


def test_match_pairs_components_by_label_and_whatever_their_order(db):
    x = measured()
    first = arraydb.cp(x, 3)
    shuffled = [factor[:, [2, 0, 1]] for factor in first.factors]
    second = arraydb.cp(x, 3, init=shuffled, fixed=["time"])
    found = arraydb.match(first, second).to_numpy()
    assert found["component_2"].tolist() == [1, 2, 0] and found["congruence"].min() > 0.9999

    db["a"], db["b"] = first, arraydb.cp(-x[:5, ::-1].transpose(), 3)
    assert db.sql("SELECT min(congruence) FROM MATCH(a, b, modes => ['variable', 'time'])").fetchone()[0] > 0.99
    assert arraydb.match(first, arraydb.cp(-x, 3)).to_numpy()["congruence"].max() < 0.9


def test_match_with_other_ranks_lengths_and_units():
    x = measured()
    first, second = arraydb.cp(x, 3), arraydb.cp(x[:, :, :5], 2)
    found = arraydb.match(first, second).to_numpy()
    assert found.dtype.names[2:] == ("congruence", "congruence_sample", "congruence_variable") and len(found) == 2
    cosines = np.abs(first.factors[0].T @ second.factors[0])
    assert_allclose(found["congruence_sample"], cosines[found["component_1"], found["component_2"]])
    assert arraydb.match(first, arraydb.cp(arraydb.scale(x, "variable"), 3)).to_numpy()["congruence"].min() > 0.999


def test_split_half_tells_the_rank(db):
    db["x"] = measured(noise=0.05)
    least = "SELECT min(congruence), count(*) FROM SPLIT_HALF({}, rank => {}, mode => 'sample', max_iter => 100)"
    for source in ("x", BOTH):
        assert db.sql(least.format(source, 3)).fetchone() == (pytest.approx(1, abs=0.01), 3)
    assert db.sql(least.format("x", 4)).fetchone()[0] < 0.9


def test_errors():
    x = measured()
    model = arraydb.cp(x[:9], 1)
    with pytest.raises(DataError, match="5 of the labels of 'sample' are missing"):
        arraydb.residuals(model, x)
    with pytest.raises(QueryError, match="no labels to match them by"):
        arraydb.residuals(model, x[:9, :, 1:])
    with pytest.raises(QueryError, match="'sample' cannot be compared"):
        arraydb.match(model, arraydb.cp(x[9:], 1), modes="sample")
    with pytest.raises(QueryError, match="Tucker"):
        arraydb.match(model, arraydb.tucker(x, 1))
    with pytest.raises(QueryError, match="needs two slices of 'sample'"):
        arraydb.split_half(x[:1], 1, "sample")


def test_a_scaled_model_matches_its_own_export():
    x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).random((3, 8, 2)))
    model = arraydb.cp(arraydb.scale(x, mode=1), rank=2)
    assert [row[2] for row in arraydb.match(model, model.to_tensorly()).fetchall()] == pytest.approx([1, 1])
