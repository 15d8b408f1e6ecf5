"""Attributes that are not numbers."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import arraydb
from arraydb import DataError, QueryError

pytestmark = pytest.mark.served_too
ROWS = [(0, "é", date(2024, 1, 1), 1.5), (1, None, None, None), (4, "", date(1900, 2, 28), 2)]


def rows(db, text, *parameters):
    return db.sql(text, parameters).fetchall()


@pytest.fixture
def db(db):
    db.sql("""CREATE ARRAY a <name: text, day: date, v: double> [i=0:*:0:2];
              INSERT INTO a VALUES (0, 'é', '2024-01-01', 1.5), (1, NULL, NULL, NULL);
              INSERT INTO a VALUES (4, '', '1900-02-28', 2)""")
    return db


def test_they_are_kept_through_every_kind_of_change(db):
    db.sql("UPDATE a SET name = name || '!', day = day + 1 WHERE day > '2000-01-01'; DELETE FROM a WHERE name = ''")
    assert rows(db, "SELECT name, day FROM a") == [("é!", date(2024, 1, 2)), (None, None)]
    assert rows(db, "FROM a@3") == ROWS
    db.sql("ALTER ARRAY a RESTORE VERSION 3; VACUUM a KEEP 1")
    db.sql("BEGIN; INSERT INTO a (i, name) VALUES (2, 'gone'); ROLLBACK")
    db.sql("BEGIN; INSERT INTO a (i, name) VALUES (2, 'new'); INSERT INTO a (i, name) VALUES (3, 'newer'); COMMIT")
    assert rows(db, "SELECT name FROM a") == [("é",), (None,), ("new",), ("newer",), ("",)]
    db.sql("CREATE OR REPLACE ARRAY a AS SELECT upper(name) AS name FROM a")
    assert db["a"][2:4].tolist() == ["NEW", "NEWER"] and db["a"][0] == "É"


def test_they_survive_a_file_and_a_new_process(db, tmp_path):
    db.sql("COPY a TO ?; COPY b FROM ?", [str(tmp_path / "a.parquet")] * 2)
    assert rows(db, "FROM b") == ROWS
    with arraydb.connect(tmp_path / "own") as own:
        own["a"] = db.sql("FROM a")
    with arraydb.connect(tmp_path / "own") as own:
        assert rows(own, "FROM a") == ROWS and own["a"][:]["day"][0] == np.datetime64("2024-01-01")


def test_a_sparse_array_keeps_its_texts_when_its_chunks_change(db):
    db.sql("CREATE ARRAY s <word: text, lag: interval> [i=0:999999999; j=0:999999]")
    cells = "i * 49999, i * 7 % 999983, 'w' || i % 700, to_hours(i)"
    for start, stop in (0, 100), (100, 20000):
        db.sql(f"INSERT INTO s SELECT {cells} FROM range({start}, {stop}) r(i)")
    expected = [(f"w{i % 700}", timedelta(hours=i)) for i in range(20000)]
    assert rows(db, "SELECT word, lag FROM s") == expected


def test_the_time_of_each_maximum_can_be_stored(db):
    frame = pd.DataFrame({"site": ["a", "a", "b"], "time": pd.date_range("2024", periods=3), "v": [1, 5, 2]})
    db.create("log", frame, dims=["site", "time"], default=None)
    db.sql("CREATE ARRAY peaks AS SELECT site, arg_max(time, v) AS peak FROM log GROUP BY site")
    assert rows(db, "FROM peaks") == [("a", datetime(2024, 1, 2)), ("b", datetime(2024, 1, 3))]


def test_another_type_is_refused(db, tmp_path):
    db.sql("CREATE ARRAY t <at: timestamp> [i=0:*]")
    pd.DataFrame({"i": [0], "at": pd.date_range("2024", periods=1, tz="Asia/Tokyo")}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(DataError, match="cast it"):
        db.sql("COPY t FROM ?", [str(tmp_path / "t.parquet")])
    with pytest.raises(QueryError, match="not a number"):
        db.sql("FROM CP((SELECT name FROM a), rank => 1)")
    with pytest.raises(arraydb.Error):
        db.sql("CREATE ARRAY d <name: text DEFAULT 0> [i=0:1]")
    db.sql("INSERT INTO t VALUES (0, '2024-01-01')")
    with pytest.raises(arraydb.Error):
        db["t"][0] = 5


@pytest.mark.parametrize(
    "kind", ["TABLE t (i int, day date, lag interval)", "ARRAY t <day: date, lag: interval> [i=0:*]"]
)
def test_a_column_of_nulls_fits_any_type(db, tmp_path, kind):
    (tmp_path / "t.csv").write_text("i,day,lag\n0,,\n")
    db.sql(f"CREATE {kind}; COPY t FROM ?", [str(tmp_path / "t.csv")])
    db.sql("INSERT INTO t VALUES (1, NULL, NULL); INSERT INTO t SELECT 2, ?, ?", [None, None])
    for values in "(3, NULL, NULL), (4, 5, NULL)", "(3, timestamp '2024-01-01 10:00', NULL)":
        with pytest.raises(DataError, match="cannot be held as date"):
            db.sql(f"INSERT INTO t VALUES {values}")
    assert rows(db, "FROM t") == [(i, None, None) for i in range(3)]


@pytest.mark.parametrize(
    "kind", ["TABLE t (i int, code text, day timestamp_noleap)", "ARRAY t <code: text, day: timestamp_noleap> [i=0:*]"]
)
def test_a_csv_is_read_as_declared(db, tmp_path, kind):
    (tmp_path / "t.csv").write_text("i,code,day\n0,1.50,2024-03-01\n1,2,\n")
    db.sql(f"CREATE {kind}; COPY t FROM ?", [str(tmp_path / "t.csv")])
    assert rows(db, "FROM t") == [(0, "1.50", "2024-03-01 00:00:00"), (1, "2", None)]


def test_python_creates_assigns_and_appends_text(db):
    words = db.create("words", np.array([["a", "b"], ["c", "d"]]))
    words[0, 0] = "x.csv"
    words[1] = ["y", None]
    words[[0], [1]] = None
    words.append([["e", "f"]], along=0)
    assert words[:].tolist() == [["x.csv", None], ["y", None], ["e", "f"]]
    db.create("one", np.array("a"))[()] = "b"
    assert rows(db, "FROM one") == [("b",)] and type(words[0, 0]) is str
    db["copy"] = db["a"][:]
    assert rows(db, "FROM copy WHERE d0 IN (0, 1, 4)") == ROWS


def test_python_creates_assigns_and_appends_times(db):
    xarray = pytest.importorskip("xarray")
    days = np.array(["2024-01-01", "NaT", "NaT"], "M8[ns]")
    peaks = db.create("peaks", xarray.DataArray(days, {"site": ["a", "b", "c"]}, "site"))
    peaks[1] = date(2020, 2, 3)
    peaks.append(xarray.DataArray(days[:1], {"site": ["d"]}, "site"))
    first = datetime(2024, 1, 1)
    assert rows(db, "FROM peaks") == [("a", first), ("b", datetime(2020, 2, 3)), ("c", None), ("d", first)]


def test_times_of_a_zone_are_written_as_they_were_read(db):
    times = pd.date_range("2024", periods=2, tz="Asia/Tokyo")
    zoned = db.create("zoned", pd.DataFrame({"i": [0, 1], "at": times}), dims=["i"])
    zoned[:] = zoned[:][::-1]
    assert rows(db, "FROM zoned") == [(0, times[1]), (1, times[0])]
