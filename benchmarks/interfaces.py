"""Each kind of work through each interface, at three sizes. It shows overheads, and what grows faster than its job."""

import logging
import subprocess
import sys
from functools import partial
from statistics import median

import numpy as np

import arraydb

from .arrays import Planted
from .measure import scratch_folder, shape_text, table, timed
from .servers import TOKEN, served

SHAPES = (12, 13, 110), (200, 230, 170), (420, 495, 376)
FORMATS = "npy", "nc", "zarr", "h5", "mat", "parquet", "csv"
SETUP = """
CREATE ARRAY w AS FROM x;
CREATE ARRAY s AS FROM x[:, :, ::20];
CREATE ARRAY holes AS SELECT CASE WHEN random() > 0.3 THEN v END AS v FROM s;
CREATE ARRAY sparse (default 0) AS SELECT abs(v) AS v FROM x WHERE random() < 0.002;
CREATE MODEL m AS CP(x, rank => 6);
"""
"""`s` is a twentieth of `x`, for work that handles every cell as a row."""


def kept(query):
    return f"CREATE OR REPLACE ARRAY y AS {query}"


def works(folder):
    """For each, the SQL and, where there is one, the call in Python."""
    exports = {f"Export s as .{each}": f"COPY s TO '{folder}/s.{each}'" for each in FORMATS}
    imports = {
        f"Import s from .{each}": f"CREATE OR REPLACE ARRAY y (dims ['d0', 'd1', 'd2']) AS FROM '{folder}/s.{each}'"
        for each in FORMATS
    }
    queries = {
        "Aggregate": "SELECT d1, avg(v) FROM x GROUP BY d1",
        "Filter": "SELECT count(*) FROM x WHERE v > 0",
        "Join": "SELECT sum(a.v * b.v) FROM x AS a JOIN w AS b USING (d0, d1, d2)",
        "Top ten": "FROM x ORDER BY v DESC LIMIT 10",
        "Median": "SELECT median(v) FROM x",
        "Medians along a mode": "SELECT d1, median(v) FROM x GROUP BY d1",
        "Histogram": "SELECT floor(v * 1e4) AS bin, count(*) FROM x GROUP BY bin",
        "OVER": "SELECT max(a) FROM (SELECT v - avg(v) OVER (PARTITION BY d0) AS a FROM x)",
        "Sort s": "SELECT sum(v) FROM sort(s, v)[::2]",
        "All rows of s": "FROM s",
        "Count s's distinct values": "SELECT count(DISTINCT v) FROM s",
        "regrid": "regrid(x, 5, 5, 5, avg(v))",
        "window": "aggregate(window(x, 2, 2, 0, 0, 1, 1, avg(v) AS v), max(v))",
        "cumulate": "aggregate(cumulate(x, sum(v) AS v, d1), max(v))",
        "Store a formula": kept("SELECT v * v AS v FROM x"),
        "Store a transpose": kept("transpose(x)"),
        "DELETE in s": f"{kept('FROM s')}; DELETE FROM y WHERE v < 0",
        "Residuals": "SELECT max(abs(v)) FROM RESIDUALS(m, x)",
    }

    def fit(function, name, **options):
        listed = "".join(f", {key} => {value!r}" for key, value in options.items())
        return f"DESCRIBE {function.__name__}({name}, rank => 6{listed})", lambda db: function(db[name], 6, **options)

    return {
        "Export x as .npy": (f"COPY x TO '{folder}/x.npy'", None),
        "Import x from .npy": (
            kept(f"FROM '{folder}/x.npy'"),
            lambda db: db.create("y", folder / "x.npy", replace=True),
        ),
        **{name: (sql, None) for name, sql in (exports | imports).items()},
        "A plane's rows": ("FROM x[:, 3]", lambda db: db["x"][:, 3]),
        "Update a plane": ("UPDATE w SET v = 1 WHERE d1 = 3", lambda db: db["w"].__setitem__((slice(None), 3), 1)),
        **{name: (sql, None) for name, sql in queries.items()},
        "TTV": (
            "FROM TTV(x, m.factor_d2[:, 0], mode => 2)",
            lambda db: arraydb.ttv(db["x"], db["m"].factors[2][:, 0], 2).to_numpy(),
        ),
        "TTM": (
            "FROM TTM(x, m.factor_d1, mode => 1, transpose => true)",
            lambda db: arraydb.ttm(db["x"], db["m"].factors[1].T, 1).to_numpy(),
        ),
        "MTTKRP": (
            "FROM MTTKRP(x, [m.factor_d0, m.factor_d1, m.factor_d2], mode => 1)",
            lambda db: arraydb.mttkrp(db["x"], db["m"].factors, 1).to_numpy(),
        ),
        "CP": fit(arraydb.cp, "x"),
        "CP, centred": (
            "DESCRIBE CP(CENTER(x, mode => 0), rank => 6)",
            lambda db: arraydb.cp(arraydb.center(db["x"], 0), 6),
        ),
        "2PCP": fit(arraydb.cp, "x", method="2pcp"),
        "CP of s with holes": fit(arraydb.cp, "holes"),
        "CP, sparse, 20 sweeps": fit(arraydb.cp, "sparse", method="als", tol=0, max_iter=20),
        "Tucker": fit(arraydb.tucker, "x"),
        "Tucker of s with holes": fit(arraydb.tucker, "holes"),
        "CP_RANKS": ("FROM CP_RANKS(x, ranks => [5, 6, 7])", lambda db: arraydb.cp_ranks(db["x"], [5, 6, 7])),
        "Outliers": ("FROM OUTLIERS(m, x, mode => 0)", lambda db: arraydb.outliers(db["m"], db["x"], 0).to_numpy()),
    }


def milliseconds(work):
    first = timed(work)[0]
    taken = 1e3 * (first if first > 0.3 else median(timed(work)[0] for _ in range(3)))
    return f"{taken:.{int(taken < 100)}f}"


def all_rows(db, sql):
    return db.sql(sql).to_arrow()


def measure(shape, folder):
    """For each work, its time through each interface."""
    path, times = folder / "x.adb", {}
    with arraydb.connect(path) as db, served(path, "8GB") as (url, _), arraydb.connect(url, token=TOKEN) as remote:
        db["x"] = Planted(shape, 6, seed=7, collinearity=0.3)
        db.sql(SETUP)
        for name, (sql, call) in works(folder).items():
            command = [sys.executable, "-m", "arraydb", path, "--format", "csv", "-c", sql]
            times[name] = (
                milliseconds(partial(call, db)) if call else "",
                *(milliseconds(partial(all_rows, each, sql)) for each in (db, remote)),
                milliseconds(partial(subprocess.run, command, check=True, capture_output=True)),
            )
            db.sql("VACUUM KEEP 1")
    return times


def main():
    logging.getLogger("arraydb").setLevel(logging.ERROR)
    sizes = []
    for shape in SHAPES:
        with scratch_folder(8) as folder:
            sizes.append(measure(shape, folder))
    title = " / ".join(f"{shape_text(shape)} ({8 * np.prod(shape) / 1e6:.3g} MB)" for shape in SHAPES)
    row = table(f"Milliseconds on {title}", "Work", "Python", "SQL", "Server", "Command line")
    for name in sizes[0]:
        row(name, *(" / ".join(filter(None, cell)) for cell in zip(*(size[name] for size in sizes), strict=True)))
