import pickle

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose

import arraydb
import textbook
from arraydb import QueryError
from arraydb.planner.physical.fitting import statistics

DIMS = ["sample", "variable", "time"]
BOTH = "SCALE(CENTER(x, mode => 'sample'), mode => 'variable')"


def planted(shape=(12, 5, 6), holes=0.0):
    random = np.random.default_rng(1)
    values = np.einsum("ir,jr,kr->ijk", *(random.standard_normal((side, 2)) for side in shape))
    values = values * np.arange(1, shape[1] + 1)[:, None] ** 2 + 10 * random.random(shape[1:])
    return np.where(random.random(shape) < holes, np.nan, values)


def labelled(values):
    return xarray.DataArray(values, dims=DIMS, coords={"variable": list("abcde")})


def centred(values, axis=0):
    return values - np.nanmean(values, axis, keepdims=True)


def rms(values):
    return np.sqrt(np.nanmean(values**2, (0, 2), keepdims=True))


@pytest.mark.parametrize("holes", [0, 0.2])
def test_against_numpy(db, holes):
    db["x"] = labelled(values := planted(holes=holes))
    for query, expected in {
        "CENTER(x, mode => ['time', 0])": centred(values, (0, 2)),
        "CENTER(x, mode => [0, 1, 2])": centred(values, None),
        BOTH: centred(values) / rms(centred(values)),
        "CENTER(SCALE(x, mode => 1), mode => 0)[2:, ::-2]": centred(values / rms(values))[2:, ::-2],
    }.items():
        assert_allclose(db.sql(f"FROM {query}").to_numpy(), expected, atol=1e-12)
    assert list(db.sql(f"FROM {BOTH}").to_xarray()["variable"]) == list("abcde")


def test_types_and_constants():
    assert arraydb.center(np.ones((3, 2), np.float32), 0).to_numpy().dtype == np.float32
    assert arraydb.scale(np.full((2, 2), 100, np.int8), 0).to_numpy().tolist() == [[1, 1], [1, 1]]
    assert not arraydb.scale(arraydb.center(np.full((7, 2), 0.1), 0), 1).to_numpy().any()


@pytest.mark.parametrize("default", ["", "DEFAULT 0", "DEFAULT 2"])
def test_empty_cells_count_as_the_default(db, default):
    db.sql(f"CREATE ARRAY x <v: int32 {default}> [i=0:19; j=0:9; k=0:4]")
    db.sql("INSERT INTO x VALUES (0, 0, 0, 3), (1, 0, 0, 5), (2, 0, 0, NULL), (4, 7, 1, -1)")
    values = np.ma.masked_invalid(db.sql("FROM x").to_numpy())
    norms = np.sqrt((values**2).mean((0, 2), keepdims=True)).filled(0)
    assert_allclose(arraydb.center(db["x"], "i").to_numpy(), (values - values.mean(0)).filled(np.nan))
    assert_allclose(arraydb.scale(db["x"], "j").to_numpy(), values.filled(np.nan) / np.where(norms, norms, 1))


def test_a_sparse_array_stays_sparse(db):
    db.sql("CREATE ARRAY x <v: double DEFAULT 0> [i=0:9999; j=0:9999; k=0:9999]")
    db.sql("INSERT INTO x VALUES (0, 0, 0, 3.0), (0, 5, 0, 4.0)")
    assert_allclose(arraydb.scale(db["x"], "i").fetchall(), [(0, 0, 0, 6000), (0, 5, 0, 8000)])
    db.sql("CREATE MODEL m AS CP(SCALE(x, mode => 'i'), rank => 1)")
    assert_allclose(db.sql("FROM RECONSTRUCT(m)")[0, :6:5, 0], [3, 4])


