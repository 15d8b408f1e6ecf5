"""Queries that run on DuckDB: the boundary, the meanings on both sides of it, and what DuckDB cannot reach."""

import subprocess
import sys
import threading
from datetime import date, datetime, timedelta

import duckdb
import numpy as np
import pandas as pd
import pytest

import arraydb
from arraydb import CancelledError, DataError, QueryError

pytestmark = pytest.mark.served_too


@pytest.fixture
def db(db):
    db.sql("""
        CREATE ARRAY air (chunks [20, 3, 2]) AS build(<t: double> [time=0:59; lat=-1:1; lon=0:1], 9
            * sin(time / 8) - lat / 7 + lon);
        ALTER ARRAY air SET LABELS OF time = DATE '2001-01-01' + time;
        CREATE ARRAY days AS build(<n: int8> [t=0:3], 100 + t);
        ALTER ARRAY days SET LABELS OF t = TIMESTAMP_NOLEAP '2000-02-27' + INTERVAL (t) DAY;
    """)
    return db


@pytest.fixture
def events(tmp_path):
    frame = pd.DataFrame({"who": list("abca"), "x": [1, 2, np.nan, 1], "lat": np.int32([0, 1, 1, 2**30])})
    frame.assign(small=np.float32(0.1)).to_parquet(path := tmp_path / "events.parquet")
    return str(path)


def rows(db, text, *parameters):
    return db.sql(text, parameters).fetchall()


def plan(db, text):
    return "\n".join(line for (line,) in rows(db, f"EXPLAIN {text}"))


@pytest.mark.parametrize(
    "text",
    [
        "(SELECT lat FROM air) UNION (SELECT 7) ORDER BY 1",
        "SELECT lat FROM air INTERSECT ALL SELECT lon FROM air ORDER BY 1",
        "FROM air QUALIFY rank() OVER (PARTITION BY lat ORDER BY t DESC) <= 2 ORDER BY ALL",
        "PIVOT (SELECT lat, month(time) AS m, max(t) AS t FROM air GROUP BY ALL) ON m USING first(t) ORDER BY lat",
        "PIVOT air ON lat, lon USING max(t) GROUP BY time ORDER BY time LIMIT 3",
        "UNPIVOT (SELECT min(t) AS low, max(t) AS high FROM air) ON low, high",
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 3) FROM r",
        "WITH a AS (SELECT lat, min(t) AS t FROM air GROUP BY lat) SELECT lat, (SELECT count(*) "
        "FROM air WHERE air.t < a.t + 1) FROM a ORDER BY 1",
        "SELECT lat, count(t) FROM air FULL JOIN range(3) AS r(lat) USING (lat) GROUP BY ROLLUP (lat) ORDER BY 1",
        "SELECT count(*), count(b.t) FROM air a LEFT JOIN air b ON a.t < b.t - 17 WHERE b.lon IS NULL OR b.lon = 1",
        "SELECT count(*) FROM air a ANTI JOIN air b ON a.t < b.t WHERE lat = -1",
        "SELECT a.time, b.time FROM air a ASOF JOIN (FROM air WHERE lat = 0 AND lon = 0 AND "
        "day(time) = 5) b USING (time) WHERE a.lon = 1 ORDER BY 1",
        "SELECT DISTINCT ON (lat) * EXCLUDE (lon) REPLACE (-t AS t) FROM air ORDER BY lat, air.t",
        "SELECT z, max(COLUMNS('l..')) FROM air, unnest([1, 2]) AS u(z) WHERE z > lat GROUP BY z ORDER BY z",
        "SELECT lat, string_agg(lon::text, '' ORDER BY t) FILTER (WHERE t > 8.9), mode(lon ORDER BY "
        "lon) FROM air GROUP BY 1 ORDER BY 1",
        "SELECT regexp_replace(strftime(time, '%d'), '^0', ''), lgamma(lon + 3) FROM air ORDER BY ALL",
        "SELECT COLUMNS('.*') FROM air ORDER BY t, time",
        "SELECT geomean(lon + 1) > 1 FROM air ORDER BY 1",
        "SELECT to_json(a) FROM air a ORDER BY t LIMIT 1",
        "SELECT TRY(time::text::int), regexp_split_to_table(time::text, '-') FROM air ORDER BY ALL",
        "SELECT string_agg(DISTINCT lat::text, '|' ORDER BY lat::text), length(string_agg(DISTINCT lon, '|')) FROM air",
        "SELECT percentile_disc(0.25) WITHIN GROUP (ORDER BY t DESC), approx_quantile(lon, 0.9) FROM air",
        "SELECT last(nullif(lat, 0) IGNORE NULLS) OVER w, any_value(lat) OVER (ORDER BY lat DESC) FROM air "
        "WINDOW w AS (ORDER BY time, lat, lon) ORDER BY ALL",
        "SELECT chr(65 + lon::int), make_date(2000, 1, 1) + (lat::int - 1) FROM air, range(1) ORDER BY ALL",
        "PIVOT air ON lat || '_' || lon USING max(t) GROUP BY time ORDER BY time LIMIT 3",
    ],
)
def test_a_query_gives_duckdbs_rows(db, text):
    theirs = duckdb.connect()
    theirs.register("air", db.sql("FROM air").to_arrow())
    assert rows(db, text) == theirs.sql(text).fetchall()


