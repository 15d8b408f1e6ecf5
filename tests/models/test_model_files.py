"""A model's file, read back by COPY: it is the same model, and a damaged or altered file is refused."""

import base64
import json
import zlib

import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_array_equal

import arraydb

SUFFIXES = ["npz", "mat", "nc", "csv", "tsv", "parquet", "arrow"]
X = np.random.default_rng(0).random((6, 4, 5))
X[1, 2, 3] = X[4] = np.nan
FITS = [
    "CP(SCALE(CENTER(x, mode => 'time'), mode => 'site'), rank => 2, max_iter => 3)",
    "TUCKER((SELECT v::float AS v FROM x[:1]), rank => [1, 2, 2])",
    "PCA(x[:4], mode => 'time', rank => 2)",
    "TT(x[2:4], rank => 2)",
    "PARAFAC2(x[:4], rank => 2, varying => 'depth', across => 'time', max_iter => 3, starts => 1)",
]


@pytest.fixture
def labelled(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = {
        "time": pd.date_range("2024-01-01", periods=6),
        "site": ["=1+1", "007", "a,b", "é"],
        "wet": ("site", [True, False, True, True]),
        "depth": ("depth", np.arange(5) / 3, {"units": "m"}),
    }
    db["x"] = xarray.DataArray(X, labels, ["time", "site", "depth"], attrs={"units": "K"})
    return db


def assert_same_model(db, one, other):
    first, second = db[one], db[other]
    assert first.summary() == second.summary()
    assert db.sql(f"SHOW METADATA OF {one}").fetchall() == db.sql(f"SHOW METADATA OF {other}").fetchall()
    for name, part in first.parts.items():
        assert_array_equal(second.parts[name], part, strict=True)
    xarray.testing.assert_identical(*(arraydb.reconstruct(each).to_xarray() for each in (first, second)))


@pytest.mark.parametrize("fit", FITS)
def test_every_format_gives_the_model_back(labelled, fit):
    labelled.sql(f"CREATE MODEL m AS {fit}")
    for suffix in SUFFIXES if fit == FITS[0] else SUFFIXES[:4]:
        labelled.sql(f"COPY m TO 'm.{suffix}'; COPY back FROM 'm.{suffix}' (replace)")
        assert_same_model(labelled, "m", "back")


@pytest.mark.served_too
@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_a_model_that_is_read_back_can_be_refreshed_only_in_its_own_database(db, labelled, suffix):
    db.sql(f"CREATE MODEL m AS CP(x, rank => 1); COPY m TO 'm.{suffix}'; COPY back FROM 'm.{suffix}'")
    assert_same_model(db, "m", "back")
    db.sql("UPDATE x SET v = 2 * v")
    assert db.refresh("back").weights == pytest.approx(2 * db["m"].weights, rel=1e-3)
    with pytest.raises(arraydb.ConflictError):
        db.sql(f"COPY back FROM 'm.{suffix}'")
    with arraydb.connect() as other, pytest.raises(arraydb.QueryError, match="another database"):
        other["x"] = X
        other.sql(f"COPY m FROM 'm.{suffix}'; REFRESH MODEL m")


def test_the_arrays_and_rows_can_still_be_read(labelled):
    labelled.sql("CREATE MODEL m AS CP(x, rank => 1); COPY m TO 'm.npz'; COPY m TO 'm.csv'; COPY x TO 'x.npz'")
    labelled.sql("COPY w FROM 'm.npz' (variable 'weights'); CREATE TABLE t AS FROM 'm.csv'; COPY y FROM 'x.npz'")
    assert_array_equal(labelled["w"][:], labelled["m"].weights)
    assert labelled.sql("SELECT count(*) FROM t").fetchone() == (16,)
    with pytest.raises(arraydb.Error):  # The description is not an array.
        labelled.sql("COPY m TO 'm.mat'; FROM 'm.mat'")
    with pytest.raises(arraydb.QueryError, match="holds none"):
        labelled.sql("COPY m FROM 'x.npz' (replace)")


def test_sorted_rows_are_refused(labelled):
    labelled.sql("COPY CP(x, rank => 2) TO 'm.csv'; COPY (FROM 'm.csv' ORDER BY v) TO 'sorted.csv'")
    with pytest.raises(arraydb.DataError, match="changed or reordered"):
        labelled.sql("COPY m FROM 'sorted.csv'")


def resized(arrays, description, part, axis, length):
    schema = json.loads(description["parts"][part]["schema"])
    schema["dimensions"][axis] |= {"length": length, "labels": []}
    description["parts"][part]["schema"] = json.dumps(schema)


def with_listed_holes(description, numbers):
    schema = {
        "dimensions": [{"name": "d0", "length": len(numbers), "start": 0, "unbounded": False, "labels": []}],
        "attributes": [{"name": "v", "type": "int64"}],
        "metadata": {},
    }
    description["parts"].popitem()
    data = base64.b64encode(np.array(numbers, np.int64)).decode()
    description["parts"]["missing_cells"] = {"schema": json.dumps(schema), "bytes": data}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda a, d: a.update(weights=a["weights"] * 2), "changed or reordered"),
        (lambda a, d: a.update(weights=a["weights"] * np.inf), "infinite"),
        (lambda a, d: a.update(weights=a["weights"][:1]), "should hold 2 real numbers"),
        (lambda a, d: a.update(weights=a["weights"].astype(complex)), "real numbers"),
        (lambda a, d: a.pop("factor_site"), "damaged"),
        (lambda a, d: resized(a, d, "weights", 0, 3), "does not suit"),
        (lambda a, d: resized(a, d, "factor_site", 1, 1), "does not suit"),
        (lambda a, d: resized(a, d, "offset_1", 0, 2), "does not suit"),
        (lambda a, d: resized(a, d, "factor_site", 0, 10**12), "raise memory_limit"),
        (lambda a, d: with_listed_holes(d, [3, 120]), "missing cells"),
        (lambda a, d: with_listed_holes(d, [5, 3]), "missing cells"),
        (lambda a, d: d["record"].update(history="long"), "'history'"),
        (lambda a, d: d["record"].update(family="other"), "model family"),
        (lambda a, d: d["record"]["options"].update(loss="other"), "loss"),
        (lambda a, d: d.update(format=2), "upgrade"),
    ],
)
def test_a_damaged_file_is_refused(labelled, damage, message):
    labelled.sql(f"COPY {FITS[0]} TO 'm.npz'")
    with np.load("m.npz") as file:
        arrays = dict(file)
    description = json.loads(zlib.decompress(base64.b64decode(arrays["arraydb_model"].item())))
    damage(arrays, description)
    arrays["arraydb_model"] = base64.b64encode(zlib.compress(json.dumps(description).encode()))
    np.savez("m.npz", **arrays)
    with pytest.raises((arraydb.DataError, arraydb.LimitError), match=message):
        labelled.sql("COPY m FROM 'm.npz'")
    assert "m" not in labelled
