"""Aggregates, filters and regrid against DuckDB, NumPy and Dask, and the cost of appending as versions pile up."""

from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median
from typing import NamedTuple

import dask.array as da
import duckdb
import numpy as np
import pyarrow as pa
import zarr

import arraydb
from arraydb_operators.runtime.threads import default_threads

from .measure import scratch_folder, seconds, table, timed
from .stores import CHUNKS, SHAPE

DUCKDB_SETTINGS = {"preserve_insertion_order": False, "perfect_ht_threshold": 24}
"""The threshold lets it group by two dimensions, and by regrid's three, without hashing."""


class Query(NamedTuple):
    text: str
    dask: Callable
    numpy: tuple[Callable, ...] = ()
    """Other ways to write it in NumPy, which is also given Dask's. The fastest counts."""
    duckdb: str | None = None
    """DuckDB's text, where it differs. The last column is the result, and those before it are its position."""


def block_means(x):
    i, j, k = (side // 4 for side in x.shape)
    return x.reshape(i, 4, -1).sum(1).reshape(i, j, 4, -1).sum(2).reshape(i, j, k, 4) @ np.full(4, 1 / 64)


def deviations_by_plane(x):
    count, mean = len(x) * x.shape[1], np.einsum("ijk->k", x) / (len(x) * x.shape[1])
    return np.sqrt(sum(np.einsum("jk,jk->k", centred := plane - mean, centred) for plane in x) / (count - 1))


def squares_below_half(x):
    """A plane at a time, which stays in the cache."""
    return sum(np.vdot(plane * (plane < 0.5), plane) for plane in x)


QUERIES = [
    Query("SELECT sum(v) FROM x", lambda x: x.sum(), (lambda x: np.einsum("ijk->", x),)),
    Query(
        "SELECT avg(v) FROM x GROUP BY i",
        lambda x: x.mean((1, 2)),
        (lambda x: np.einsum("ijk->i", x) / x[0].size,),
        "SELECT i, avg(v) FROM x GROUP BY i",
    ),
    Query("SELECT max(v) FROM x GROUP BY j, k", lambda x: x.max(0), (), "SELECT j, k, max(v) FROM x GROUP BY j, k"),
    Query(
        "SELECT stddev(v) FROM x GROUP BY k",
        lambda x: x.std((0, 1), ddof=1),
        (deviations_by_plane,),
        "SELECT k, stddev(v) FROM x GROUP BY k",
    ),
    Query("SELECT count(*) FROM x WHERE v > 0.9", lambda x: (x > 0.9).sum(), (lambda x: np.count_nonzero(x > 0.9),)),
    Query("SELECT sum(v * v) FROM x WHERE v < 0.5", lambda x: np.where(x < 0.5, x * x, 0).sum(), (squares_below_half,)),
    Query(
        "SELECT avg(v) FROM x WHERE i BETWEEN 50 AND 149",
        lambda x: x[50:150].mean(),
        (lambda x: np.einsum("ijk->", x[50:150]) / x[50:150].size,),
    ),
    Query(
        "regrid(x, 4, 4, 4, avg(v))",
        lambda x: da.coarsen(np.mean, x, dict.fromkeys(range(3), 4)) if isinstance(x, da.Array) else block_means(x),
        (),
        "SELECT i // 4, j // 4, k // 4, avg(v) FROM x GROUP BY ALL",
    ),
]
"""Dask and NumPy are given the functions that do not look for NaN, which are their quickest."""


def in_duckdb(x):
    """An uncompressed table in memory, with a row for each cell in row-major order."""
    db = duckdb.connect(config={"threads": default_threads()})
    db.sql("CREATE TABLE x (i SMALLINT NOT NULL, j SMALLINT NOT NULL, k SMALLINT NOT NULL, v DOUBLE NOT NULL)")
    j, k = np.indices(x.shape[1:], np.int16).reshape(2, -1)
    for i, plane in enumerate(x):
        db.from_arrow(pa.table({"i": np.full_like(j, i), "j": j, "k": k, "v": plane.ravel()})).insert_into("x")
    for name, value in DUCKDB_SETTINGS.items():
        db.sql(f"SET {name} = {value}")
    return db


def duckdb_seconds(db, query, expected):
    def columns():
        return list(db.sql(query.duckdb or query.text).fetchnumpy().values())

    *positions, values = columns()
    np.testing.assert_allclose(values, expected[tuple(positions)])
    return seconds(columns, 3)


def numpy_seconds(x, query, expected):
    ways = [partial(way, x) for way in (query.dask, *query.numpy)]
    for way in ways:
        np.testing.assert_allclose(way(), expected)
    return min(seconds(way, 3) for way in ways)


def queries(folder):
    peers = "DuckDB (ms)", "NumPy (ms)", "Ratio to the faster", "Dask over Zarr (ms)", "Ratio to Dask"
    row = table("Queries, 400^3 float64", "Query", "arraydb (ms)", *peers, "First run (ms)", "Its ratio to Dask")
    x, ratios = np.random.default_rng(0).random(SHAPE), []
    zarr.create_array(folder / "x.zarr", data=x, chunks=CHUNKS, compressors=None)
    lazy, db, rows = da.from_zarr(folder / "x.zarr"), arraydb.connect(folder / "db"), in_duckdb(x)
    db.create("x", x, dims=["i", "j", "k"], chunks=CHUNKS)
    for query in QUERIES:
        np.testing.assert_allclose(result := db.sql(query.text).to_numpy(), query.dask(lazy).compute())
        ours = 1e3 * seconds(lambda query=query: db.sql(query.text).to_numpy())
        first = 1e3 * seconds(lambda query=query: arraydb.connect(folder / "db").sql(query.text).to_numpy())
        dask = 1e3 * seconds(lambda query=query: query.dask(lazy).compute())
        in_memory = 1e3 * duckdb_seconds(rows, query, result), 1e3 * numpy_seconds(x, query, result)
        ratios.append((min(in_memory) / ours, dask / ours, dask / first))
        row(f"`{query.text}`", ours, *in_memory, ratios[-1][0], dask, ratios[-1][1], first, ratios[-1][2])
    means = list(map(geometric_mean, zip(*ratios, strict=True)))
    row("Geometric mean", "", "", "", means[0], "", means[1], "", means[2])


def appending(folder):
    row = table("Appending one slice", "Slice", "Near version 10 (ms)", "Near version 1,000 (ms)")
    for side in (20, 200):
        with arraydb.connect(folder / f"appended{side}") as db:
            db.sql(f"CREATE ARRAY a <v: double> [time=0:*; y=1:{side}; x=1:{side}]")
            values = np.random.default_rng(0).random((side, side))
            times = [timed(lambda db=db, values=values: db["a"].append(values))[0] for _ in range(1010)]
            row(f"{side} x {side}", 1e3 * median(times[:20]), 1e3 * median(times[-20:]))


def main():
    with scratch_folder(3) as folder:
        queries(folder)
        appending(folder)
