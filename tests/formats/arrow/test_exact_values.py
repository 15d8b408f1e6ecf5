"""Values come through Arrow, Parquet, pandas and Python's own objects unchanged, or are refused."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import cftime
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import arraydb
from arraydb import DataError
from arraydb_operators.expressions.python_values import to_python, unconverted, vector_of

BIG = 2**53 + 1
WRITERS = {
    "a.parquet": pq.write_table,
    "no_statistics.parquet": lambda table, path: pq.write_table(table, path, write_statistics=False),
    "a.feather": feather.write_feather,
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def column(db, source):
    result = db.sql("FROM ?", [source])
    return result.types[0], [row[0] for row in result]


def decimals(texts, type):
    return pa.table({"d": pa.array([text and Decimal(text) for text in texts], type)})


@pytest.mark.parametrize("name", [*WRITERS, None])
@pytest.mark.parametrize(
    ("texts", "given", "type"),
    [
        (["0.35", None, "-0.57"], pa.decimal128(10, 2), "float64"),
        (["0.35", "0.30000000000000004", None], pa.decimal128(38, 18), "float64"),
        (["0.35", "1e-30"], pa.decimal256(60, 40), "float64"),
        (["0.35", None], pa.decimal32(5, 2), "float64"),
        (["7", None], pa.decimal64(18, 0), "int64"),
        ([str(BIG), "-1", None], pa.decimal128(38, 0), "int64"),
        ([str(BIG), "1"], pa.decimal128(38, 9), "int64"),
        ([str(2**64 - 1), "0"], pa.decimal128(20, 0), "uint64"),
        (["1e30", "5"], pa.decimal128(38, 0), "float64"),
        ([None], pa.decimal128(38, 0), "int64"),
    ],
)
def test_decimals(db, name, texts, given, type):
    table, read = decimals(texts, given), float if type == "float64" else int
    if name:
        WRITERS[name](table, name)
    assert column(db, name or table) == (type, [text and read(text) for text in texts])


@pytest.mark.parametrize(
    "texts", [["0.1234567890123456789"], [str(10**25 + 1)], [str(2**64 - 1), "-1"], [str(BIG), "0.5", "0"]]
)
def test_decimals_that_no_type_holds_are_refused(db, texts):
    pq.write_table(decimals(texts, pa.decimal256(50, 20)).append_column("n", [range(len(texts))]), "a.parquet")
    with pytest.raises(DataError, match=r"column 'd', the decimal \d.*leave the column out"):
        column(db, "a.parquet")
    assert db.sql("SELECT count(n) FROM 'a.parquet'").fetchone() == (len(texts),)


def test_int96_times_keep_their_range_or_their_nanoseconds(db):
    far, fine = [datetime(9999, 12, 31), None, datetime(1600, 1, 1)], [pd.Timestamp(10**18 + 1), None, pd.Timestamp(-1)]
    table = pa.table({"far": far, "fine": pa.array(fine, pa.timestamp("ns"))})
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert db.sql("FROM 'a.parquet'").to_arrow() == table
    assert db.sql("FROM 'a.parquet'").fetchall() == list(zip(far, fine, strict=True))


def with_null_entry(values):
    return pa.DictionaryArray.from_arrays(pa.array([0, 1, None, 0], pa.int8()), pa.array([values, None]))


@pytest.mark.parametrize(
    ("array", "type", "expected"),
    [
        (with_null_entry(""), "text", ["", None, None, ""]),
        (with_null_entry("a")[1:2], "text", [None]),
        (with_null_entry(BIG), "int64", [BIG, None, None, BIG]),
        (pa.RunEndEncodedArray.from_arrays([2, 3], ["a", None])[1:], "text", ["a", None]),
        (pa.array(["x", "a" * 20, None], pa.string_view())[1:], "text", ["a" * 20, None]),
        (pa.array(["{}"], pa.json_()), "text", ["{}"]),
        (pa.array([-90, None], pa.duration("s")), "interval", [timedelta(seconds=-90), None]),
        (pa.array([1], pa.duration("ns")), "interval_ns", [pd.Timedelta(1)]),
        (pa.array([time(6, 30), None], pa.time32("s")), "interval", [timedelta(hours=6.5), None]),
        (pa.array([1], pa.timestamp("ns", "+09:00")), "timestamptz_ns[+09:00]", [pd.Timestamp(1, tz="UTC")]),
        (pa.array([86_400_000], pa.date64()), "date", [date(1970, 1, 2)]),
        (pa.array([3_000_000], pa.date32()), "date", ["10183-09-21"]),
    ],
)
def test_arrow_types(db, array, type, expected):
    assert column(db, pa.table({"a": array})) == (type, expected)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (pa.array([2**62], pa.timestamp("s")), "cannot be held as timestamp"),
        (pa.array([-(2**63)], pa.duration("us")), "outside the range"),
        (pa.array([2**31 - 1], pa.date32()), "outside the range"),
        (pa.array([0], pa.timestamp("us", "Mars/Olympus")), "'Mars/Olympus' is not known"),
        (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), "unsupported type"),
        (pa.array([b"\xff"]), "unsupported type binary"),
    ],
)
def test_arrow_values_that_no_type_holds_are_refused(db, array, message):
    with pytest.raises(DataError, match=message):
        column(db, pa.table({"a": array}))


def test_periods_are_not_taken_for_their_ordinals(db):
    field = pa.field(
        "month",
        pa.int64(),
        metadata={"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'},
    )
    for source in pa.table([[648]], pa.schema([field])), pd.DataFrame({"month": [pd.Period("2024-01")]}):
        with pytest.raises(DataError, match="to_timestamp"):
            column(db, source)


OBJECTS = [
    ([BIG, None, pd.NA], "int64", [BIG, None, None]),
    ([2**64 - 1, 1], "uint64", [2**64 - 1, 1]),
    ([1, 0.5], "float64", [1, 0.5]),
    ([date(2024, 1, 1), datetime(2024, 1, 1, 6)], "timestamp", [datetime(2024, 1, 1), datetime(2024, 1, 1, 6)]),
    ([pd.NaT, pd.Timestamp(1, tz="Asia/Tokyo")], "timestamptz_ns[Asia/Tokyo]", [None, pd.Timestamp(1, tz="UTC")]),
    ([timedelta(1), pd.Timedelta(1)], "interval_ns", [timedelta(1), pd.Timedelta(1)]),
]


@pytest.mark.parametrize(("items", "type", "expected"), OBJECTS)
def test_columns_of_objects(db, items, type, expected):
    assert column(db, pd.DataFrame({"a": pd.Series(items, dtype=object)})) == (type, expected)


@pytest.mark.parametrize(
    "items",
    [[BIG, 0.5], [2**63 + 1, -1], [10**25 + 1, 1], [datetime(2024, 1, 1), datetime(2024, 1, 2, tzinfo=UTC)]],
)
def test_objects_that_no_type_holds_are_refused(db, items):
    db["x"] = np.zeros(2)
    for attempt in (
        lambda: column(db, pd.DataFrame({"a": pd.Series(items, dtype=object)})),
        lambda: db["x"].set_labels(0, items),
        lambda: db.create("y", items),
    ):
        with pytest.raises(DataError):
            attempt()


@pytest.mark.served_too
def test_parameters(db):
    for value in pd.Timestamp(1), pd.Timestamp(1, tz="Asia/Tokyo"), pd.Timedelta(-1), Decimal(f"{BIG}.0"):
        assert db.sql("SELECT ?", [value]).fetchone() == (value,)
    assert db.sql("SELECT ?, ?", [pd.NA, pd.NaT]).fetchone() == (None, None)
    assert db.sql("SELECT ?", [cftime.DatetimeJulian(1900, 2, 29)]).fetchone() == ("1900-02-29 00:00:00",)
    with pytest.raises(arraydb.Error, match="no type holds"):
        db.sql("SELECT ?", [10**25 + 1])


def test_the_dtypes_of_pandas(db):
    frame = pd.DataFrame(
        {
            "id": pd.array([BIG, None], "Int64"),
            "flag": pd.array([True, None], "boolean"),
            "site": pd.Categorical(["a", None]),
            "code": pd.Categorical([BIG, 1]),
            "day": pd.Categorical(pd.to_datetime(["2024-01-01", None], utc=True)),
            "lag": pd.to_timedelta(["1h", None]),
        }
    )
    first = (BIG, True, "a", BIG, datetime(2024, 1, 1, tzinfo=UTC), timedelta(hours=1))
    assert db.sql("FROM ?", [frame]).fetchall() == [first, (None, None, None, 1, None, None)]


def test_large_integers_beside_a_null(db):
    db["x"] = np.ma.array([BIG, 0], mask=[0, 1])
    result = db.sql("SELECT v, v::uint64 AS u, v % 2 AS small FROM x")
    frame = result.to_pandas()
    assert list(map(str, frame.dtypes)) == ["Int64", "UInt64", "float64"]
    assert frame.v.tolist() == frame.u.tolist() == [BIG, pd.NA]
    assert all(str(BIG) in text for text in (result.to_text(), result._repr_html_(), db["x"]._repr_html_()))
    for read in result.to_numpy, db["x"].to_numpy, db["x"].to_xarray, lambda: db["x"][:]:
        with pytest.raises(DataError, match=f"{BIG} cannot be held as float64.*to_pandas"):
            read()


def test_exports_keep_zones_and_durations(db):
    query = "SELECT timestamptz[Asia/Tokyo] '2024-01-01 09:00' AS t, INTERVAL 6 HOUR AS lag"
    db.sql(f"COPY ({query}) TO 'a.parquet'; COPY ({query}) TO 'a.arrow'")
    for frame in pd.read_parquet("a.parquet"), pd.read_feather("a.arrow"), db.sql("FROM 'a.parquet'").to_pandas():
        assert list(map(str, frame.iloc[0])) == ["2024-01-01 09:00:00+09:00", "0 days 06:00:00"]
    assert duckdb.sql("SELECT epoch(t) FROM 'a.parquet'").fetchall() == [(1704067200,)]


def test_a_glob_widens_times_without_changing_them(db):
    def write(name, value, type):
        pq.write_table(pa.table({"t": pa.array([value], type)}), f"{name}.parquet")

    write("a", 0, pa.timestamp("us", "Asia/Tokyo"))
    write("b", 1, pa.timestamp("ns", "UTC"))
    write("c", 0, pa.timestamp("us"))
    write("d", datetime(9999, 1, 1, tzinfo=UTC), pa.timestamp("us", "UTC"))
    assert column(db, "[ab].parquet") == ("timestamptz_ns[Asia/Tokyo]", [pd.Timestamp(n, tz="UTC") for n in (0, 1)])
    for pattern in "[ac].parquet", "[bd].parquet":
        with pytest.raises(DataError, match="timestamp"):
            column(db, pattern)


def test_labels_from_other_libraries(db):
    array = db.create("x", np.zeros(2))
    array.set_labels(0, pa.array([0, 1], pa.timestamp("s", "Asia/Tokyo")), "t")
    assert db.sql("SELECT hour(t) FROM x").fetchall() == [(9,), (9,)]
    assert to_python(*vector_of(unconverted(pd.Series([BIG, None], dtype="Int64")))) == [BIG, None]


def test_values_does_not_round_an_integer(db):
    with pytest.raises(arraydb.QueryError, match=f"{BIG} beside a float"):
        db.sql(f"VALUES ({BIG}), (2.0)")


def test_a_time_of_day_does_not_lose_its_zone(db):
    with pytest.raises(DataError, match="times of day with a zone"):
        column(db, pd.DataFrame({"a": [time(1, tzinfo=UTC)]}))
