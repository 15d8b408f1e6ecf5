"""CP with holes, non-negative CP, several starts and CP_RANKS. Against a peer, the time is that to the same fit."""

import logging

import numpy as np

import arraydb

from . import analysis_peers
from .arrays import Holey, Planted, Positive
from .measure import chosen, mean_ratio, seconds, shape_text, table
from .race import first_to_arrive

PATIENCE = 15.0
COLUMNS = "Array", "Rank", "arraydb (s)", "Fastest peer (s)", "Peer", "Ratio"


def unit_variance(x):
    """With holes, pyTensorlab stalls on small values."""
    return x / np.nanstd(x)


def to_the_fit(db, title, cases, contenders, **options):
    row, ratios = table(title, *COLUMNS), []
    for label, planted, rank in cases:
        if not chosen(f"{shape_text(planted.shape)}, {label}"):
            continue
        x = unit_variance(planted.whole())
        array = db.create("x", x, replace=True)
        ours, found = (
            seconds(lambda a=array, r=rank: arraydb.cp(a, r, **options), 3),
            arraydb.cp(array, rank, **options),
        )
        best = max(found.fit, arraydb.cp(array, rank, init=planted.factors, **options).fit)
        theirs, peer, _ = first_to_arrive(x, contenders(x, rank), best - 1e-4, PATIENCE)
        ratios.append(theirs / ours if found.fit >= best - 1e-4 else float("nan"))
        row(f"{shape_text(x.shape)}, {label}", rank, ours, theirs, peer, ratios[-1])
    row("Geometric mean", "", "", "", "", mean_ratio(ratios))


def starts(db):
    row = table("Seconds for one start and for ten", "Array", "Options", "One", "Ten", "Ratio")
    for planted, options in (
        (Planted((50, 60, 40), 4, collinearity=0.5), {}),
        (Planted((230, 190, 260), 8, collinearity=0.5), {}),
        (Positive((230, 190, 260), 8), {"nonnegative": True}),
        (Holey((130, 110, 150), 5, missing=0.3, collinearity=0.5), {}),
    ):
        if not chosen(f"{shape_text(planted.shape)}, starts"):
            continue
        array, rank = db.create("x", planted.whole(), replace=True), planted.factors[0].shape[1]
        one, ten = (
            seconds(lambda a=array, r=rank, n=n, o=options: arraydb.cp(a, r, starts=n, **o), 3) for n in (1, 10)
        )
        row(shape_text(planted.shape), ", ".join(options) or "holes" * isinstance(planted, Holey), one, ten, ten / one)


def ranks(db):
    row, tried = table("Ranks 1 to 8, six starts each", *COLUMNS), range(1, 9)
    for shape, rank in (((50, 60, 40), 3), ((170, 150, 190), 5)):
        if not chosen(f"{shape_text(shape)}, ranks"):
            continue
        x = unit_variance(Planted(shape, rank, collinearity=0.5, seed=3).whole())
        array = db.create("x", x, replace=True)
        ours = seconds(lambda a=array: arraydb.cp_ranks(a, tried), 3)
        theirs, peer, _ = first_to_arrive(x, analysis_peers.rank_loops(x, tried, 6), 1.0, 4 * PATIENCE)
        row(shape_text(shape), rank, ours, theirs, peer, theirs / ours)


def main():
    holes = [
        (f"{missing:.0%} missing", Holey(shape, rank, missing=missing, collinearity=0.5, seed=11), rank)
        for shape, rank, missing in (
            ((40, 70, 55), 4, 0.3), ((170, 150, 190), 6, 0.05), ((170, 150, 190), 6, 0.8), ((45, 50, 40, 35), 5, 0.5),
        )
    ]  # fmt: skip
    positive = [
        ("non-negative", Positive(shape, rank, seed=11), rank)
        for shape, rank in (((40, 70, 55), 4), ((230, 190, 260), 8), ((55, 60, 50, 65), 6))
    ]
    logging.disable(logging.WARNING)  # pyttb logs at every step.
    with arraydb.connect() as db, np.errstate(all="ignore"):
        to_the_fit(db, "With holes", holes, analysis_peers.with_holes)
        to_the_fit(db, "Non-negative", positive, analysis_peers.nonnegative, nonnegative=True)
        starts(db)
        ranks(db)