def test_our_operands_stand_for_tables(db, events):
    db.sql("CREATE MODEL m AS CP(air, rank => 1); UPDATE air SET t = 0")
    text = """SELECT count(t) FROM air@2[:10] WHERE t <> 0 UNION ALL SELECT count(*) FROM m.factor_lat
              UNION ALL SELECT count(*) FROM TTV(air, ?, mode => 'lon') UNION ALL SELECT count(x) FROM ? ORDER BY 1"""
    assert rows(db, text, [1.0, 2.0], events) == [(3,), (3,), (59,), (180,)]


def test_a_table_becomes_an_array_that_can_be_decomposed(db):
    db.sql(
        "CREATE ARRAY both (dims ['lat', 'lon']) AS SELECT lat, lon, 1.0 + lon AS v FROM air UNION "
        "SELECT lat, 2, 3 FROM air"
    )
    assert db["both"][:].tolist() == [[1, 2, 3]] * 3 and arraydb.cp(db["both"], 1).fit > 1 - 1e-9


def test_array_subqueries_and_conditions_stay_before_the_boundary(db):
    above, below = plan(
        db, "FROM (SELECT lat, avg(t) AS t FROM air GROUP BY lat) QUALIFY rank() OVER (ORDER BY t) = 1"
    ).split("Rows")
    assert above.startswith("Run on DuckDB") and "avg" not in above and "avg" in below
    text = plan(
        db,
        "SELECT lat FROM air WHERE time < '2001-01-11' UNION SELECT lon FROM air AS a SEMI JOIN "
        "range(9) r(lat) USING (lat) WHERE lon = 1",
    )
    assert "Slice [0:10, :, :]" in text and "Slice [:, :, 1:2]" in text and '"stream 2": lat, lon\n' in text


def test_a_function_of_duckdbs_keeps_an_array(db):
    result = db.sql(
        "SELECT CASE WHEN lat >= 0 THEN factorial(lat::int) END + length(monthname(time)) AS v FROM air[:, :, 0]"
    )
    np.testing.assert_array_equal(result.to_numpy()[[0, 40]], [[np.nan, 8, 8], [np.nan, 9, 9]])


