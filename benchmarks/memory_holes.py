"""CP with holes and constrained CP of 4 GB under a 512 MB limit: time, reads and peak resident size."""

import arraydb

from .arrays import Holey, Positive, Spectra
from .measure import chosen, in_own_process, scratch_folder, table

SHAPE, RANK = (800, 800, 800), 5
CONSTRAINED = ", nonnegative => true, unimodal => [1], smooth => {1: 10}, l1 => {2: 0.005}, l2 => 0.001"


def main():
    row = table("800^3 float64, 4.1 GB, rank 5", "Work", "Seconds", "Reads of the array", "Peak RSS (MB)", "Fit")
    for work, planted, options in (
        ("30% missing", Holey(SHAPE, RANK, missing=0.3, collinearity=0.5), ""),
        ("Non-negative", Positive(SHAPE, RANK), ", nonnegative => true"),
        ("Unimodal, smooth, L1 and L2", Spectra(SHAPE, RANK), CONSTRAINED),
    ):
        if not chosen(work):
            continue
        with scratch_folder(9) as folder:
            with arraydb.connect(database := folder / "x.adb", memory_limit="512MB") as db:
                db["x"] = planted
            stats = in_own_process(database, "512MB", f"CREATE MODEL m AS CP(x, rank => {RANK}{options})")
            reads = stats["bytes_read"] / (8 * 800**3)
            row(work, stats["seconds"], reads, round(stats["resident"] / 1e6), f"{stats['fit']:.5f}")
