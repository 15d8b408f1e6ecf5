"""A PARAFAC2 model in SQL, in files, in the shell, in other libraries and on a cluster."""

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from rich.console import Console
from tensorly.parafac2_tensor import parafac2_to_tensor

import arraydb
from arraydb.shell.output.sparklines import model_summary
from arraydb_storage import Checkpoint
from clusters import cluster
from planted_parafac2 import chromatograms, values_of

X = chromatograms()[0]
NAMES = [f"s{number}" for number in range(len(X))]
RUNS = xarray.DataArray(X, {"sample": NAMES, "time": np.arange(40) / 2, "mass": 50 + np.arange(15)}, name="v")
FIT = "PARAFAC2(runs, rank => 3, varying => 'time', across => 'sample', nonnegative => ['sample'])"


@pytest.fixture
def model(db):
    db["runs"] = RUNS
    db.sql(f"CREATE MODEL m AS {FIT}")
    return db["m"]


@pytest.mark.served_too
def test_a_stored_model_is_queried(db, model):
    assert db.sql("FROM m.factor_time").dims == ("sample", "time", "component")
    assert_allclose(db.sql("FROM RECONSTRUCT(m)").to_numpy(), values_of(model))
    assert_allclose(db.sql("FROM RESIDUALS(m, runs[::-2])").to_numpy(), (X - values_of(model))[::-2], atol=1e-12)
    assert dict(db.sql("DESCRIBE m").fetchall())["kind"] == "parafac2"
    assert "'time' varies across 'sample'" in db.sql(f"EXPLAIN {FIT}").to_text()
    rows = db.sql("SELECT slice, label, v FROM m WHERE slice_label = 's3' AND component = 1").fetchall()
    assert rows[1] == (3, "0.5", model.factors[1][3, 1, 1]) and len(rows) == 40
    assert db.sql("SELECT count(*) FROM m WHERE slice IS NULL").fetchone() == (3 * (10 + 15),)


def test_a_model_is_exported_and_drawn(db, model, tmp_path, monkeypatch, pyplot):
    monkeypatch.chdir(tmp_path)
    for suffix in "npz", "mat", "nc", "csv":
        db.sql(f"COPY m TO 'm.{suffix}'")
    for suffix in "npz", "mat", "nc":
        db.sql(f"COPY from_{suffix} FROM 'm.{suffix}'")
        assert_array_equal(db[f"from_{suffix}"].factors[1], model.factors[1])
    with xarray.open_dataset("m.nc") as file:
        product = file.weights * file.factor_sample * file.factor_time * file.factor_mass
        assert_allclose(product.sum("component", skipna=False).transpose(*RUNS.dims), values_of(model))
    rows = db.sql("SELECT v FROM 'm.csv' WHERE slice_label = 's0' AND component = 2").fetchall()
    assert_allclose(np.ravel(rows), model.factors[1][0, :, 2])
    assert_array_equal(model.plot().axes[1].lines[4].get_ydata(), model.factors[1][1, :, 1])
    assert model.plot(map=["time", "sample"]).axes[0].collections[0].get_array().shape == (40, 10)
    with (console := Console(width=100)).capture() as shown:
        console.print(*model_summary(model, 100, 10))
    assert "PARAFAC2 model of runs@1" in shown.get() and "time (40)" in shown.get()


def test_models_are_matched_over_the_modes_that_do_not_vary(db, model):
    found = db.sql("FROM MATCH(m, PARAFAC2(runs, rank => 3, nonnegative => true))").to_numpy()
    assert "congruence_time" not in found.dtype.names and (found["congruence"] > 0.99).all()


def test_a_refreshed_model_keeps_its_order_and_signs(db, model):
    more = RUNS[:4].assign_coords(sample=list("abcd"))
    lightest = model.weights[2] * model.factors[1][:4, :, 2, None] * model.factors[2][:, 2]
    db["runs"].append(more + lightest, "sample")
    db.sql("REFRESH MODEL m")
    assert db["m"].weights.argmax() == 2 and db["m"].shape == (14, 40, 15)
    assert (np.vecdot(db["m"].factors[2].T, model.factors[2].T) > 0.99).all()


