"""Exact ALS at rank 10 under a 256 MB limit: against dask.array over Zarr, and as the array grows.

Each array has just been written, so the system's page cache is warm if the machine has the memory for it.
"""

from statistics import median

import dask.array
import numpy as np
import zarr
from threadpoolctl import threadpool_limits

import arraydb

from .arrays import Planted
from .measure import fastest, in_own_process, per_sweep, scratch_folder, table

RANK = 10
SWEEPS = "FROM CP(x, rank => 10, method => 'als', tol => 0, max_iter => {})"


def dask_als(x, mttkrp):
    def run(sweeps):
        factors = [np.random.default_rng(0).random((side, RANK)) for side in x.shape]
        for mode in [0, 1, 2] * sweeps:
            first, second = (factor for other, factor in enumerate(factors) if other != mode)
            product = mttkrp(x, mode, first, second).compute()
            factors[mode] = product @ np.linalg.pinv((first.T @ first) * (second.T @ second))

    return run


def by_einsum(x, mode, first, second):
    others = "ijk".replace("ijk"[mode], "")
    return dask.array.einsum(f"ijk,{others[0]}r,{others[1]}r->{'ijk'[mode]}r", x, first, second, optimize=True)


def by_tensordot(x, mode, first, second):
    if mode == 2:
        return (dask.array.tensordot(x, first, (0, 0)) * second[:, None]).sum(0)
    node = dask.array.tensordot(x, second, (2, 0))
    return (node * first).sum(1) if mode == 0 else (node * first[:, None]).sum(0)


def against_dask(folder, array):
    """Uncompressed chunks of up to 33 MB, so that two threads and their copies stay near the same memory."""
    contenders = {}
    for side in (128, 160):
        stored = zarr.create_array(
            folder / f"{side}.zarr", shape=array.shape, chunks=(side,) * 3, dtype="f8", compressors=None
        )
        for start in range(0, len(array), side):
            stored[start : start + side] = array[start : start + side]
        for mttkrp in (by_einsum, by_tensordot):
            contenders[f"{mttkrp.__name__[3:]}, chunks of {side}^3"] = dask_als(dask.array.from_zarr(stored), mttkrp)
    with threadpool_limits(1):
        return fastest(contenders, lambda run, repeats: per_sweep(run, 0, 1, repeats))


def main():
    columns = "Array", "Seconds per sweep", "Nanoseconds per cell", "Reads per sweep", "Peak RSS (MB)"
    row, times = table("ALS under a 256 MB limit", *columns), {}
    for side in (464, 640, 1000):
        with scratch_folder(3 * side**3 * 8 / 1e9 if side == 640 else 9) as folder:
            with arraydb.connect(database := folder / "x.adb", memory_limit="256MB") as db:
                db["x"] = Planted((side,) * 3, RANK)
            runs = [[in_own_process(database, "256MB", SWEEPS.format(n)) for n in (2, 6)] for _ in range(3)]
            times[side] = median((long["seconds"] - short["seconds"]) / 4 for short, long in runs)
            long = runs[0][1]
            cells, reads = side**3, long["bytes_read"] / 6 / (8 * side**3)
            row(
                f"{side}^3, {8 * cells / 1e9:.1f} GB",
                times[side],
                times[side] * 1e9 / cells,
                reads,
                round(long["resident"] / 1e6),
            )
            if side == 640:
                theirs, how = against_dask(folder, arraydb.connect(database)["x"])
    row = table("Seconds per sweep of 640^3", "arraydb", "dask.array over Zarr", "Its best way", "Ratio")
    row(times[640], theirs, how, theirs / times[640])
