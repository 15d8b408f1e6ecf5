import threading
from datetime import date

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import arraydb
from textbook import g


def rows(db, query="FROM a"):
    return db.sql(query).fetchall()


def size_on_disk(db):
    return sum(path.stat().st_size for path in db.database.store.path.rglob("*.seg"))


def test_insert_fills_overwrites_and_grows(db):
    db.sql("CREATE ARRAY a <v: double, n: int8 DEFAULT 7> [i=1:2; t=0:*]")
    db.sql("INSERT INTO a VALUES (1, 0, 0.5, NULL), (2, 3, NULL, 0); INSERT INTO a (t, v, i) VALUES (0, 9, 2)")
    assert rows(db) == [(1, 0, 0.5, None), (2, 0, 9.0, 7), (2, 3, None, 0)] and db["a"].shape == (2, 4)
    db.sql("INSERT INTO a SELECT i, t + 3, v, n + 1 FROM a WHERE i = 2")
    assert rows(db)[2:] == [(2, 3, 9.0, 8), (2, 6, None, 1)]
    np.testing.assert_equal(db["a"][0, :2]["n"], [np.nan, 7])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("INSERT INTO a VALUES (3, 1)", "3 is outside the dimension i=0:2"),
        ("INSERT INTO a VALUES (0.5, 1)", "0.5 cannot be held as int64, as the dimension 'i' needs"),
        ("INSERT INTO a VALUES (NULL, 1)", "no value for the dimension 'i'"),
        ("INSERT INTO a VALUES (1, 1), (1, 2)", r"two rows give the cell \(i=1\)"),
        ("INSERT INTO a VALUES (1, 1.5)", "1.5 cannot be held as int8"),
        ("INSERT INTO a VALUES (1)", "one value for each of i, n"),
        ("INSERT INTO a (n) VALUES (1)", "needs a value for the dimension 'i'"),
        ("UPDATE a SET n = n * 100", "200 cannot be cast to int8"),
        ("UPDATE a SET i = 1", "as it is a dimension"),
        ("ALTER ARRAY a SET LABELS OF i = ['a', 'b']", "3 positions, but 2 labels"),
        ("ALTER ARRAY a SET LABELS OF i = ['a', 'b', 'a']", "repeat"),
        ("ALTER ARRAY a SET LABELS OF i = ['a', 'b', NULL]", "cannot be NULL"),
        ("ALTER ARRAY a SET LABELS OF i = ['a', 'b', 1]", "not a list of numbers, of text or of times"),
        ("ALTER ARRAY a RENAME i TO n", "distinct"),
        ("ALTER ARRAY a RESTORE VERSION 9", "no version 9"),
        ("VACUUM a KEEP 0", "at least 1"),
    ],
)
def test_a_bad_change_changes_nothing(db, statement, message):
    db.sql("CREATE ARRAY a AS build(<n: int8> [i=0:2], i)")
    with pytest.raises(arraydb.Error, match=message):
        db.sql(statement)
    assert db["a"].version == 1 and rows(db) == [(0, 0), (1, 1), (2, 2)]