def test_conversion_to_and_from_tensorly(model):
    theirs = model.to_tensorly()
    assert_allclose(parafac2_to_tensor(theirs), np.nan_to_num(values_of(model)), atol=1e-8)
    assert_allclose(arraydb.as_model(theirs).factors[1], model.factors[1], atol=1e-8)
    assert arraydb.parafac2(X, init=theirs, nonnegative=[0]).fit == pytest.approx(model.fit, abs=1e-6)


@pytest.mark.parametrize("nonnegative", [["sample"], True])
@pytest.mark.parametrize("holes", [0, 0.1])
def test_a_fit_starts_from_a_model_of_other_samples(db, nonnegative, holes):
    runs = RUNS.where(np.random.default_rng(0).random(X.shape) >= holes)
    earlier = arraydb.parafac2(runs[:7, :36, 1:], 3, nonnegative=nonnegative)
    later = runs[::-1, :, ::-1].transpose("mass", "sample", "time")
    warm, fresh = (
        arraydb.parafac2(later, init=earlier, nonnegative=nonnegative),
        arraydb.parafac2(runs, 3, nonnegative=nonnegative),
    )
    assert warm.starts == 1 and warm.factors[2].shape == (10, 40, 3) and warm.fit == pytest.approx(fresh.fit, abs=2e-5)


def test_a_fit_resumes_from_a_checkpoint(tmp_path, monkeypatch):
    save = Checkpoint.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with arraydb.connect(tmp_path / "test.adb", checkpoint_seconds=0) as db:
        db["runs"] = RUNS
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Checkpoint, "save", save_and_stop)
            db.sql(f"CREATE MODEL m AS {FIT}")
        db.sql(f"CREATE MODEL m AS {FIT}")
        assert "resumed" in db["m"].stats
        assert_allclose(db["m"].factors[1], arraydb.parafac2(X, 3, nonnegative=[0]).factors[1], atol=1e-3)


def test_the_passes_run_on_a_cluster(tmp_path):
    x, path = chromatograms((12, 60, 50), ragged=False)[0], tmp_path / "test.adb"
    with cluster(2) as workers, arraydb.connect(path) as here:
        here.create("whole", x, chunks=(4, 30, 25))
        here.create("holed", np.where(np.random.default_rng(0).random(x.shape) < 0.05, np.nan, x), chunks=(4, 30, 25))
        with arraydb.connect(path, cluster=workers.address, distribute="always") as there:
            for name in "whole", "holed":
                ours, theirs = (arraydb.parafac2(db[name], 3, nonnegative=[0]) for db in (here, there))
                assert theirs.stats["tasks"] > 0
                assert_allclose(theirs.factors[1], ours.factors[1], atol=1e-4)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("PARAFAC2(runs[0], rank => 2)", "has 2 dimension.*needs 3"),
        ("PARAFAC2(runs, rank => 16)", "'mass' has 15 position"),
        ("PARAFAC2(runs, rank => 2, varying => 'tiem')", "did you mean 'time'"),
        ("PARAFAC2(runs, rank => 2, varying => 'time', across => 1)", "both 'time'"),
        ("PARAFAC2(runs[:, 31:], rank => 9)", "the slice of 'sample' at . has values at only"),
        ("PARAFAC2(runs, rank => 2, init => m)", "has 3 components"),
        ("PARAFAC2(runs, varying => 'mass', init => m)", "'time' varies across 'sample'"),
        ("PARAFAC2(runs, rank => 3, init => CP(runs, rank => 3))", "only from another PARAFAC2"),
    ],
)
def test_bad_requests_name_their_cause(db, model, query, message):
    with pytest.raises(arraydb.Error, match=message):
        db.sql(query)
