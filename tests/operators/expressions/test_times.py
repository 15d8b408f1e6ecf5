"""Durations, time zones and the CF calendars, against Python's own arithmetic, pandas and cftime."""

from datetime import UTC, date, datetime, timedelta, timezone
from io import StringIO
from zoneinfo import ZoneInfo

import cftime
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from arraydb import DataError, QueryError
from arraydb.shell.output.writers import WRITERS
from arraydb_storage.schema.types import CALENDARS

BERLIN = "timestamptz[Europe/Berlin]"
HOUR = timedelta(hours=1)


def value(db, formula, *parameters):
    return db.sql(f"SELECT {formula}", parameters).fetchone()[0]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("INTERVAL 6 HOUR", 6 * HOUR),
        ("INTERVAL '1 day 06:30:00'", 30.5 * HOUR),
        ("'-1 day, 18:00:00'::interval", -6 * HOUR),
        ("TIMESTAMP '2024-03-01 06:00' - DATE '2024-02-28'", 54 * HOUR),
        ("DATE '2024-03-01' - DATE '2024-02-28'", 2),
        ("'2000-03-01'::timestamp_360_day - '2000-02-28'", 72 * HOUR),
        ("DATE '2024-03-01' + '90 min'::interval", datetime(2024, 3, 1, 1, 30)),
        ("TIMESTAMP '2024-03-01' - '6 hours'", datetime(2024, 2, 29, 18)),
        ("INTERVAL 1 DAY - INTERVAL 6 HOUR", 18 * HOUR),
        ("-INTERVAL 1 HOUR * 1.5", -1.5 * HOUR),
        ("abs(2 * INTERVAL '-3 hours') / 4", 1.5 * HOUR),
        ("INTERVAL 1 DAY / INTERVAL 6 HOUR", 4),
        ("INTERVAL 6 HOUR = '06:00:00'", True),
        ("INTERVAL 6 HOUR < '21600000000001 ns'::interval_ns", True),
        ("INTERVAL 6 HOUR IN ('1 day', '360 minutes')", True),
        ("CAST(INTERVAL '-30 hours' AS text)", "-1 day -06:00:00"),
        ("CAST('2 days 1 ns'::interval_ns AS text)", "2 days 00:00:00.000000001"),
        ("epoch(INTERVAL 1500 MILLISECOND)", 1.5),
        ("day(INTERVAL '-30 hours') * 100 + hour(INTERVAL '-30 hours')", -106),
        ("date_trunc('hour', INTERVAL 150 MINUTE)", 2 * HOUR),
        ("TRY_CAST('1 ns' AS interval)", None),
        ("INTERVAL 1 DAY + NULL", None),
        ("INTERVAL 1 DAY * NULL", None),
        (f"{BERLIN} '2024-07-01 12:00'::text", "2024-07-01 12:00:00+02:00"),
        (f"{BERLIN} '2024-07-01 12:00Z'::timestamp", datetime(2024, 7, 1, 14)),
        (f"{BERLIN} '2024-07-01 23:00Z'::date", date(2024, 7, 2)),
        (f"hour({BERLIN} '2100-07-01 12:00Z')", 14),
        (f"({BERLIN} '2024-03-30 12:00' + INTERVAL 1 DAY)::text", "2024-03-31 12:00:00+02:00"),
        (f"({BERLIN} '2024-03-30 12:00' + INTERVAL 24 HOUR)::text", "2024-03-31 13:00:00+02:00"),
        (f"({BERLIN} '2024-03-01' + INTERVAL 1 MONTH)::text", "2024-04-01 00:00:00+02:00"),
        (f"date_trunc('day', {BERLIN} '2024-03-31 12:00')::text", "2024-03-31 00:00:00+01:00"),
        (f"date_trunc('hour', {BERLIN} '2024-10-27 02:30+01:00')::text", "2024-10-27 02:00:00+01:00"),
        (f"date_diff('hour', {BERLIN} '2024-03-31', '2024-04-01')", 23),
        (f"date_diff('day', {BERLIN} '2024-03-31 23:30', '2024-04-01 00:30')", 1),
        (f"strftime({BERLIN} '2024-01-31 23:30Z', '%d %H:%M%z')", "01 00:30+01:00"),
        (f"{BERLIN} '2024-01-01 01:00' = timestamptz[+09:00] '2024-01-01 09:00'", True),
        (f"{BERLIN} '2024-01-01 01:00' = TIMESTAMP '2024-01-01 01:00'", True),
        (f"{BERLIN} '2024-01-01' = DATE '2024-01-01'", True),
        ("epoch('1970-01-01 09:00'::timestamptz_ns['Asia/Tokyo'])", 0),
        ("('1582-10-04'::timestamp_standard + INTERVAL 1 DAY)::text", "1582-10-15 00:00:00"),
        ("TRY_CAST('1582-10-10' AS timestamp_standard)", None),
        ("TRY_CAST('0000-01-01' AS timestamp_julian)", None),
        ("'1600-01-01'::timestamp_standard = TIMESTAMP '1600-01-01'", True),
        ("'-001-12-31'::timestamp_julian + INTERVAL 1 MONTH", "0001-01-31 00:00:00"),
        ("'2001-01-31'::timestamp_all_leap + INTERVAL 1 MONTH", "2001-02-29 00:00:00"),
    ],
)
def test_formulas(db, formula, expected):
    assert value(db, formula) == expected


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("INTERVAL 1 MONTH", "cannot hold months"),
        ("INTERVAL 1 DAY = 1", "INTEGER -> INTERVAL"),
        ("INTERVAL 1 DAY * 1e9", "outside the range"),
        ("CAST(INTERVAL 200000 DAY AS interval_ns)", "cannot be cast"),
        ("TIMESTAMP '280000-01-01' - TIMESTAMP '-280000-01-01'", "outside the range"),
        ("'2024-01-01'::timestamptz[Asia/Tokio]", "'Asia/Tokio' is not known"),
        ("'1500-01-01'::timestamp_standard::timestamp", "cannot be cast"),
    ],
)
def test_refusals(db, formula, message):
    with pytest.raises((QueryError, DataError), match=message):
        value(db, formula)