def test_the_meanings_of_formulas_are_ours(db, events):
    result = db.sql(
        "SELECT who, x / 0 - x / 0, lat * lat, lat // 0, small = 0.1, sqrt(-x) IS NULL, 2.5, who FROM ? ORDER BY x",
        [events],
    )
    assert (
        result.columns[1:3] == ("x / 0 - x / 0", "lat * lat")
        and result.columns[-1] == "who_"
        and result.types[6] == "float64"
    )
    assert [row[:6] for row in result.fetchall()] == [
        (who, None, square, None, True, True) for who, square in [("a", 0), ("a", 2**60), ("b", 1), ("c", 1)]
    ]
    assert rows(db, "SELECT who, count(x), avg(x) FROM ? GROUP BY who", events) == [
        ("a", 2, 1),
        ("b", 1, 2),
        ("c", 0, None),
    ]
    with pytest.raises(DataError, match=r"verflow|out of range"):
        rows(db, "SELECT lat * lat * lat FROM ?", events)


def test_a_file_keeps_its_order_and_its_whole_numbers(db, events):
    text = f"SELECT who, count(*) OVER (PARTITION BY who), floor(events.lat * 8388608 + 1), 1 FROM '{events}'"
    result = db.sql(f"{text} QUALIFY true")
    assert [row[:3] for row in result.fetchall()] == [
        ("a", 2, 1),
        ("b", 1, 2**23 + 1),
        ("c", 1, 2**23 + 1),
        ("a", 2, 2**53 + 1),
    ]
    assert result.to_arrow().schema.types[3] == "int64"


def test_a_ratio_of_aggregates_is_null_also_beside_a_timestamp(db):
    ratios = "sum(lat) / sum(lat), (count(*) - 360) / 0, (avg(lon) - 0.5) / stddev(lon * 0)"
    text = f"SELECT count(COLUMNS(*)) FROM (SELECT {ratios} FROM air, range(1) WHERE time::timestamp > '2000-01-01')"
    assert rows(db, text) == [(0, 0, 0)]


def test_a_join_whose_keys_repeat_gives_a_table(db, events):
    assert rows(db, "SELECT who, count(*) FROM ? JOIN air USING (lat) GROUP BY who", events) == [
        (who, 120) for who in "abc"
    ]


def test_times_of_a_model_calendar_keep_their_meaning(db):
    result = db.sql(
        "SELECT day(t), n * n, first(t) OVER (ORDER BY n), * FROM days WHERE t > '2000-02-27' QUALIFY n > 101"
    )
    assert result.types[2] == "timestamp_noleap" and result.columns[3:] == ("t", "n")
    assert [row[:3] for row in result.fetchall()] == [
        (1, 102**2, "2000-02-28 00:00:00"),
        (2, 103**2, "2000-02-28 00:00:00"),
    ]
    with pytest.raises(QueryError):
        rows(db, "SELECT day(t) FROM (SELECT t FROM days UNION SELECT t FROM days)")


def test_a_time_of_a_model_calendar_meets_text_as_a_time(db):
    twice = "(FROM days UNION FROM days)"
    assert rows(db, f"SELECT n FROM {twice} WHERE t > '2000-02-28' ORDER BY n") == [(102,), (103,)]
    assert rows(db, "SELECT month(t), count(*) FROM days, range(2) GROUP BY t") == [(2, 2), (2, 2), (3, 2), (3, 2)]
    assert rows(db, "SELECT month(t) + 1, count(*) FROM days, range(2) GROUP BY month(t)") == [(3, 4), (4, 4)]
    assert db.sql("PIVOT days ON t USING sum(n)").to_arrow().column_names[2] == "2000-03-01 00:00:00"
    with pytest.raises(QueryError, match="cannot become text here"):
        rows(db, f"SELECT t::text FROM {twice}")


def test_zones_and_durations_cross_both_ways(db):
    text = """SELECT t, hour(t), t - first(t) OVER (ORDER BY t), TIME '01:30', [1, 2]
              FROM (VALUES (timestamptz[Asia/Tokyo] '2024-01-01 09:00'), (timestamptz[Asia/Tokyo]
                  '2024-01-02 21:00')) v(t)"""
    assert db.sql(text).types[0] == "timestamptz[Asia/Tokyo]"
    assert rows(db, text)[1][1:] == (21, timedelta(hours=36), timedelta(minutes=90), "[1, 2]")
    with pytest.raises(DataError, match="months"):
        rows(db, "SELECT INTERVAL 1 MONTH UNION SELECT NULL")


