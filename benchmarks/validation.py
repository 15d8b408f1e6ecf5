"""How often CP_RANKS chooses the planted rank, and what JACKKNIFE of 100 samples costs beside one fit."""

import logging
import os
from functools import partial, reduce

import numpy as np

import arraydb

from .measure import chosen, seconds, shape_text, table, timed

SEED, SEEDS = int(os.environ.get("SEED", "2028")), 20
RANK_CASES = [
    ((30, 25, 20), 3, "gaussian", 1.0), ((80, 60, 40), 5, "gaussian", 0.5), ((14, 12, 10, 8), 4, "gaussian", 1.0),
    ((14, 12, 10, 8), 4, "gaussian", 0.3), ((24, 20, 18, 16), 4, "gaussian", 1.0),
    ((30, 25, 20), 3, "poisson", 1.0), ((50, 80, 100), 4, "poisson", 0.008), ((14, 12, 10, 8), 3, "poisson", 0.5),
]  # fmt: skip
"""The shape, the rank, the loss, and the noise as a share of the signal or else the mean count."""
JACKKNIFE_CASES = [
    ((100, 40, 30), 3, 0, False), ((100, 120, 45), 4, 0, True), ((100, 250, 200), 5, 0, False),
    ((100, 30, 25, 20), 3, 0, False), ((100, 120, 45), 4, 0.1, True),
]  # fmt: skip
"""The shape, the rank, the share of holes, and whether the fit is non-negative."""


def planted(shape, rank, power, random):
    factors = [random.random((rank, side)) ** power for side in shape]
    return sum(reduce(np.multiply.outer, vectors) for vectors in zip(*factors, strict=True))


def chosen_rank(shape, rank, loss, level, seed):
    random = np.random.default_rng([SEED, seed])
    mean = planted(shape, rank, 4, random)
    noisy = mean + level * mean.std() * random.standard_normal(shape)
    values = random.poisson(mean * level / mean.mean()) if loss == "poisson" else noisy
    rows = arraydb.cp_ranks(values, range(1, 7 if loss == "poisson" else 9), loss=loss).to_numpy()
    return rows["rank"][rows["chosen"]][0]


def main():
    logging.disable(logging.WARNING)
    row = table(
        "The rank that CP_RANKS chooses among 1 to 8, or 1 to 6 for counts",
        "Array",
        "Loss",
        "Level",
        "Rank",
        "Right",
        "Each (s)",
    )
    for shape, rank, loss, level in RANK_CASES:
        if chosen(f"ranks {shape_text(shape)} {loss}"):
            took, found = timed(partial(list, map(partial(chosen_rank, shape, rank, loss, level), range(SEEDS))))
            row(shape_text(shape), loss, level, rank, f"{found.count(rank)} of {SEEDS}", took / SEEDS)
    row = table(
        "JACKKNIFE of 100 samples", "Array", "Rank", "Holes", "Non-negative", "Fit (ms)", "Jackknife (ms)", "Ratio"
    )
    for shape, rank, holes, nonnegative in JACKKNIFE_CASES:
        if chosen(f"jackknife {shape_text(shape)}"):
            values = planted(shape, rank, 2, random := np.random.default_rng(SEED))
            values += 0.2 * values.std() * random.standard_normal(shape)
            values[random.random(shape) < holes] = np.nan
            model = (fit := partial(arraydb.cp, values, rank, nonnegative=nonnegative))()
            one, all_refits = seconds(fit, 9), seconds(lambda m=model, x=values: arraydb.jackknife(m, x, 0).to_numpy())
            row(shape_text(shape), rank, holes, nonnegative, 1e3 * one, 1e3 * all_refits, all_refits / one)