@pytest.mark.served_too
def test_parameters_keep_their_duration_and_zone(db):
    assert value(db, "? + INTERVAL 1 HOUR", -30 * HOUR) == -29 * HOUR
    assert value(db, "?", np.timedelta64(3, "h")) == 3 * HOUR
    for zone in ZoneInfo("Asia/Tokyo"), timezone(-3.5 * HOUR), UTC:
        time = datetime(2024, 1, 1, 5, tzinfo=zone)
        assert (value(db, "?", time), value(db, "?", time).tzinfo) == (time, zone)


@pytest.mark.served_too
@pytest.mark.parametrize("unit", ["us", "ns"])
def test_durations_and_zones_as_labels(db, unit):
    times = pd.date_range("2024-03-30", periods=3, tz="Europe/Berlin", unit=unit)
    steps = pd.to_timedelta([0, 6, 30], unit="h").as_unit(unit)
    frame = pd.DataFrame({"t": times, "step": steps, "v": [1, 2, 3]})
    db.create("x", frame, dims=["t", "step"], default=0)
    pd.testing.assert_frame_equal(db.sql("FROM x").to_pandas(), frame)
    assert db.sql("SELECT v FROM x WHERE step > INTERVAL 1 HOUR AND t < '2024-04-01'").fetchall() == [(2,)]
    assert db.sql("SELECT max(step), min(t), max(t + step) FROM x").fetchone() == (
        30 * HOUR,
        times[0],
        (times + steps)[2],
    )
    assert db.sql("SELECT step, sum(v) FROM x GROUP BY step ORDER BY step DESC").fetchone() == (30 * HOUR, 3)
    assert db.sql("SELECT sum(step), avg(step), median(step) FROM x").fetchone() == (36 * HOUR, 12 * HOUR, 6 * HOUR)
    joined = "SELECT x.v FROM x JOIN (VALUES (INTERVAL 6 HOUR)) AS s (step) USING (step)"
    assert db.sql(joined).fetchall() == [(2,)]
    db.sql("INSERT INTO x VALUES ('2024-03-30', '6 hours', 7)")
    assert db["x"][0, 1] == 7


@pytest.mark.parametrize("zone", ["America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_parts_in_a_zone(db, zone):
    seconds = np.append(np.random.default_rng(0).integers(-3e9, 5e9, 300), np.arange(1.507e9, 1.509e9, 1700))
    times = [datetime.fromtimestamp(int(each), ZoneInfo(zone)) for each in seconds]
    table = pa.table({"t": pa.array(times, pa.timestamp("us", zone))})
    found = db.sql("SELECT t::timestamp, hour(t), t::text, t::text::timestamptz = t FROM ?", [table]).fetchall()
    assert found == [(each.replace(tzinfo=None), each.hour, str(each), True) for each in times]


@pytest.mark.parametrize("type", CALENDARS)
@pytest.mark.filterwarnings("ignore::cftime.CFWarning")
def test_calendars_agree_with_cftime(db, type):
    around = [day + np.arange(-400, 400, 7) for day in (-719_164, -141_427)]  # The years 1 and 1582.
    days = np.concatenate([np.random.default_rng(0).integers(-1_500_000, 200_000, 300), *around])
    times = cftime.num2date(days, "days since 1970-01-01", type.removeprefix("timestamp_"))
    query = f"""
        SELECT year(t), month(t), day(t), dayofyear(t), day(t::text::{type} - t), year(date_trunc('year', t))
        FROM (SELECT '1970-01-01'::{type} + INTERVAL (n) DAY AS t FROM ?)"""
    expected = [(t.year, t.month, t.day, (t - t.replace(month=1, day=1)).days + 1, 0, t.year) for t in times]
    assert db.sql(query, [pa.table({"n": days})]).fetchall() == expected


@pytest.mark.parametrize("format", ["table", "csv", "json"])
def test_the_shell_prints_durations_as_a_cast_does(db, format):
    WRITERS[format](db.sql("SELECT INTERVAL '-30 hours' AS lag"), out := StringIO())
    assert "-1 day -06:00:00" in out.getvalue()
