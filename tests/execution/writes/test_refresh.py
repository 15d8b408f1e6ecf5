"""REFRESH MODEL and the column `behind` of SHOW MODELS, against fresh fits of the same data."""

import datetime
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import arraydb
from arraydb.execution.writes import create

RANDOM = np.random.default_rng(0)
FACTORS = [RANDOM.random((side, 3)) ** 3 for side in (30, 8, 9)]
X = np.einsum("ir,jr,kr->ijk", *FACTORS) + 0.003 * RANDOM.standard_normal((30, 8, 9))
DIMS = ["time", "j", "k"]


def stored(db, values=X[:24]):
    return db.create("x", values, dims=DIMS)


def behind(db):
    result = db.sql("SHOW MODELS")
    return {row[0]: row[result.columns.index("behind")] for row in result.fetchall()}


def versions(db, name="m"):
    return len(db.sql(f"SHOW VERSIONS OF {name}").fetchall())


def assert_refreshes_like(db, fresh):
    """`fresh` fits the same model anew."""
    assert behind(db)["m"] is False
    db["x"].append(X[24:], along="time")
    assert behind(db)["m"] is True
    options = db["m"].options
    model, expected = db.refresh("m"), fresh()
    assert (model.shape, model.ranks, model.options) == (expected.shape, expected.ranks, options)
    assert model.fit == pytest.approx(expected.fit, abs=1e-4)
    assert_allclose(arraydb.reconstruct(model).to_numpy(), arraydb.reconstruct(expected).to_numpy(), atol=0.02)
    db.sql("REFRESH MODEL m")
    assert (behind(db)["m"], versions(db)) == (False, 2)


@pytest.mark.parametrize(
    "fit",
    [
        "CP(x, rank => 3)",
        "PARAFAC(x[2:, ::2], rank => 3, nonnegative => true)",
        "TUCKER(SCALE(CENTER(x, mode => 'time'), mode => 'j'), rank => 3)",
        "TUCKER(x, error => 0.1)",
        "TUCKER(x, rank => [3, 2, 3], method => 'hosvd')",
        "CP(x, rank => 3, loss => 'huber', huber_delta => 0.01)",
        "CP(x, rank => 3, nonnegative => ['j'], l2 => {k: 0.001})",
        "PARAFAC2(x, rank => 1, varying => 'k', across => 'time')",
        "TT(x, rank => 3)",
        "PCA(x, mode => 'time', rank => 2)",
        "CP(doubled, rank => 3)",
        "CP((SELECT time, j, k, x.v * w.v AS v FROM x JOIN w USING (j)), rank => 3)",
        "CP(x, rank => 3, weights => (SELECT j, v + 1 FROM w))",
        "WITH a AS (FROM x WHERE k > 0) FROM CP(a, rank => 3)",
    ],
)
def test_sources_in_sql(db, fit):
    stored(db)
    db.create("w", np.linspace(1, 2, 8), dims=["j"])
    db.sql(f"CREATE VIEW doubled AS SELECT 2 * v AS v FROM x; CREATE MODEL m AS {fit}")
    assert_refreshes_like(db, lambda: db.sql(fit).to_model())


@pytest.mark.served_too
@pytest.mark.parametrize(
    "fit",
    [
        lambda db: arraydb.cp(db["x"], 3),
        lambda db: pickle.loads(pickle.dumps(arraydb.parafac(db["x"], 3, weights=np.linspace(1, 2, 8)))),
        lambda db: arraydb.tucker(arraydb.center(db["x"], mode="time"), (3, 3, 3)),
        lambda db: arraydb.cp(arraydb.ttm(db["x"], np.eye(8)[:5], mode="j"), 3),
        lambda db: arraydb.cp(db.sql("SELECT v * $by AS v FROM $a", {"by": np.float32(0.1), "a": db["x"]}), 3),
        lambda db: db.sql("SELECT ?; FROM CP(?, rank => ?)", [0, db["x"], 3]).to_model(),
        lambda db: arraydb.cp_ranks(db["x"], [2, 3]).model(3),
        lambda db: arraydb.cp(db["x"], init=arraydb.cp(X[:24], 3)),
    ],
)
def test_sources_in_python(db, fit):
    stored(db)
    db["m"] = fit(db)
    assert_refreshes_like(db, lambda: fit(db))


