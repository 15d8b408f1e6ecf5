import json

import numpy as np
import pandas as pd
import pytest
import pyttb
import scipy.io
import tensorly
import xarray

import arraydb
import textbook
from textbook import g

SITES = ["north", "=süd", "7"]


@pytest.fixture(params=["CP(x, rank => 2)", "TUCKER(x, rank => [2, 3, 1])"])
def m(db, request):
    times = xarray.date_range("2000-02-29", periods=4, calendar="360_day", use_cftime=True)
    labels = {"site": SITES, "wet": ("site", [True, False, True]), "time": times}
    db["x"] = xarray.DataArray(g(3, 4, 5), labels, ["site", "time", "component"])
    db.sql(f"CREATE MODEL m AS {request.param}")
    return db["m"]


def first(model):
    return ("weights", model.weights) if model.kind == "cp" else ("core", model.core)


@pytest.mark.parametrize("library", ["tensorly", "pyttb"])
def test_a_model_goes_there_and_back(db, m, library):
    theirs, full = getattr(m, f"to_{library}")(), textbook.full(m)
    np.testing.assert_allclose(theirs.to_tensor() if library == "tensorly" else theirs.full().double(), full)
    db["back"] = theirs
    for result in (
        arraydb.reconstruct(theirs),
        db.sql("FROM RECONSTRUCT(?)", [theirs]),
        db.sql("FROM RECONSTRUCT(back)"),
    ):
        np.testing.assert_allclose(result, full)
    again = getattr(arraydb, m.kind)(db["x"], m.ranks[0] if m.kind == "cp" else m.ranks, init=theirs, max_iter=1)
    assert again.fit == pytest.approx(m.fit, abs=1e-4)
    ours = arraydb.as_model(theirs)
    (theirs.factors if library == "tensorly" else theirs.factor_matrices)[0][:] = 0
    np.testing.assert_array_equal(ours.factors[0], m.factors[0])
    assert m.factors[0].any()


def test_a_foreign_model_has_no_fit(db, pyplot):
    db["m"] = tensorly.cp_tensor.CPTensor((None, [np.ones((2, 1), int), g(3, 1)]))
    assert np.isnan(db["m"].fit) and "no fit" in repr(db["m"]) and len(db["m"].plot().axes) == 2
    assert db.sql("SHOW MODELS").fetchone()[4:6] == ("a TensorLy model", None)
    assert dict(db.sql("DESCRIBE m").fetchall())["fit"] is None


def test_a_sparse_core():
    core = pyttb.sptensor(np.array([[0, 1]]), np.array([[3.0]]), (2, 2))
    np.testing.assert_allclose(arraydb.reconstruct(pyttb.ttensor(core, [np.eye(2, order="F")] * 2)), [[0, 3], [0, 0]])


@pytest.mark.parametrize(
    ("factor", "message"), [(g(3, 2) * 1j, "real"), (g(3, 2) * np.inf, "finite"), (g(3, 1), "has 2, 2 x 2, 3 x 1")]
)
def test_a_broken_model_is_refused(factor, message):
    theirs = tensorly.cp_tensor.CPTensor((None, [g(2, 2), g(3, 2)]))
    theirs.factors[1] = factor
    with pytest.raises(arraydb.DataError, match=message):
        arraydb.as_model(theirs)
    with pytest.raises(arraydb.QueryError, match="is not a model"):
        arraydb.as_model(factor)


def test_xarray_and_netcdf(db, m, tmp_path):
    dataset = m.to_xarray()
    product = xarray.dot(*dataset.data_vars.values(), dim=set(dataset.dims) - set(m.dims))
    np.testing.assert_allclose(product.transpose(*m.dims), textbook.full(m))
    assert dataset.site.values.tolist() == SITES and str(dataset.time.values[1]) == "2000-02-30 00:00:00"
    db.sql("COPY m TO ?", [tmp_path / "m.nc"])
    xarray.testing.assert_identical(xarray.load_dataset(tmp_path / "m.nc"), dataset)


def test_npz(db, m, tmp_path):
    db.sql("COPY m TO ?", [tmp_path / "m.npz"])
    with np.load(tmp_path / "m.npz") as file:
        for name, values in [first(m), *zip([f"factor_{dim}" for dim in file["dims"]], m.factors, strict=True)]:
            np.testing.assert_array_equal(file[name], values)
        assert file["labels_site"].tolist() == SITES and json.loads(str(file["record"]))["fit"] == m.fit


def test_mat(db, m, tmp_path):
    db.sql("COPY m TO ?", [tmp_path / "m.mat"])
    file = scipy.io.loadmat(tmp_path / "m.mat")
    struct = file["M"][0, 0]
    factors = list(struct["u"][:, 0])
    if m.kind == "cp":
        theirs = pyttb.ktensor(factors, struct["lambda"][:, 0])
    else:
        theirs = pyttb.ttensor(pyttb.tensor(struct["core"][0, 0]["data"]), factors)
    np.testing.assert_allclose(theirs.full().double(), textbook.full(m))
    assert file["label_names"][0, 0] == "site" and [each[0] for each in file["labels"][0, 0][:, 0]] == SITES


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_long_form_loses_nothing(db, m, tmp_path, suffix):
    db.sql("COPY m TO ?", [path := tmp_path / f"m.{suffix}"])
    rows, (name, values) = getattr(pd, f"read_{suffix}")(path), first(m)
    own = rows[rows.part == name]
    places = own[["component"] if m.kind == "cp" else [f"component_{dim}" for dim in m.dims]].to_numpy(int)
    np.testing.assert_allclose(own.v, values[tuple(places.T)])
    np.testing.assert_allclose(rows.v[rows.part != name], m.loadings()["v"])
    assert len(own) == values.size and rows.label[0] == "north" and rows.label_wet.count() == m.factors[0].size


@pytest.mark.parametrize("suffix", ["npz", "mat", "nc", "csv"])
def test_a_failed_export_leaves_the_old_file(db, tmp_path, monkeypatch, suffix):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / f"m.{suffix}").write_text("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(arraydb.InputOutputError, match="No space"):
        db.sql("COPY CP([1, 2], rank => 1) TO ?", [path])
    assert path.read_text() == "old" and not list(tmp_path.glob(".arraydb*"))


def test_a_format_that_cannot_hold_a_model_is_refused(db, tmp_path):
    with pytest.raises(arraydb.QueryError, match=r"use \.npz"):
        db.sql("COPY CP([1, 2], rank => 1) TO ?", [tmp_path / "m.npy"])


@pytest.mark.parametrize("across", [1, [0, 1, 2]])
def test_offsets_and_scales_go_with_a_model(db, tmp_path, monkeypatch, across):
    monkeypatch.chdir(tmp_path)
    db["x"] = g(3, 4, 5)
    db.sql("CREATE MODEL m AS CP(SCALE(CENTER(x, mode => ?), mode => 2), rank => 1)", [across])
    db.sql("; ".join(f"COPY m TO 'm.{suffix}'" for suffix in ("npz", "mat", "nc", "csv")))
    full, original = textbook.full(db["m"]), arraydb.reconstruct(db["m"]).to_numpy()
    with np.load("m.npz") as npz:
        for file in (npz, scipy.io.loadmat("m.mat"), xarray.load_dataset("m.nc")):
            scaled = xarray.DataArray(full, dims=db["m"].dims) * file["scale_2"]
            np.testing.assert_allclose(scaled + file["offset_1"], original)
    offsets = pd.read_csv("m.csv").query("part == 'offset_1'").v
    np.testing.assert_allclose(offsets, g(3, 4, 5).mean(tuple(np.atleast_1d(across))).ravel())
