"""Aggregates, filters and regrid against Dask over Zarr, and the cost of appending as versions pile up."""

from statistics import geometric_mean, median

import dask.array as da
import numpy as np
import zarr

import arraydb

from .measure import scratch_folder, seconds, table, timed
from .stores import CHUNKS, SHAPE

QUERIES = {
    "SELECT sum(v) FROM x": lambda x: x.sum(),
    "SELECT avg(v) FROM x GROUP BY i": lambda x: x.mean((1, 2)),
    "SELECT max(v) FROM x GROUP BY j, k": lambda x: x.max(0),
    "SELECT stddev(v) FROM x GROUP BY k": lambda x: x.std((0, 1), ddof=1),
    "SELECT count(*) FROM x WHERE v > 0.9": lambda x: (x > 0.9).sum(),
    "SELECT sum(v * v) FROM x WHERE v < 0.5": lambda x: da.where(x < 0.5, x * x, 0).sum(),
    "SELECT avg(v) FROM x WHERE i BETWEEN 50 AND 149": lambda x: x[50:150].mean(),
    "regrid(x, 4, 4, 4, avg(v))": lambda x: da.coarsen(np.mean, x, dict.fromkeys(range(3), 4)),
}
"""Dask is given the functions that do not look for NaN, which are its quickest."""


def queries(folder):
    columns = "Query", "arraydb (ms)", "First run (ms)", "Dask over Zarr (ms)", "Ratio", "Ratio of a first run"
    row, x, ratios = table("Queries, 400^3 float64", *columns), np.random.default_rng(0).random(SHAPE), []
    zarr.create_array(folder / "x.zarr", data=x, chunks=CHUNKS, compressors=None)
    lazy, db = da.from_zarr(folder / "x.zarr"), arraydb.connect(folder / "db")
    db.create("x", x, dims=["i", "j", "k"], chunks=CHUNKS)
    for text, query in QUERIES.items():
        np.testing.assert_allclose(db.sql(text).to_numpy(), query(lazy).compute())
        ours = seconds(lambda text=text: db.sql(text).to_numpy())
        first = seconds(lambda text=text: arraydb.connect(folder / "db").sql(text).to_numpy())
        theirs = seconds(lambda query=query: query(lazy).compute())
        ratios.append((theirs / ours, theirs / first))
        row(f"`{text}`", 1e3 * ours, 1e3 * first, 1e3 * theirs, *ratios[-1])
    row("Geometric mean", "", "", "", *map(geometric_mean, zip(*ratios, strict=True)))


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
