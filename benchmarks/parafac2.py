"""PARAFAC2: the time to a squared error within 1e-4 of the best that is known. Set SEED to draw other arrays.

Every contender is stopped at a multiple of our time, so a ratio with `>` is a lower bound. Set PATIENCE for a multiple
other than 25.
"""

import logging
import os

import numpy as np

import arraydb

from .measure import chosen, mean_ratio, seconds, shape_text, table
from .parafac2_arrays import peaks, rotated
from .parafac2_peers import contenders
from .race import Clock, first_to_arrive

SEED, PATIENCE = int(os.environ.get("SEED", "100")), float(os.environ.get("PATIENCE", "25"))
_SMALL_CELLS, _SMALL_PATIENCE = 1 << 18, 1.5
"""On small arrays the peers get so many seconds, which is usually enough for them to finish."""
CASES = [
    ("rotated", rotated, (30, 70, 60), 3, {}, ()),
    ("peaks, ragged", peaks, (25, 90, 60), 4, {"ragged": True}, (0, 2)),
    ("peaks", peaks, (25, 90, 60), 3, {}, (0, 1, 2)),
    ("rotated, 20% missing", rotated, (30, 70, 60), 3, {"missing": 0.2}, ()),
    ("rotated, ragged", rotated, (600, 50, 80), 5, {"ragged": True}, ()),
    ("peaks, 10% missing", peaks, (50, 200, 120), 4, {"missing": 0.1}, (0, 2)),
    ("peaks, ragged", peaks, (60, 400, 200), 4, {"ragged": True}, (0, 1, 2)),
    ("peaks", peaks, (80, 1000, 150), 4, {}, (0, 2)),
    ("rotated", rotated, (250, 625, 400), 6, {}, ()),
]


def squared_error(fit):
    return (1 - fit) ** 2


def times(db):
    columns = "Array", "MB", "Rank", "Non-negative", "arraydb (s)", "Fastest peer (s)", "Peer", "Ratio"
    row, ratios = table("Time to the best objective", *columns), []
    for label, draw, shape, rank, options, nonnegative in CASES:
        if not chosen(name := f"{shape_text(shape)}, {label}"):
            continue
        x, modes = draw(shape, rank, SEED, **options), list(nonnegative)
        array, is_small = db.create("x", x, replace=True), x.size <= _SMALL_CELLS
        ours = seconds(lambda a=array, r=rank, m=modes: arraydb.parafac2(a, r, nonnegative=m), 3)
        found = arraydb.parafac2(array, rank, nonnegative=modes)
        best = max(found.fit, arraydb.parafac2(array, rank, nonnegative=modes, starts=32, seed=1, tol=1e-9).fit)
        target, patience = 1 - (1 - best) * (1 + 1e-4) ** 0.5, max(PATIENCE * ours, is_small * _SMALL_PATIENCE)
        theirs, peer, _ = first_to_arrive(x, contenders(x, rank, nonnegative), target, patience)
        ratios.append(theirs / ours if found.fit >= target else float("nan"))
        bound = ">" * (theirs == patience)
        cells = ours, f"{bound}{theirs:.3g}", peer, f"{bound}{ratios[-1]:.3g}"
        row(name, round(x.nbytes / 1e6), rank, ", ".join(map(str, modes)), *cells)
    row("Geometric mean", *[""] * 6, mean_ratio(ratios))


def quality():
    """MatCoupLy's iterates miss the constraints a little, so its error may lie just below the true optimum."""
    row = table("Our squared error over the best of three starts", "Array", "Rank", "Non-negative", "Peer", "Ratio")
    for label, draw, rank, noise, nonnegative in (
        ("rotated, noisy", rotated, 4, 0.5, ()),
        ("peaks", peaks, 3, 0.1, (0, 2)),
        ("peaks, noisy", peaks, 3, 0.3, (0, 1, 2)),
    ):
        if not chosen(f"{label}, quality"):
            continue
        x = draw((12, 40, 30), rank, SEED, noise=noise, ragged=True)
        ours, peers = arraydb.parafac2(x, rank, nonnegative=list(nonnegative)), contenders(x, rank, nonnegative)
        for name in sorted({"TensorLy", "MatCoupLy"} & set(peers)):
            fits = [0.0]
            for seed in range(3):
                np.random.seed(seed)
                (clock := Clock(x, 1.0)).run(peers[name], _SMALL_PATIENCE)
                fits += [fit for _, fit in clock.trace[-1:]]
            ratio = squared_error(ours.fit) / squared_error(max(fits))
            row(label, rank, ", ".join(map(str, nonnegative)), name, f"{ratio:.6f}")


def main():
    logging.disable(logging.WARNING)
    with arraydb.connect() as db, np.errstate(all="ignore"):
        times(db)
    quality()
