"""Reading 8 GB that is not in the system's cache, and the room and the reading speed after many small appends."""

import os
from statistics import median

import numpy as np

import arraydb

from .measure import chosen, scratch_folder, seconds, table, timed

SHAPE, LIMIT, APPENDS = (1000, 1000, 1000), "1GB", 2700


def evict(folder):
    for path in folder.rglob("*.seg"):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_through(folder):
    buffer = bytearray(1 << 23)
    for path in folder.rglob("*.seg"):
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def scans(folder):
    with arraydb.connect(folder, memory_limit=LIMIT) as db:
        db.sql("CREATE ARRAY a AS FROM build(<v: float64> [i=0:999, j=0:999, k=0:999], random())")
    factors = [np.random.default_rng(0).random((side, 16)) for side in SHAPE]

    def query(work):
        with arraydb.connect(folder, memory_limit=LIMIT) as db:
            work(db)

    works = {
        "a plain sequential read": lambda: read_through(folder),
        "SELECT sum(v)": lambda: query(lambda db: db.sql("SELECT sum(v) FROM a").fetchall()),
        "a pass of CP (MTTKRP, rank 16)": lambda: query(lambda db: arraydb.mttkrp(db["a"], factors, 1).to_numpy()),
    }
    cold = {name: [] for name in works}
    for _ in range(3):  # In turn, since a shared disk's speed drifts.
        for name, work in works.items():
            evict(folder)
            cold[name].append(timed(work)[0])
    row = table("8 GB with a cold page cache", "Work", "Cold (s)", "Warm (s)", "Share of the slower limit's speed")
    for name, work in works.items():
        warm, plain = seconds(work, 3), median(cold["a plain sequential read"])
        row(name, median(cold[name]), warm, max(warm, plain) / median(cold[name]))


def appends(folder):
    values = np.random.default_rng(0).random((APPENDS, 50, 50))
    with arraydb.connect(folder) as db:
        db.sql("CREATE ARRAY a <v: float64> [t=0:*, y=0:49, x=0:49]")
        for plane in values:
            db["a"].append(plane[None], along="t")
        room = sum(512 * path.stat().st_blocks for path in folder.rglob("*"))
        db.sql("CREATE ARRAY b AS FROM a")
    print(f"\n{APPENDS} appends of {values.nbytes / 1e6:.0f} MB in all take {room / 1e6:.0f} MB.")

    def read(name, box):
        with arraydb.connect(folder) as db:
            return db[name][box]

    row = table("Opening and reading", "Cells", "After the appends (ms)", "Written at once (ms)")
    for label, box in {"all": np.s_[:], "one series": np.s_[:, 7, 7], "the last slice": -1}.items():
        row(label, *(1e3 * seconds(lambda name=name, box=box: read(name, box), 9) for name in "ab"))


def main():
    for part in filter(lambda part: chosen(part.__name__), (scans, appends)):
        with scratch_folder(10) as folder:
            part(folder / "a.adb")
