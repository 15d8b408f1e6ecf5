"""Each kind of model of 4 GB under a 512 MB limit: time, reads and peak resident size."""

import arraydb

from .arrays import Holey, Positive, Spectra
from .measure import chosen, in_own_process, scratch_folder, table

SHAPE, RANK, LIMIT = (800, 800, 800), 5, "512MB"
CONSTRAINTS = "nonnegative => true, unimodal => [1], smooth => {1: 10}, l1 => {2: 0.005}, l2 => 0.001"
WORK = {
    "Non-negative CP": "CP(x, rank => 5, nonnegative => true)",
    "Weighted CP": "CP(x, rank => 5, weights => build(<w: double> [d0=0:799], 1 + d0 % 3))",
    "Huber CP": "CP(x, rank => 5, loss => 'huber')",
    "PARAFAC2": "PARAFAC2(x, rank => 5, varying => 'd1', across => 'd0')",
    "Tensor train": "TT(x, rank => 5)",
    "PCA": "PCA(x, mode => 'd0', rank => 5)",
}


class Counts(Positive):
    def __getitem__(self, box):
        return (super().__getitem__(box).clip(0) / self._deviation / 3).round()


def main():
    row = table("800^3 float64, 4.1 GB, rank 5", "Work", "Seconds", "Reads of the array", "Peak RSS (MB)", "Fit")
    for planted, calls in (
        (Positive(SHAPE, RANK), WORK),
        (Spectra(SHAPE, RANK), {"Unimodal CP with smooth, L1 and L2": f"CP(x, rank => 5, {CONSTRAINTS})"}),
        (Counts(SHAPE, RANK), {"Poisson CP": "CP(x, rank => 5, loss => 'poisson')"}),
        (Holey(SHAPE, RANK, missing=0.3, collinearity=0.5), {"CP with 30% missing": "CP(x, rank => 5)"}),
    ):
        if not (calls := {work: call for work, call in calls.items() if chosen(work)}):
            continue
        with scratch_folder(9) as folder:
            with arraydb.connect(database := folder / "x.adb", memory_limit=LIMIT) as db:
                db["x"] = planted
            for work, call in calls.items():
                stats = in_own_process(database, LIMIT, f"CREATE OR REPLACE MODEL m AS {call}")
                reads = stats["bytes_read"] / (8 * 800**3)
                row(work, stats["seconds"], reads, round(stats["resident"] / 1e6), f"{stats['fit']:.5f}")