@pytest.mark.served_too
def test_parameters_stay_values(db):
    stored(db)
    db["x"].set_labels("j", ["a", "b", "c", "it's'); DROP ARRAY x; --", "e", "f", "g", "h"])
    db.sql("ALTER ARRAY x SET LABELS OF k = DATE '2024-01-01' + k")
    fit = "CP((SELECT v * $by AS v FROM x WHERE j <= $last AND k >= $day), rank => $rank)"
    values = {"by": 1 / 3, "last": "it's'); DROP ARRAY x; --", "day": datetime.date(2024, 1, 3), "rank": 3}
    db.sql(f"CREATE MODEL m AS {fit}", values | {"unused": np.zeros(100_000)})
    assert_refreshes_like(db, lambda: db.sql(fit, values).to_model())


@pytest.mark.parametrize("family", ["CP", "TUCKER"])
def test_components_keep_their_order_and_sign(db, family):
    """The lighter component overtakes the heavier, and the largest entry of its factor turns negative."""
    one, two = np.eye(6)[0], np.array([0, 1, -0.99, 0, 0, 0])
    first, second = np.einsum("j,k->jk", one, one), np.einsum("j,k->jk", two, two)
    stored(db, np.stack([3 * first, second]))
    old = db.sql(f"CREATE MODEL m AS {family}(x, rank => 2)").to_model()
    db["x"].append(9 * np.einsum("j,k->jk", two * [1, 1, 1.1, 1, 1, 1], two)[None], along="time")
    new, fresh = db.refresh("m"), db.sql(f"{family}(x, rank => 2)").to_model()
    for before, after in zip(old.factors, new.factors, strict=True):
        assert (np.sum(before * after[: len(before)], axis=0) > 0.05).all()
    assert np.sum(old.factors[1] * fresh.factors[1][:, ::-1], axis=0)[1] < -0.9
    assert_allclose(arraydb.reconstruct(new).to_numpy(), arraydb.reconstruct(fresh).to_numpy(), atol=1e-3)


def test_a_projection_keeps_its_fixed_factors(db):
    stored(db)
    db.sql("""CREATE MODEL trained AS CP(CENTER(x, mode => 'time'), rank => 3);
              CREATE MODEL m AS CP(x, init => trained, fixed => ['j', 'k'])""")
    assert_refreshes_like(db, lambda: db.sql("CP(x, init => trained, fixed => ['j', 'k'])").to_model())
    assert_allclose(db["m"].factors[1], db["trained"].factors[1])


def test_what_makes_a_model_behind(db):
    stored(db)
    db.sql("""CREATE VIEW inner_view AS FROM x; CREATE VIEW outer_view AS FROM inner_view;
              CREATE MODEL direct AS CP(x, rank => 1); CREATE MODEL viewed AS CP(outer_view, rank => 1);
              CREATE MODEL pinned AS CP(x@1, rank => 1); CREATE MODEL copied AS direct;
              CREATE OR REPLACE MODEL direct AS CP(x, init => direct)""")
    assert behind(db) == {"copied": False, "direct": False, "pinned": False, "viewed": False}
    db.sql("CREATE OR REPLACE VIEW inner_view AS FROM x[1:]")
    assert behind(db) == {"copied": False, "direct": False, "pinned": False, "viewed": True}
    assert db.refresh("viewed").shape == (23, 8, 9)
    db.sql("UPDATE x SET v = 2 * v; REFRESH MODEL pinned")
    assert behind(db) == {"copied": True, "direct": True, "pinned": False, "viewed": True}
    assert versions(db, "pinned") == 1
    del db["x"]
    assert set(behind(db).values()) == {None}
    with pytest.raises(arraydb.NotFoundError, match="'direct' cannot be refreshed without its source"):
        db.refresh("direct")
    stored(db, X)
    assert behind(db) == {"copied": True, "direct": True, "pinned": None, "viewed": True}
    assert db.refresh("copied").shape == X.shape
    with pytest.raises(arraydb.NotFoundError, match="x@1, which has been dropped"):
        db.refresh("pinned")


@pytest.mark.served_too
def test_transactions(db):
    x = stored(db)
    db.sql("CREATE MODEL m AS CP(x, rank => 3); BEGIN; UPDATE x SET v = -v; REFRESH MODEL m; ROLLBACK")
    assert (behind(db), versions(db)) == ({"m": False}, 1)
    with db.transaction():
        x.append(X[24:26], along="time")
        db.refresh("m")
    assert (behind(db), db["m"].shape[0]) == ({"m": False}, 26)
    with db.transaction():  # Both appends are one version of x.
        x.append(X[26:28], along="time")
        db.refresh("m")
        x.append(X[28:], along="time")
    assert (behind(db), db.refresh("m").shape[0]) == ({"m": True}, 30)


