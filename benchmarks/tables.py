"""Table work against DuckDB itself, array windows and trends against xarray, and large queries under a small limit."""

import mmap
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

import arraydb
from arraydb_operators.runtime.threads import default_threads

from .measure import in_own_process, scratch_folder, seconds, table

EVENTS = 5_000_000
TABLE_QUERIES = [
    "SELECT item, sum(price) FROM {} GROUP BY item",
    "SELECT count(*), avg(price) FROM {} WHERE day > '2024-06-01' AND n > 2",
    "SELECT count(DISTINCT who) FROM {}",
    "SELECT * FROM {} ORDER BY price DESC LIMIT 10",
    "SELECT who, item, price FROM {} QUALIFY row_number() OVER (PARTITION BY who ORDER BY price DESC) <= 2",
]
ALONG_TIME = "PARTITION BY lat, lon ORDER BY time"
ARRAY_QUERIES = {
    f"SELECT t - lag(t) OVER ({ALONG_TIME}) FROM air": lambda air: air - air.shift(time=1),
    f"SELECT sum(t) OVER ({ALONG_TIME}) FROM air": lambda air: air.cumsum("time"),
    f"SELECT avg(t) OVER ({ALONG_TIME} ROWS 11 PRECEDING) FROM air": lambda air: air.rolling(
        time=12, min_periods=1
    ).mean(),
    "SELECT lat, lon, regr_slope(t, time) FROM air GROUP BY lat, lon": lambda air: air.polyfit(
        "time", 1
    ).polyfit_coefficients[0],
}
LARGE_DATA = """
    CREATE ARRAY air AS build(<t: double> [time=0:1999; lat=0:499; lon=0:499], random());
    CREATE TABLE log AS SELECT i AS id, i * 7919 % 42000000 AS partner, v
        FROM build(<v: double> [i=0:41999999], random());
    CREATE ARRAY seen (dims ['who', 'item'], default 0, aggregate 'count') AS
        SELECT id % 100000 AS who, floor(1000 * v * v)::int AS item FROM (FROM log LIMIT 2000000);
    CREATE MODEL m AS CP(seen, rank => 5, max_iter => 5)
"""
LARGE_QUERIES = {
    "A moving mean": (4, "256MB", f"SELECT avg(t) OVER ({ALONG_TIME} ROWS 11 PRECEDING) FROM air"),
    "A running sum": (4, "256MB", f"SELECT sum(t) OVER ({ALONG_TIME}) FROM air"),
    "`lag`": (4, "256MB", f"SELECT t - lag(t) OVER ({ALONG_TIME}) FROM air"),
    "`regr_slope`": (4, "256MB", "SELECT lat, lon, regr_slope(t, time) FROM air GROUP BY lat, lon"),
    "A join of tables": (1, "100MB", "SELECT sum(a.v * b.v) FROM log AS a JOIN log AS b ON a.partner = b.id"),
    "A sort of a table": (1, "100MB", "FROM log ORDER BY v"),
    "A window on a table": (
        1,
        "100MB",
        "SELECT max(d) FROM (SELECT v - lag(v) OVER (PARTITION BY id % 1000 ORDER BY partner) AS d FROM log)",
    ),
    "Five unseen items of 1,000 for each of 100,000 users": (
        0.8,
        "256MB",
        "FROM RECONSTRUCT(m) AS r ANTI JOIN seen USING (who, item) "
        "QUALIFY row_number() OVER (PARTITION BY who ORDER BY v DESC) <= 5",
    ),
}


def write_log(path):
    random = np.random.default_rng(0)
    who, item = (pa.array([f"{kind}{n}" for n in range(count)]) for kind, count in (("user", 100_000), ("item", 5000)))
    columns = {
        "who": who.take(random.integers(len(who), size=EVENTS)),
        "item": item.take(np.minimum(random.zipf(1.2, EVENTS), len(item)) - 1),
        "day": np.datetime64("2024-01-01") + random.integers(365, size=EVENTS),
        "n": random.integers(1, 6, EVENTS),
        "price": random.random(EVENTS),
    }
    pq.write_table(pa.table(columns), path)