@pytest.mark.parametrize(
    "value",
    [
        "it's; -- \\' /*",
        "a\0b",
        -3,
        0.1,
        True,
        None,
        date(2020, 2, 29),
        datetime(2020, 1, 1, 1, 2, 3, 4),
        timedelta(-1.5),
    ],
)
def test_a_parameter_stays_a_value(db, value):
    assert rows(db, "SELECT ? UNION SELECT ?", value, value) == [(value,)]


def test_a_result_reads_the_same_each_time(db):
    result = db.sql("SELECT random(), uuid() FROM range(5000)")
    assert result.fetchall() == result.fetchall()


@pytest.mark.parametrize(
    "text",
    [
        "FROM read_text('{file}') UNION SELECT 1",
        "SELECT 1 UNION FROM glob('{folder}/*')",
        "SELECT 1 UNION FROM range(1), LATERAL read_blob('{file}')",
        "SELECT 1 UNION FROM main.\"read_text\"('{file}')",
        "SELECT 1 UNION FROM (range(1) CROSS JOIN read_text('{file}'))",
        "SELECT 1 UNION FROM query('SELECT 1')",
        'SELECT 1 UNION FROM "{file}"',
        "SELECT 1 UNION FROM duckdb_settings()",
        "SELECT 1 UNION FROM duckdb_views",
        "SELECT 1 UNION FROM information_schema.tables",
        "SELECT 1 UNION FROM (SHOW ALL TABLES)",
        "SELECT current_setting('temp_directory')",
        "SELECT ('temp_directory').current_setting() UNION SELECT 1",
        "SELECT \"current_setting\"('temp_directory') UNION SELECT 1",
        "SELECT list_transform(['threads'], lambda s: current_setting(s))",
        "SELECT json_serialize_plan('FROM read_text(''{file}'')')",
        "SELECT st_point(1, 2)",
    ],
)
def test_duckdb_reaches_no_file_setting_or_extension(db, tmp_path, text):
    (file := tmp_path / "private.csv").write_text("secret\n1\n")
    text = text.format(file=file, folder=tmp_path)
    for statement in (text, f"CREATE VIEW v AS {text}; FROM v"):
        with pytest.raises(QueryError) as refusal:
            rows(db, statement)
        assert "secret" not in str(refusal.value)
    assert "v" not in db


def test_duckdbs_own_connection_is_confined(tmp_path):
    from arraydb.runtime.duckdb.connection import connect

    (file := tmp_path / "private.csv").write_text("secret\n1\n")
    in_python = pd.DataFrame({"a": [1]})  # noqa: F841
    for text in (
        f"FROM '{file}'",
        "FROM in_python",
        "LOAD spatial",
        "SET enable_external_access = true",
        "SET threads = 9",
    ):
        with pytest.raises(duckdb.Error):
            connect().sql(text)


def test_a_view_follows_its_sources_and_is_an_array_if_its_query_is(db):
    db.sql(
        "CREATE VIEW warm AS SELECT t + 1 AS t FROM air; CREATE VIEW lats (y) AS SELECT lat FROM warm UNION SELECT 5"
    )
    db.sql("UPDATE air SET t = 2")
    assert db.sql("FROM warm[0, 0]").to_numpy().tolist() == [3, 3] and db["warm"].shape == (60, 3, 2)
    assert rows(db, "WITH air AS (SELECT 0 AS lat) SELECT max(y), count(*) FROM lats") == [(5, 4)]
    assert [(row[0], row[-1]) for row in rows(db, "SHOW TABLES")][2:] == [("lats", "view"), ("warm", "view")]
    for text, message in [
        ("CREATE OR REPLACE VIEW warm AS FROM lats", "refers to itself"),
        ("CREATE VIEW v AS SELECT ?", "cannot have parameters"),
        ("CREATE VIEW v AS FROM nothing", "no array"),
        ("UPDATE warm SET t = 1", "is a view"),
        ("DROP ARRAY warm", "use DROP VIEW"),
    ]:
        with pytest.raises(QueryError, match=message):
            db.sql(text)


