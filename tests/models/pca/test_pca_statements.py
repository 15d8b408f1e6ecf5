"""A PCA model in SQL: its parts and their labels, warm starts, checkpoints, exports, pictures and errors."""

import numpy as np
import pytest
import scipy.io
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from rich.console import Console

import arraydb
from arraydb.shell.output.sparklines import model_summary
from arraydb_storage import Checkpoint

RANDOM = np.random.default_rng(0)
PATTERNS = np.linalg.qr(RANDOM.standard_normal((42, 3))).Q.T
VALUES = RANDOM.standard_normal((20, 3)) * [9, 5, 2] @ PATTERNS + 0.01 * RANDOM.standard_normal((20, 42)) + 280
VALUES[:, :3] = np.nan
SST = xarray.DataArray(
    VALUES.reshape(20, 6, 7).transpose(1, 0, 2),
    {
        "time": np.datetime64("2020-01-01", "us") + np.arange(20) * np.timedelta64(1, "D"),
        "nav_lat": (("y", "x"), np.arange(42.0).reshape(6, 7)),
    },
    ["y", "time", "x"],
    "tos",
    {"units": "K"},
)
FIT = "CREATE MODEL e AS EOF(sst, mode => 'time', rank => 3)"


@pytest.mark.served_too
def test_a_stored_model_has_labelled_parts_and_gives_the_data_back(db):
    db["sst"] = SST
    db.sql(FIT)
    model = db["e"]
    scores, patterns, mean = (db.sql(f"FROM e.{name}").to_xarray() for name in ("scores", "patterns", "mean"))
    assert (model.kind, model.dims, model.ranks) == ("pca", SST.dims, (3,))
    assert (scores.dims, patterns.dims) == (("time", "component"), ("component", "y", "x"))
    assert (scores.attrs["units"], mean.attrs["units"], "units" in patterns.attrs) == ("K", "K", False)
    assert_array_equal([patterns.nav_lat, mean.nav_lat], [SST.nav_lat] * 2)
    assert_array_equal(scores.time, SST.time)
    assert_allclose(mean, SST.mean("time"))
    modelled = (mean + xarray.dot(scores, patterns, dim="component")).transpose(*SST.dims)
    assert_allclose(modelled, SST, atol=0.05)
    assert_allclose(db.sql("FROM RECONSTRUCT(e)").to_numpy(), modelled)
    assert db.sql("SELECT count(v) FROM RECONSTRUCT(e)").fetchone() == (20 * 39,)
    assert db.sql("SELECT count(v) FROM e.patterns WHERE nav_lat < 5").fetchone() == (3 * 2,)
    assert_allclose(db.sql("FROM RESIDUALS(e, sst)").to_numpy(), SST - modelled, atol=1e-10)
    moved = SST.transpose("x", "y", "time")[..., ::-2]
    assert_allclose(arraydb.residuals(model, moved).to_numpy(), moved - modelled, atol=1e-10)
    assert_allclose(db.sql("FROM e").to_numpy()["v"], scores.values.ravel())
    assert db.sql("SHOW MODELS").fetchone()[:4] == ("e", 1, "pca", "3")
    assert dict(db.sql("DESCRIBE e").fetchall())["kind"] == "pca"
    assert "samples: time (20); features: y, x (42)" in db.sql("EXPLAIN PCA(sst, mode => 1, rank => 2)").to_text()
    db["sent"] = arraydb.pca(SST, 3, "time")
    assert_allclose(db.sql("FROM RECONSTRUCT(sent)").to_numpy(), modelled)
    db.sql("CREATE MODEL again AS PCA(sst, init => e)")
    assert_allclose(db.sql("FROM again.explained").to_numpy(), model.explained)


def test_scaled_data_comes_back_in_its_own_units(db):
    db["sst"] = SST
    db.sql("CREATE MODEL e AS PCA(SCALE(CENTER(sst, mode => 'time'), mode => 'x'), mode => 'time', rank => 3)")
    assert_allclose(db.sql("FROM RECONSTRUCT(e)").to_numpy(), SST, atol=0.05)
    assert "units" not in db.sql("FROM e.scores").to_xarray().attrs


def test_a_matrix_has_loadings_on_both_sides():
    model = arraydb.pca(VALUES[:, 3:6], 3, 0)
    assert_array_equal(model.loadings()["v"], np.append(model.scores, model.patterns.T))


@pytest.mark.parametrize("holes", [False, True])
@pytest.mark.parametrize("method", ["auto", "krylov"])
def test_a_warm_start_keeps_order_and_signs(method, holes):
    random = np.random.default_rng(1)
    more = random.standard_normal((60, 3)) * [1, 2, 20] @ PATTERNS + 280
    grown = np.vstack([VALUES, more])[:, 3:]
    grown[random.random(grown.shape) < 0.05 * holes] = np.nan
    old = arraydb.pca(VALUES[:, 3:], 3, 0)
    warm, cold = arraydb.pca(grown, init=old, method=method), arraydb.pca(grown, 3, 0)
    assert (np.sum(warm.patterns * old.patterns, 1) > 0.8).all() and warm.explained.argmax() == 2
    assert_allclose(np.sort(warm.explained)[::-1], cold.explained, atol=1e-6)
    assert_allclose(arraydb.reconstruct(warm).to_numpy(), arraydb.reconstruct(cold).to_numpy(), atol=1e-3)
    assert (np.sum(arraydb.pca(grown, 4, init=old, method=method).patterns[:3] * old.patterns, 1) > 0.8).all()