def test_concurrent_updates_are_not_lost(tmp_path):
    arraydb.connect(tmp_path).sql("CREATE ARRAY a AS build(<n: int> [i=0:0], 0)")

    def count():
        with arraydb.connect(tmp_path) as db:
            for _ in range(10):
                db.sql("UPDATE a SET n = n + 1; INSERT INTO a SELECT 0, max(n) + 1 FROM a")

    threads = [threading.Thread(target=count) for _ in range(3)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert rows(arraydb.connect(tmp_path)) == [(0, 60)]


def test_versions_share_chunks_until_vacuum(db):
    db.create("a", values := g(200, 200), chunks=(50, 200))
    first = size_on_disk(db)
    db.sql("UPDATE a SET v = v + 1 WHERE d0 = 7; ALTER ARRAY a RESTORE VERSION 1; UPDATE a SET v = -v WHERE v > 2")
    assert size_on_disk(db) < 1.3 * first and len(rows(db, "SHOW VERSIONS OF a")) == 4
    np.testing.assert_array_equal(db["a"][...], values)
    db.sql("UPDATE a SET v = v + 1")
    old = db.sql("FROM a@2")
    db.sql("VACUUM a KEEP 1")
    assert old[7, 0] == values[7, 0] + 1
    with pytest.raises(arraydb.NotFoundError):
        db.sql("FROM a@2")
    del old
    db.sql("VACUUM")
    assert size_on_disk(db) < 1.05 * first


def test_names_labels_and_metadata(db):
    db["a"] = np.arange(2)
    db.sql("""RENAME ARRAY a TO b; ALTER ARRAY b RENAME d0 TO day; ALTER ARRAY b RENAME ATTRIBUTE v TO rain;
              ALTER ARRAY b SET LABELS OF day = DATE '2020-01-31' + day;
              ALTER ARRAY b SET LABELS kind OF day = (VALUES ('wet'), ('dry'));
              ALTER ARRAY b SET METADATA (units 'mm', "Range" [0, 9], old 1); ALTER ARRAY b SET METADATA (old NULL)""")
    assert list(db) == ["b"] and db["b"].metadata == {"units": "mm", "Range": [0, 9]}
    assert rows(db, "SELECT *, kind FROM b") == [(date(2020, 1, 31), 0, "wet"), (date(2020, 2, 1), 1, "dry")]
    assert rows(db, "FROM b@1") == [(0, 0), (1, 1)] and ("units", "mm") in rows(db, "SHOW METADATA OF b")
    db.sql("ALTER ARRAY b DROP LABELS kind OF day; INSERT INTO b VALUES ('2020-02-05', 3), ('2020-01-31', 8)")
    assert db["b"][:].tolist() == [8, 1, 3] and list(db["b"].labels) == ["day"]


def test_appending_slices(db):
    values = g(2, 7)
    db.sql("CREATE ARRAY a <v: double> [i=0:1; t=10:*:0:3]")
    db["a"].append(values[:, 0])
    db["a"].append(values[:, 1:5])
    db["a"].append(values[:, 5:])
    np.testing.assert_array_equal(db["a"][...], values)
    assert rows(db, "SELECT max(t) FROM a") == [(16,)]
    with pytest.raises(arraydb.DataError, match="differ in 'i'"):
        db["a"].append(g(3, 1))


def test_appending_goes_by_labels(db):
    def part(days, sites):
        return xr.DataArray(
            [[10 * day + "ab".find(s) for s in sites] for day in days], {"day": days, "site": list(sites)}
        )

    db["a"] = part([1, 2], "ab")
    db["a"].append(part([3], "ba").T)
    assert db["a"].to_xarray().equals(part([1, 2, 3], "ab"))
    with pytest.raises(arraydb.ConflictError, match="already has day=3"):
        db["a"].append(part([3, 4], "ab"))
    with pytest.raises(arraydb.DataError, match="another grid"):
        db["a"].append(part([4], "ax"))


def test_rows_become_an_array(db, tmp_path):
    log = pd.DataFrame({"User": ["bo", "al", "bo", "bo"], "item": [30, 10, 10, 30], "n": [1, 2, 3, 4]})
    log.to_csv(path := tmp_path / "log.csv", index=False)
    for options, message in [
        ("default 0", "name its dimension columns"),
        ("dims ['user', 'itme']", "did you mean 'item'"),
        ("dims ['user', 'item'], default 0", r"two rows give the cell \(user='bo', item=30\)"),
        ("dims ['user', 'item'], aggregate 'sum'", "only 3 of 4 cells.*default 0"),
        ("dimz ['user']", "did you mean 'dims'"),
    ]:
        with pytest.raises(arraydb.Error, match=message):
            db.sql(f"COPY a FROM ? ({options})", [path])
    db.sql("COPY a FROM ? (dims ['user', 'item'], aggregate 'sum', default 0)", [path])
    assert db["a"][...].tolist() == [[2, 0], [3, 5]] and db["a"].labels["item"].tolist() == [10, 30]
    missing = db.create("b", log, dims=["item", "user"], aggregate="count", default=None)
    np.testing.assert_equal(missing[...], [[1, 1], [np.nan, 2]])
    with pytest.raises(arraydb.ConflictError, match=r"already has the cell \(user='al', item=10\)"):
        db.sql("COPY a FROM ? (append, aggregate 'sum')", [path])
    db["a"].append(pd.DataFrame({"item": [30, 20], "user": ["al", "cy"], "n": [6, 7]}))
    assert db["a"][...].tolist() == [[2, 6, 0], [3, 5, 0], [0, 0, 7]]


@pytest.mark.parametrize("suffix", ["nc", "zarr", "h5", "parquet", "arrow", "npz"])
def test_exports_come_back(db, tmp_path, suffix):
    db.sql("""CREATE ARRAY a <n: int16> [site=0:1; day=0:2]; ALTER ARRAY a SET LABELS OF site = ['=b', 'a'];
              ALTER ARRAY a SET LABELS OF day = TIMESTAMP '2001-01-01' + INTERVAL (day) DAY""")
    db["a"][...] = [[0, np.nan if suffix != "npz" else 1, 2], [3, 4, 0]]
    db.sql("COPY a TO $1; COPY b FROM $1", [tmp_path / f"a.{suffix}"])
    assert rows(db, "FROM b") == rows(db) and db["b"].attributes == {"n": "int16"}


def test_one_cell_of_an_unbounded_array_is_small(db):
    db.sql("CREATE ARRAY a <v: double> [i=0:*; j=0:*; k=0:*; l=0:*]; INSERT INTO a VALUES (900, 900, 900, 900, 1)")
    assert rows(db) == [(900, 900, 900, 900, 1.0)] and size_on_disk(db) < 8000


@pytest.mark.parametrize(
    "write",
    [
        "INSERT INTO a VALUES ('rye', 5)",
        "INSERT INTO a VALUES ('rye', 5) ON CONFLICT DO UPDATE SET v = v + excluded.v",
        "INSERT INTO a FROM more",
        "COPY a FROM '{folder}/more.csv' (append)",
        "COPY a FROM '{folder}/more.npz' (append, along 'item')",
    ],
)
def test_new_positions_get_null_further_labels_and_a_notice(db, tmp_path, caplog, write):
    db.sql(f"""CREATE ARRAY a (dims ['item']) AS FROM (VALUES ('oat', 1), ('tea', 2)) AS t (item, v);
               CREATE ARRAY more (dims ['item']) AS FROM (VALUES ('rye', 5)) AS t (item, v);
               COPY more TO '{tmp_path}/more.csv'; COPY more TO '{tmp_path}/more.npz';
               ALTER ARRAY a SET LABELS aisle OF item = [7, 8]""")
    with pytest.raises(arraydb.QueryError, match="no labels 'aisle' to order it by"):
        db["a"].append(db["more"], along="aisle")
    db.sql(write.format(folder=tmp_path))
    assert rows(db, "SELECT item, aisle, v FROM a") == [("oat", 7, 1), ("tea", 8, 2), ("rye", None, 5)]
    assert caplog.text.count("The labels 'aisle' are NULL at new positions of 'item'") == 1