def test_explain(db):
    stored(db)
    db.sql("CREATE MODEL m AS CP(x, rank => 3)")
    assert "up to date" in db.sql("EXPLAIN REFRESH MODEL m").to_text()
    db["x"].append(X[24:], along="time")
    assert "Refresh m, from its own factors" in db.sql("EXPLAIN REFRESH MODEL m").to_text()
    assert versions(db) == 1
    assert "Measured" in db.sql("EXPLAIN ANALYZE REFRESH MODEL m").to_text()
    assert versions(db) == 2


@pytest.mark.served_too
def test_sources_that_the_database_does_not_keep(db, tmp_path):
    stored(db)
    np.save(path := tmp_path / "w.npy", np.ones((9, 8)))
    db["memory"] = arraydb.cp(X, 1)
    db.sql("CREATE MODEL parameter AS CP(?, rank => 1)", [X])
    db.sql(f"CREATE MODEL file AS CP(TTM(x, '{path}', mode => 'j'), rank => 1)")
    with arraydb.connect() as other:
        db["elsewhere"] = arraydb.cp(stored(other), 1)
    assert set(behind(db).values()) == {None}
    for name, cause in {
        "memory": "in memory",
        "parameter": "in memory",
        "file": "a file",
        "elsewhere": "other",
    }.items():
        with pytest.raises(arraydb.QueryError, match=f"'{name}' cannot be refreshed.*{cause}"):
            db.refresh(name)
    with pytest.raises(arraydb.QueryError, match="only a model"):
        db.refresh("x")


@pytest.mark.served_too
@pytest.mark.parametrize(
    ("term", "error", "message"),
    [
        ({"query": "FROM CP('{path}', rank => 1)", "parameters": []}, arraydb.AccessError, "reads no file"),
        ({"operator": "cp", "arguments": ["{path}"], "options": {}}, arraydb.AccessError, "reads no file"),
        ({"query": "DROP ARRAY x", "parameters": []}, arraydb.QueryError, "one query"),
        ({"operator": "cp", "arguments": [{"array": ["O", [1], ""]}], "options": {}}, arraydb.DataError, "damaged"),
        (7, arraydb.DataError, "damaged"),
        (None, arraydb.QueryError, "does not record how it was made"),
    ],
)
def test_a_record_from_outside_runs_only_queries_of_the_database(db, tmp_path, term, error, message):
    np.save(path := tmp_path / "own.npy", X)
    model = arraydb.cp(stored(db), 1)
    record = model.__arraydb_plan__().value.record
    if term is None:  # As in the release.
        del record["definition"]
    else:
        record["definition"]["term"] = json.loads(json.dumps(term).replace("{path}", str(path)))
    db["m"] = model
    db["x"].append(X[24:], along="time")
    with pytest.raises(error, match=message):
        db.refresh("m")
    assert "x" in db


def test_a_model_that_is_replaced_meanwhile_is_not_overwritten(tmp_path, monkeypatch):
    with arraydb.connect(tmp_path / "d") as db, arraydb.connect(tmp_path / "d") as other:
        db["m"] = arraydb.cp(stored(db), 2)
        db["x"].append(X[24:], along="time")
        replacement, store_cells = arraydb.cp(X, 1), create.store_cells

        def interfere(*arguments, **options):
            monkeypatch.undo()
            other["m"] = replacement
            store_cells(*arguments, **options)

        monkeypatch.setattr(create, "store_cells", interfere)
        with pytest.raises(arraydb.ConflictError):
            db.refresh("m")
        assert db["m"].ranks == (1, 1, 1)


def test_a_source_of_another_order_is_refused(db):
    db["m"] = arraydb.cp(stored(db), 1)
    db["x"] = X[0]
    with pytest.raises(arraydb.QueryError, match="no longer suits it"):
        db.refresh("m")


def test_a_fresh_fit_replaces_a_poor_start(db):
    """The old factors are orthogonal to the strong new component, so no sweep from them would find it."""
    old, new = np.zeros((2, 3, 3, 3))
    old[0, 0, 0], new[0, 0, 0], new[2, 2, 2] = 1, 1, 5
    db["m"] = arraydb.cp(stored(db, old), 1)
    db["x"][...] = new
    assert db.refresh("m").weights == pytest.approx([5])
