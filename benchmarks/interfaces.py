"""Each kind of work through each interface, at three sizes. It shows overheads, and what grows faster than its job."""

import logging
import subprocess
import sys
from statistics import median

import numpy as np

import arraydb

from .arrays import Planted
from .measure import scratch_folder, shape_text, table, timed
from .servers import TOKEN, served

SHAPES = (19, 23, 17), (190, 230, 170), (410, 495, 366)


def works(folder):
    """For each, the SQL and, where there is one, the call in Python. `x` is the array, and `m` its model."""
    return {
        "Import .npy": (
            f"CREATE OR REPLACE ARRAY y AS FROM '{folder}/x.npy'",
            lambda db: db.create("y", folder / "x.npy", replace=True),
        ),
        "Export .npy": (f"COPY x TO '{folder}/out.npy'", None),
        "Export Parquet": (f"COPY x[:, :, :10] TO '{folder}/out.parquet'", None),
        "Import CSV": (f"CREATE OR REPLACE ARRAY y (dims ['d0', 'd1', 'd2']) AS FROM '{folder}/x.csv'", None),
        "A plane's rows": ("FROM x[:, 3]", lambda db: db["x"][:, 3]),
        "Update a plane": ("UPDATE w SET v = 1 WHERE d1 = 3", lambda db: db["w"].__setitem__((slice(None), 3), 1)),
        "Aggregate": ("SELECT d1, avg(v) FROM x GROUP BY d1", None),
        "Top ten": ("FROM x ORDER BY v DESC LIMIT 10", None),
        "Store a formula": ("CREATE OR REPLACE ARRAY y AS SELECT v * v AS v FROM x", None),
        "TTV": (
            "FROM TTV(x, m.factor_d2[:, 0], mode => 2)",
            lambda db: arraydb.ttv(db["x"], db["m"].factors[2][:, 0], 2).to_numpy(),
        ),
        "MTTKRP": (
            "FROM MTTKRP(x, [m.factor_d0, m.factor_d1, m.factor_d2], mode => 1)",
            lambda db: arraydb.mttkrp(db["x"], db["m"].factors, 1).to_numpy(),
        ),
        "CP": ("DESCRIBE CP(x, rank => 6)", lambda db: arraydb.cp(db["x"], 6)),
        "Tucker": ("DESCRIBE TUCKER(x, rank => 6)", lambda db: arraydb.tucker(db["x"], 6)),
        "Outliers": ("FROM OUTLIERS(m, x, mode => 0)", lambda db: arraydb.outliers(db["m"], db["x"], 0).to_numpy()),
    }


def milliseconds(work):
    first = timed(work)[0]
    return round(1e3 * (first if first > 1 else median(timed(work)[0] for _ in range(3))), 1)


def measure(shape, folder):
    path = folder / "x.adb"
    with arraydb.connect(path) as db, served(path, "12GB") as (url, _), arraydb.connect(url, token=TOKEN) as remote:
        db["x"] = Planted(shape, 6, seed=7, collinearity=0.3)
        db["w"], db["m"] = db["x"], arraydb.cp(db["x"], 6)
        db.sql("COPY x TO ?; COPY x[:, :, :10] TO ?", [folder / "x.npy", folder / "x.csv"])
        title = f"{shape_text(shape)}, {8 * np.prod(shape) / 1e6:.3g} MB, in milliseconds"
        row = table(title, "Work", "Python", "SQL", "Server", "Command line")
        for name, (sql, call) in works(folder).items():
            command = [sys.executable, "-m", "arraydb", path, "--format", "csv", "-c", sql]
            row(
                name,
                str(milliseconds(lambda call=call: call(db))) if call else "",
                *(str(milliseconds(lambda each=each, sql=sql: each.sql(sql).to_arrow())) for each in (db, remote)),
                round(1e3 * timed(lambda command=command: subprocess.run(command, check=True, capture_output=True))[0]),
            )
            db.sql("VACUUM KEEP 1")


def main():
    logging.getLogger("arraydb").setLevel(logging.ERROR)
    for shape in SHAPES:
        with scratch_folder(8) as folder:
            measure(shape, folder)
