"""CP with a weight for each cell."""

import numpy as np
import pytest
import xarray as xr

import arraydb
from arraydb import DataError, QueryError
from textbook import of_rows

SHAPE = (12, 9, 15)


def noisy(shape=SHAPE):
    random = np.random.default_rng(0)
    return of_rows([random.random((2, side)) ** 2 for side in shape]) + 0.05 * random.standard_normal(shape)


def assert_is_weighted_optimum(model, x, weights):
    """The weighted residual is orthogonal to every change of one factor."""
    a, b, c = np.nan_to_num(model.factors[0] * model.weights), *map(np.nan_to_num, model.factors[1:])
    errors = np.nan_to_num(x - np.einsum("ir,jr,kr->ijk", a, b, c)) * (weights > 0)
    assert model.objective == pytest.approx(np.sum(weights * errors**2), rel=1e-6)
    assert model.fit == pytest.approx(1 - np.linalg.norm(errors) / np.linalg.norm(np.nan_to_num(x) * (weights > 0)))
    slopes = np.einsum("ijk,jr,kr->ir", weights * errors, b, c)
    assert np.linalg.norm(slopes) < 2e-3 * np.linalg.norm(weights * errors)


@pytest.mark.parametrize("placed", [(12, 1, 1), (1, 9, 15), SHAPE, (1, 1, 1)])
@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("method", ["auto", "als"])
def test_weights_over_any_dimensions(placed, missing, method):
    x, random = noisy(), np.random.default_rng(1)
    x[random.random(SHAPE) < missing] = np.nan
    weights = 100 * np.exp(random.standard_normal(placed))
    assert_is_weighted_optimum(arraydb.cp(x, 2, weights=weights, method=method), x, weights)


@pytest.mark.parametrize("default", ["DEFAULT 0", ""])
@pytest.mark.parametrize("least", [0, 1])
def test_weights_of_a_sparse_array(db, default, least):
    x = noisy((60, 50, 70))
    x[np.random.default_rng(1).random(x.shape) > 0.012] = 0 if default else np.nan
    db["dense"] = x
    db.sql(f"CREATE ARRAY s <v: double {default}> [d0=0:59; d1=0:49; d2=0:69]; INSERT INTO s FROM dense WHERE v <> 0")
    weights = (least + np.arange(50.0) % 5)[None, :, None]
    assert_is_weighted_optimum(arraydb.cp(db["s"], 1, weights=weights, tol=1e-10), x, weights)


def test_a_weight_of_zero_is_a_hole():
    x, weights = noisy(), np.random.default_rng(1).random(SHAPE) < 0.7
    holed = arraydb.cp(np.where(weights, x, np.nan), 2)
    model = arraydb.cp(np.where(weights, x, np.inf), 2, weights=weights)
    assert (model.observed, model.fit) == (holed.observed, pytest.approx(holed.fit, abs=1e-5))
    np.testing.assert_array_equal(np.isnan(arraydb.reconstruct(model).to_numpy()), ~weights)


@pytest.mark.served_too
def test_weights_are_matched_by_name_and_by_label(db):
    x, by_site = noisy(), np.arange(1.0, 11) ** 2
    db["x"] = xr.DataArray(x, {"site": list("abcdefghi")}, ["time", "site", "band"], name="v")
    table = by_site[:, None] * np.arange(1.0, 13)
    db["w"] = xr.DataArray(table[::-1], {"site": list("abcdefghij")[::-1]}, ["site", "time"], name="w")
    db.sql("CREATE MODEL m AS CP(x, rank => 2, weights => w)")
    assert_is_weighted_optimum(db["m"], x, table[:9].T[:, :, None])
    assert_is_weighted_optimum(arraydb.cp(db["x"], 2, weights=db["w"]), x, table[:9].T[:, :, None])
    assert_is_weighted_optimum(arraydb.cp(db["x"], 2, weights=np.arange(1.0, 16)), x, np.arange(1.0, 16))
    assert "weights over: time, site" in str(db.sql("EXPLAIN FROM CP(x, rank => 2, weights => w)").fetchall())
    with pytest.raises(DataError, match="the label 'a' of 'site' is missing from the weights"):
        db.sql("FROM CP(x, rank => 2, weights => w[:8])").fetchall()


def test_weights_that_are_refused():
    x, weights = noisy((4, 4, 5)), np.ones((4, 4, 5))
    with pytest.raises(QueryError, match="not clear to which dimensions"):
        arraydb.cp(x, 1, weights=np.ones(4))
    with pytest.raises(QueryError, match="the weights have the dimension 'lat'"):
        arraydb.cp(x, 1, weights=xr.DataArray(np.ones(4), dims=["lat"]))
    for wrong, message in [(-1, "is -1"), (np.inf, "is inf"), (np.nan, "has a value, but its weight is NULL")]:
        weights[1, 2, 3] = wrong
        with pytest.raises(DataError, match=rf"\[1, 2, 3\] {message}"):
            arraydb.cp(x, 1, weights=weights)
    x[1, 2, 3] = np.nan
    assert arraydb.cp(x, 1, weights=weights).observed == 79
    with pytest.raises(DataError, match="nothing to decompose"):
        arraydb.cp(x, 1, weights=0)


@pytest.mark.parametrize("loss", ["gaussian", "huber"])
def test_weights_as_large_as_an_array_that_is_out_of_core(tmp_path, loss):
    x = noisy((70, 80, 90))
    weights = np.random.default_rng(1).integers(0, 4, x.shape).astype(np.int8)
    with arraydb.connect(tmp_path / "db", memory_limit="6MB") as db:
        stored = [db.create(name, each, chunks=(35, 40, 30)) for name, each in (("x", x), ("w", weights))]
        model = arraydb.cp(stored[0], 2, weights=stored[1], loss=loss)
    assert model.fit == pytest.approx(arraydb.cp(x, 2, weights=weights, loss=loss).fit, abs=1e-4)


def test_ranks_and_halves_take_weights():
    x, weights = noisy(), np.ones(SHAPE)
    x[::2, ::3, ::2] += 5 * np.random.default_rng(1).standard_normal(x[::2, ::3, ::2].shape)
    weights[::2, ::3, ::2] = 1e-4
    errors = arraydb.cp_ranks(x, [1, 2, 5], weights=weights).to_numpy()["held_out_error"]
    assert errors.argmin() == 1
    assert arraydb.split_half(x, 2, mode=0, weights=weights).to_numpy()["congruence"].min() > 0.9


def test_weights_together_with_every_constraint():
    x, weights = noisy(), np.exp(np.random.default_rng(1).standard_normal(SHAPE))
    constraints = {"unimodal": [1], "orthogonal": [0], "smooth": {1: 0.1}, "l1": {2: 0.01}, "l2": 0.001}
    model = arraydb.cp(x, 2, weights=weights, nonnegative=True, **constraints)
    errors = x - arraydb.reconstruct(model).to_numpy()
    assert model.objective == pytest.approx(np.sum(weights * errors**2)) and model.fit > 0.5
    np.testing.assert_allclose(model.factors[0].T @ model.factors[0], np.eye(2), atol=1e-12)
    assert min(each.min() for each in model.factors) >= 0
