"""Wall time to the answer: arraydb's whole run at default options, against the first peer to come within 1e-4."""

import os

import numpy as np

import arraydb

from .analysis_peers import with_holes
from .arrays import Planted
from .measure import chosen, mean_ratio, seconds, shape_text, table
from .race import first_to_arrive, race

SEED = int(os.environ.get("SEED", "2028"))
"""Draws the arrays. The method was tuned on seed 1."""
COLUMNS = "Array", "Work", "arraydb (s)", "Below the best fit", "Fastest peer (s)", "Peer", "Ratio"


def work_text(rank):
    return f"CP {rank}" if isinstance(rank, int) else f"Tucker {shape_text(rank)}"


def compare(row, label, x, array, rank, known=0.0, patience=20.0, at_most_known=False):
    """`known` is a fit that is known to be reachable. A peer that does not arrive counts as taking `patience`."""
    fit = arraydb.cp if isinstance(rank, int) else arraydb.tucker
    ours, found = seconds(lambda: fit(array, rank), 3), fit(array, rank).fit
    best = known if at_most_known else max(found, known)
    rules = best - 1e-4, patience, 3 if x.size < 10**7 else 1
    theirs, peer, _ = first_to_arrive(x, with_holes(x, rank), *rules) if np.isnan(x).any() else race(x, rank, *rules)
    ratio = theirs / ours if found >= best - 1e-4 else float("nan")
    row(label, work_text(rank), ours, f"{best - found:.0e}", theirs, peer, ratio)
    return ratio


def planted_case(row, label, planted, rank, works=("cp", "tucker"), chunks=None, through=lambda array: array):
    """The fit next to the true factors is the one to reach."""
    x, ranks = planted.whole(), [min(rank, side) for side in planted.shape]
    with arraydb.connect() as db:
        array, ratios = through(db.create("x", x, chunks=chunks)), []
        if "cp" in works:
            known = arraydb.cp(array, rank, method="als", init=planted.factors, max_iter=5).fit
            ratios.append(compare(row, label, x, array, rank, known))
        if "tucker" in works:
            ratios.append(compare(row, label, x, array, ranks, arraydb.tucker(array, ranks, method="hooi").fit))
    return ratios


def planted_arrays():
    """Each order meets each size, collinearity and noise once. Sides and ranks are drawn."""
    random = np.random.default_rng(SEED)
    for row, order in enumerate((3, 4, 5)):
        for column, megabytes in enumerate((100, 300, 1000)):
            collinearity, noise = (0, 0.5, 0.9)[(row + column) % 3], (0.01, 0.1, 0.3)[(2 * row + column) % 3]
            stretch = random.uniform(0.7, 1.4, order)
            sides = stretch * (megabytes * 1e6 / 8 / stretch.prod()) ** (1 / order)
            shape, rank = tuple(int(side) + 1 for side in sides), int(random.integers(5, 21 if order == 3 else 13))
            label = f"{shape_text(shape)}, cosine {collinearity}, noise {noise:.0%}"
            yield label, Planted(shape, rank, noise, collinearity, int(random.integers(1 << 30))), rank


def main():
    row = table("Planted arrays", *COLUMNS)
    ratios = [planted_case(row, *case) for case in planted_arrays() if chosen(case[0])]
    for work, column in zip(("CP", "Tucker"), zip(*ratios, strict=True), strict=False):
        row("Geometric mean", work, "", "", "", "", mean_ratio(column))