def against_duckdb(db, folder):
    row = table("A log of 5 million events", "Work", "arraydb (ms)", "DuckDB on Parquet (ms)", "Ratio")
    write_log(path := folder / "log.parquet")
    theirs = duckdb.connect(config={"threads": default_threads()})

    def compare(name, ours, text):
        times = [1e3 * seconds(work, 3) for work in (ours, lambda: theirs.sql(text).to_arrow_table())]
        row(name, *times, times[1] / times[0])

    options = "dims ['who', 'item', 'day'], default 0, aggregate 'sum'"
    counting = f"CREATE OR REPLACE ARRAY counts ({options}) AS SELECT who, item, day, n FROM '{path}'"
    grouping = f"SELECT who, item, day, sum(n) FROM '{path}' GROUP BY ALL"
    compare("To a sparse array, against GROUP BY", partial(db.sql, counting), grouping)
    db.sql(f"CREATE TABLE log AS FROM '{path}'")
    for text in TABLE_QUERIES:
        compare(
            f"`{text.format('log')}`", lambda text=text: db.sql(text.format("log")).to_arrow(), text.format(f"'{path}'")
        )


def against_xarray(db):
    row = table("A 1200 x 180 x 240 array", "Query", "arraydb (ms)", "xarray (ms)", "Ratio")
    values = np.random.default_rng(0).random((1200, 180, 240))
    air = xr.DataArray(values, {"time": np.arange(1200)}, ["time", "lat", "lon"], name="t")
    db["air"] = air
    for text, peer in ARRAY_QUERIES.items():
        np.testing.assert_allclose(db.sql(text).to_numpy(), peer(air), atol=1e-9)
        times = [1e3 * seconds(work, 3) for work in (lambda text=text: db.sql(text).to_numpy(), partial(peer, air))]
        row(f"`{text}`", *times, times[1] / times[0])
    floors(values)


def floors(values):
    """What any window must spend on a result of this size, with all the threads."""
    row = table("The floor for a new result", "Work", "Time (ms)")
    works = {
        "Touch each page": lambda out, part: out.reshape(-1)[:: mmap.PAGESIZE // out.itemsize].fill(0),
        "Read each value, and write it": lambda out, part: np.negative(part, out=out),
    }
    with ThreadPoolExecutor(default_threads()) as threads:

        def into_new(work):
            parts = (np.array_split(each, default_threads()) for each in (np.empty_like(values), values))
            list(threads.map(work, *parts))

        for name, work in works.items():
            row(name, 1e3 * seconds(partial(into_new, work), 3))


def model_calendar(db):
    row = table("A million cells to pandas", "With `noleap` times (ms)", "With `index(time)` (ms)", "Times as long")
    db.sql("""CREATE ARRAY days AS build(<v: double> [time=0:9999; site=0:99], time + site);
              ALTER ARRAY days SET LABELS OF time = TIMESTAMP_NOLEAP '2000-01-01' + INTERVAL (time) DAY""")
    texts = "SELECT time, site, v FROM days", "SELECT index(time) AS day, site, v FROM days"
    times = [1e3 * seconds(lambda text=text: db.sql(text).to_pandas()) for text in texts]
    row(*times, times[0] / times[1])


def under_a_limit(database):
    row = table("Under a memory limit", "Work", "Data (GB)", "Limit", "Seconds", "Peak RSS (MB)")
    with arraydb.connect(database, memory_limit="1GB") as db:
        db.sql(LARGE_DATA)
    for name, (gigabytes, limit, text) in LARGE_QUERIES.items():
        stats = in_own_process(database, limit, f"EXPLAIN ANALYZE {text}")
        row(name, gigabytes, limit, stats["seconds"], round(stats["resident"] / 1e6))


def main():
    with scratch_folder(9) as folder:
        with arraydb.connect(folder / "db") as db:
            against_duckdb(db, folder)
            against_xarray(db)
            model_calendar(db)
        under_a_limit(folder / "large")
