"""ALS on a Dask cluster on this machine: against fewer workers, against dask.array, and against the cost model."""

import logging
import time
from contextlib import contextmanager, nullcontext
from statistics import median
from unittest.mock import patch

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait

import arraydb
from arraydb.planner.physical.cluster_choice import Work, forecast, pass_seconds
from arraydb_operators.cluster.shards import RESIDENT_SHARE

from .arrays import Planted
from .measure import fastest, scratch_folder, shape_text, table, timed

SHAPE, RANKS = (630, 630, 630), (16, 50)


@contextmanager
def workers(count, memory):
    options = {"threads_per_worker": 1, "memory_limit": memory, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=count, silence_logs=50, **options) as cluster, Client(cluster) as client:
        yield client


def loopback_bytes():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def als(db, name, rank, sweeps):
    return arraydb.cp(db[name], rank, method="als", init="random", tol=0, max_iter=sweeps)


def sweep_seconds(db, name, rank):
    """The median within one run, which leaves the loading out. The tree repeats every two sweeps."""
    ends = []
    with patch.object(db.engine, "progress", lambda: nullcontext(lambda *report: ends.append(time.perf_counter()))):
        als(db, name, rank, 24)
    assert len(ends) in (24, 25)
    return float(np.median(np.diff(ends[2::2]))) / 2


def sweep_traffic(db, name, rank, few=2, many=8):
    """A long run less a short one: tasks, bytes counted, bytes on loopback, and this process's CPU seconds."""

    def run(sweeps):
        before, began = loopback_bytes(), time.process_time()
        stats = als(db, name, rank, sweeps).stats
        return np.array([stats["tasks"], stats["bytes_moved"], loopback_bytes() - before, time.process_time() - began])

    run(1)
    return ((run(many) - run(few)) / (many - few)).tolist()


def by_einsum(x, factors, mode):
    others = [part for other in range(3) if other != mode for part in (factors[other], [other, 3])]
    return da.einsum(x, [0, 1, 2], *others, [mode, 3], optimize=True)


def by_tensordot(x, factors, mode):
    first, second = (0, 2) if mode == 1 else (0, 1) if mode == 2 else (2, 1)
    product = da.tensordot(x, factors[first], ([first], [0]))
    axis = int(second > mode)
    return (product * np.expand_dims(factors[second], 1 - axis)).sum(axis)


def by_blocks(x, factors, mode):
    """A NumPy kernel for each block, which multiplies an outer mode so that nothing is transposed."""

    def kernel(block, block_info):
        a, b, c = (factor[slice(*span)] for factor, span in zip(factors, block_info[0]["array-location"], strict=True))
        if mode == 2:
            out = np.einsum("rjk,jr->kr", (a.T @ block.reshape(len(a), -1)).reshape(-1, len(b), len(c)), b)
        else:
            node = (block.reshape(-1, len(c)) @ c).reshape(len(a), len(b), -1)
            out = np.einsum("ijr,jr->ir", node, b) if mode == 0 else np.einsum("ijr,ir->jr", node, a)
        return np.expand_dims(out, others)

    others, rank = tuple(other for other in range(3) if other != mode), factors[0].shape[1]
    chunks = [sides if axis == mode else (1,) * len(sides) for axis, sides in enumerate(x.chunks)]
    return x.map_blocks(kernel, chunks=(*chunks, (rank,)), new_axis=3, meta=np.empty((0,) * 4)).sum(others)


def dask_sweep(x, factors, mttkrp):
    for mode in range(3):
        first, second = (factor.T @ factor for other, factor in enumerate(factors) if other != mode)
        factors[mode] = np.linalg.solve(first * second, mttkrp(x, factors, mode).compute().T).T