def test_only_an_embedded_view_may_read_a_file(db, events, request):
    if "served" in request.node.name:
        with pytest.raises(arraydb.AccessError, match="cannot read a file"):
            db.sql(f"CREATE VIEW v AS SELECT (SELECT max(x) FROM '{events}')")
    else:
        assert rows(db, f"CREATE VIEW v AS FROM '{events}'; SELECT count(*) FROM v") == [(4,)]


def test_a_query_on_duckdb_can_be_cancelled(db):
    result = db.sql("SELECT count(*) FROM range(10000000000000) AS r(i), air WHERE hash(i + lat) = 1")
    done = threading.Event()

    def keep_interrupting():
        while not done.wait(0.3):
            db.interrupt()

    (thread := threading.Thread(target=keep_interrupting)).start()
    try:
        with pytest.raises(CancelledError):
            result.fetchall()
    finally:
        done.set()
        thread.join()
    assert rows(db, "SELECT 1 UNION SELECT 1") == [(1,)]


def test_an_error_in_a_stream_is_ours(db):
    with pytest.raises(DataError, match="cannot be cast to int8"):
        rows(db, "SELECT (t * 100)::int8 FROM air UNION SELECT 1")


def test_statements_that_stay_arrays_do_not_import_duckdb():
    statements = (
        "CREATE ARRAY x AS build(<v: double> [i=0:9; j=0:9], i + j); SELECT i, avg(v) FROM x WHERE j > 2 GROUP BY i"
    )
    program = (
        f"import sys, arraydb; arraydb.connect().sql({statements!r}).fetchall(); assert 'duckdb' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_weighted_mean_takes_filter_and_over_on_both_sides(db):
    mean = "weighted_avg(nullif(lat, 0), lon + 1) FILTER (WHERE lat + lon <> 2) OVER (PARTITION BY time)"
    on_arrays, on_duckdb = (rows(db, f"SELECT {mean} FROM air {more} LIMIT 1") for more in ("", "QUALIFY true"))
    assert on_arrays == on_duckdb == [(-0.5,)]


def test_a_column_of_the_enclosing_query_comes_before_a_hidden_dimension(db):
    text = "SELECT count(*) FROM air WHERE EXISTS (FROM (SELECT lon AS z FROM air) AS s WHERE z = {})"
    assert rows(db, text.format("lat")) == [(240,)] and rows(db, text.format("s.lat")) == [(360,)]


def test_casts_and_rounding_follow_duckdb(db):
    texts = "'2.5'::int, '-0.5'::int, '1e2'::int, TRY_CAST('inf' AS int), (2.5::double)::int"
    rounded = ", ".join(f"round({x}::double, 2)" for x in (2.675, 1.005, 0.125, -8.345, 1e15 + 0.125))
    for items in texts, rounded:
        assert rows(db, f"SELECT {items}") == duckdb.sql(f"SELECT {items}").fetchall()


def test_nan_is_null_whatever_its_type_comes_from(db):
    unknown = "FROM (SELECT unnest([0.0, 1e308 * 10, -1e308 * 10]), INTERVAL 0 DAY) AS v(x, lag)"
    text = f"SELECT count(x - x), count(x / x), count(x % x), sum(x) IS NULL, max(lag + lag) {unknown}"
    assert rows(db, text) == [(1, 0, 0, True, timedelta(0))]


def test_an_interval_of_months_and_days(db):
    assert rows(db, "SELECT TIMESTAMP '2024-03-03' - INTERVAL '1 month 2 days'") == [(datetime(2024, 2, 1),)]
