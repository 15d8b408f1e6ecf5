"""How often the default CP finds planted factors on problems with many local optima, and whether it says so if not."""

import logging
import os
from statistics import median
from time import process_time

import numpy as np

import arraydb
from tests.textbook import outer_sum

from .measure import shape_text, table

SEEDS = range(first := int(os.environ.get("SEED", "2028")), first + 20)
"""They draw the arrays. Set SEED to try others."""
PROBLEMS = [((10,) * 5, 12, 0), ((12,) * 6, 15, 0), ((4,) * 8, 5, 0.01), ((6,) * 6, 8, 0.01), ((40,) * 3, 45, 0.01)]
"""The shape, the rank and the norm of the noise as a share of the signal's."""
MARGIN = 1e-6
"""A fit has reached the planted one if it is at most this far below it."""


def trial(shape, rank, noise, distribution, seed):
    """Whether the planted fit was reached, whether the model has a notice, and the processor time."""
    random = np.random.default_rng(seed)
    draw = random.standard_normal if distribution == "normal" else random.random
    planted = outer_sum(np.ones(rank), [draw((side, rank)) for side in shape])
    x = planted + noise * np.linalg.norm(planted) / np.sqrt(planted.size) * random.standard_normal(shape)
    began = process_time()
    model = arraydb.cp(x, rank)
    seconds = process_time() - began
    return model.fit >= 1 - np.linalg.norm(x - planted) / np.linalg.norm(x) - MARGIN, bool(model.notices), seconds


def main():
    logging.disable(logging.WARNING)
    columns = "Array", "Rank", "Noise", "Factors", "Reached", "Missed, with a notice", "Missed silently"
    row = table(f"The default CP over {len(SEEDS)} seeds", *columns, "Reached, with a notice", "Median CPU (s)")
    for shape, rank, noise in PROBLEMS:
        for distribution in ("normal", "uniform"):
            trials = [trial(shape, rank, noise, distribution, seed) for seed in SEEDS]
            reached, noticed, seconds = map(np.array, zip(*trials, strict=True))
            counts = map(np.count_nonzero, (reached, ~reached & noticed, ~reached & ~noticed, reached & noticed))
            row(shape_text(shape), rank, f"{noise:.0%}", distribution, *counts, median(seconds.tolist()))