def dask_seconds(rank):
    """The best of each way to write it, over three chunk sizes. The array is persisted first."""
    best = {}
    for side in (158, 210, 315):
        x = da.random.default_rng(0).random(SHAPE, chunks=side).persist()
        wait(x)

        def measure(mttkrp, repeats, x=x):
            factors = [np.random.default_rng(0).random((length, rank)) for length in SHAPE]
            return median(timed(lambda: dask_sweep(x, factors, mttkrp))[0] for _ in range(repeats))

        for kind, ways in (("operations", [by_einsum, by_tensordot]), ("kernel", [by_blocks])):
            seconds, _ = fastest({way.__name__: way for way in ways}, measure)
            best[kind] = min(best.get(kind, seconds), seconds)
        del x, measure
    return best["operations"], best["kernel"]


def speed(path):
    ours = {}
    for count in (1, 2):
        with (
            workers(count, f"{16 // count}GB") as client,
            arraydb.connect(path, cluster=client, distribute="always") as db,
        ):
            ours |= {(rank, count): sweep_seconds(db, "x", rank) for rank in RANKS}
            moved = {rank: sweep_traffic(db, "x", rank) for rank in RANKS if count == 2}
            theirs = {rank: dask_seconds(rank) for rank in RANKS if count == 2}
    columns = "1 worker", "2 workers", "Speed-up", "dask.array", "Ratio", "With a block kernel", "Ratio"
    row = table(f"Seconds per sweep of {shape_text(SHAPE)}", "Rank", *columns)
    for rank, (plain, kernel) in theirs.items():
        one, two = ours[rank, 1], ours[rank, 2]
        row(rank, one, two, one / two, plain, plain / two, kernel, kernel / two)
    row = table("Moved per sweep, with 2 workers", "Rank", "Counted (kB)", "On loopback (kB)", "% of the array")
    for rank in RANKS:
        _, counted, seen, _ = moved[rank]
        row(rank, round(counted / 1e3), round(seen / 1e3), 100 * seen / (8 * np.prod(SHAPE)))


def modelled(shape, rank, threads, most_bytes):
    cells = int(np.prod(shape))
    return forecast(Work(shape, 8 * cells, 0, len(shape), rank), threads, most_bytes, 1, direct=True)


def model(path):
    columns = (
        "Tasks, model",
        "Tasks, measured",
        "kB, model",
        "kB, counted",
        "kB, on loopback",
        "CPU per task (ms)",
    )
    row = table("One sweep on eight workers of 1 GB", "Array", "Rank", *columns)
    with workers(8, "1GB") as client, arraydb.connect(path, cluster=client, distribute="always") as db:
        for shape, rank in (((200, 200, 200), 16), ((1500, 100, 60), 50), ((50, 50, 50, 50), 10), (SHAPE, 16)):
            db["y"] = Planted(shape, 3)
            tasks, counted, seen, busy = sweep_traffic(db, "y", rank)
            found = modelled(shape, rank, 8, 10**8)
            kilobytes = [round(each / 1e3) for each in (found.sweep_bytes, counted, seen)]
            row(shape_text(shape), rank, found.sweep_tasks, round(tasks), *kilobytes, 1e3 * busy / tasks)
    row = table(
        "Projected: one sweep at rank 16",
        "Array",
        "Workers",
        "Resident",
        "Tasks",
        "MB",
        "Arithmetic (s)",
        "Overhead (s)",
    )
    for side in (1600, 5000):
        for count in (8, 32, 128, 256):
            found, resident = modelled((side,) * 3, 16, count, 16 * 10**8), 8 * side**3 <= RESIDENT_SHARE * 16e9 * count
            passes = (1.5 if resident else 3) * pass_seconds(side**3, 16) / min(count, found.shards)
            row(
                f"{side}^3",
                count,
                resident,
                found.sweep_tasks,
                round(found.sweep_bytes / 1e6),
                passes,
                found.sweep_seconds,
            )


def main():
    logging.getLogger("arraydb").setLevel(logging.ERROR)
    with scratch_folder(6) as folder:
        with arraydb.connect(folder / "x.adb") as db:
            db["x"] = Planted(SHAPE, 10)
        speed(folder / "x.adb")
        model(folder / "x.adb")