@pytest.mark.parametrize(("fit", "holes"), [("CP", 0), ("CP", 0.1), ("TUCKER", 0)])
def test_a_model_remembers(db, fit, holes):
    db["x"] = labelled(values := planted(holes=holes))
    db.sql(f"CREATE MODEL m AS {fit}({BOTH}, rank => 2)")
    db.sql("DROP ARRAY x")
    db["again"] = model = pickle.loads(pickle.dumps(db["m"]))
    own, unit = textbook.full(model) + 0 * values, rms(centred(values))
    expected = own * unit + np.nanmean(values, 0)
    assert model.source == "SCALE(CENTER(x@1))"
    for name in ("m", "again"):
        assert_allclose(db.sql(f"FROM RECONSTRUCT({name})").to_numpy(), expected)
    assert_allclose(db.sql("FROM TTV(RECONSTRUCT(m)[:, 1:], [1, 1, 1, 1], mode => 1)"), expected[:, 1:].sum(1))
    assert_allclose(arraydb.reconstruct(model, original=False).to_numpy(), own)
    for found in (model.loadings(original=True), db.sql("FROM LOADINGS(m, original => true)").to_numpy()):
        assert_allclose(found["v"][found["dimension"] == "variable"], (model.factors[1] * unit[0]).ravel())
    assert db.sql("FROM LOADINGS(m)").fetchall() == db.sql("FROM m").fetchall()


def test_slices_and_other_shapes_of_offsets_are_remembered(db):
    db["x"] = labelled(values := planted())
    for source, key in ((f"{BOTH}[2:, 1::2]", np.s_[2:, 1::2]), (f"{BOTH}[:, 3]", np.s_[:, 3])):
        db.sql(f"CREATE OR REPLACE MODEL m AS TUCKER({source}, rank => 2)")
        assert_allclose(db.sql("FROM RECONSTRUCT(m)"), values[key])
    db.sql("CREATE OR REPLACE MODEL m AS TUCKER(CENTER(x, mode => [0, 1, 2]), error => 1e-6)")
    assert_allclose(db.sql("FROM RECONSTRUCT(m)"), values)


def test_a_large_array_in_memory_and_under_a_tight_limit():
    values = planted((4, 400, 400))
    model = arraydb.cp(arraydb.center(values, 0), 2)
    assert_allclose(arraydb.reconstruct(model)[1], values[1], rtol=1e-3, atol=1)
    with arraydb.connect(memory_limit="4MB") as db:
        db.create("x", values, dims=DIMS)
        assert db.sql(f"CREATE MODEL m AS TUCKER({BOTH}, rank => 2)").stats["peak_bytes"] <= 4e6
        assert_allclose(db.sql("FROM RECONSTRUCT(m)")[1], values[1], atol=1e-4)


def test_new_samples_get_the_models_own_preprocessing(db):
    values = labelled(planted())
    db["x"], db["new"] = values[:9], (new := values[9:, ::-1].transpose("time", "sample", "variable"))
    db.sql(f"CREATE MODEL m AS CP({BOTH}, rank => 2, tol => 1e-13)")
    db.sql("CREATE MODEL p AS CP(new, rank => 2, init => m, fixed => ['variable', 'time'])")
    assert db["p"].fit == pytest.approx(1, abs=1e-5)
    assert_allclose(db.sql("FROM RECONSTRUCT(p)"), new, atol=1e-3)
    with pytest.raises(QueryError, match="offsets of m differ along 'time', which is not fixed"):
        db.sql("FROM CP(new, rank => 2, init => m, fixed => ['variable'])")
    with pytest.raises(QueryError, match="is not preprocessed as the source of m was"):
        db.sql("FROM CP(CENTER(new, mode => 'sample'), rank => 2, init => m, fixed => ['variable', 'time'])")
    assert arraydb.cp(db.sql(f"FROM {BOTH}"), 2, init=db["m"], fixed=["variable"]).fit > 0.9999


def test_errors(db):
    db["x"] = labelled(planted())
    for query, message in {
        "CENTER(x)": "mode is required",
        "CENTER(x, mode => [0, 'sample'])": "each once",
        "SCALE(x, mode => 'varable')": "did you mean 'variable'",
        "LOADINGS(x)": "x is not a model",
    }.items():
        with pytest.raises(QueryError, match=message):
            db.sql(f"FROM {query}")


def test_a_fit_takes_each_statistic_once(db, monkeypatch):
    taken, adjustment = [], statistics.adjustment
    monkeypatch.setattr(statistics, "adjustment", lambda *given: taken.append(given[2]) or adjustment(*given))
    db.create("x", planted(), dims=DIMS)
    db.sql(f"CREATE MODEL m AS CP({BOTH}[1:], rank => 1)")
    assert taken == ["offset", "scale"]