def test_a_weighted_model_is_refreshed_in_its_own_order(db):
    more = np.random.default_rng(1).standard_normal((60, 3)) * [1, 2, 20] @ PATTERNS + 280
    db.sql("CREATE ARRAY x <v: double> [time=0:*; place=0:38]")
    db["x"].append(VALUES[:, 3:])
    db["w"] = xarray.DataArray(np.linspace(1, 2, 39), dims="place")
    db.sql("CREATE MODEL e AS EOF(x, mode => 'time', rank => 3, weights => w)")
    old = db["e"]
    db["x"].append(more[:, 3:])
    db.sql("REFRESH MODEL e")
    new, fresh = db["e"], arraydb.pca(db["x"], 3, "time", weights=db["w"])
    assert new.scores.shape == (80, 3) and new.explained.argmax() == 2
    assert (np.sum(new.patterns * old.patterns * np.linspace(1, 2, 39), 1) > 0.8).all()
    assert_allclose(np.sort(new.explained)[::-1], fresh.explained)


@pytest.mark.parametrize("holes", [False, True])
def test_a_fit_resumes_from_a_checkpoint(tmp_path, monkeypatch, holes):
    save, statement = Checkpoint.save, "CREATE MODEL m AS PCA(x, mode => 0, rank => 2, method => 'krylov')"
    matrix = np.random.default_rng(0).standard_normal((80, 100)) * 0.95 ** np.arange(100)
    matrix[0, 50] = np.nan if holes else 0

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with arraydb.connect(tmp_path / "test.adb", checkpoint_seconds=0) as db:
        db["x"] = matrix
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Checkpoint, "save", save_and_stop)
            db.sql(statement)
        db.sql(statement)
        whole = arraydb.pca(matrix, 2, 0, method="krylov")
        assert "resumed" in db["m"].stats and db["m"].iterations == whole.iterations
        assert_allclose(db["m"].patterns, whole.patterns, atol=1e-10)


def test_a_model_is_exported_and_drawn(db, tmp_path, monkeypatch, pyplot):
    monkeypatch.chdir(tmp_path)
    db["sst"] = SST
    db.sql(FIT + "".join(f"; COPY e TO 'e.{suffix}'" for suffix in ("npz", "mat", "nc", "csv")))
    model = db["e"]
    with np.load("e.npz") as file, xarray.open_dataset("e.nc") as dataset:
        for patterns in file["patterns"], scipy.io.loadmat("e.mat", simplify_cells=True)["M"]["patterns"]:
            assert_array_equal(patterns, model.patterns)
        assert_array_equal(dataset.patterns, model.patterns)
        assert dataset.scores.units == "K" and dataset.patterns.nav_lat.shape == (6, 7)
    rows = [line.split(",") for line in (tmp_path / "e.csv").read_text().splitlines()]
    assert_allclose([float(row[-1]) for row in rows if row[0] == "explained"], model.explained)
    first = model.plot().axes[0]
    assert first.get_title() == f"component 0 ({model.explained[0]:.1%})"
    assert_array_equal(first.collections[0].get_array().filled(np.nan), model.patterns[0])
    with pytest.raises(arraydb.QueryError, match="not one of each"):
        model.plot(map=["time", "x"])
    with (console := Console(width=80)).capture() as shown:
        console.print(*model_summary(model, 80, 10))
    assert f"{model.explained[1]:.4g}" in shown.get()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("PCA(sst, rank => 2)", "mode is required"),
        ("PCA(sst, mode => 'tiem', rank => 2)", "did you mean 'time'"),
        ("PCA(sst, mode => [0, 1, 2], rank => 1)", "leave at least one"),
        ("PCA(sst, mode => 'time', rank => 21)", "at most 20"),
        ("PCA(sst, mode => ['x', 'y'], rank => 2, init => e)", "lie along time"),
        ("PCA(sst[:1], mode => 'time', rank => 5)", "4 feature.s. have values"),
        ("PCA(sst, init => CP(sst, rank => 1))", "only from another PCA model"),
        ("PCA(sst, mode => 1, rank => 1, starts => 2)", "no option 'starts'"),
        ("PCA((SELECT exp(tos * 9) FROM sst), mode => 1, rank => 1)", "infinite|overflow"),
        ("PCA((SELECT nullif(tos, tos) FROM sst), mode => 1, rank => 1)", "every cell is NULL"),
    ],
)
def test_wrong_requests_are_refused(db, call, message):
    db["sst"] = SST
    db.sql(FIT)
    with pytest.raises(arraydb.Error, match=message):
        db.sql(f"CREATE MODEL wrong AS {call}")
