"""One contraction of 500 MB against the machine's limit.

The limit is the longer of two times: a threaded dot product of as many bytes, and the contraction's arithmetic at the
rate of a large square matrix product. Both are measured again beside each row, since a shared machine's speed drifts.
"""

from functools import partial
from statistics import geometric_mean

import numpy as np

import arraydb

from .arrays import stored
from .measure import seconds, shape_text, table

SHAPES = (430, 380, 390), (1500, 210, 200), (70, 110, 95, 85)
RANKS = 1, 4, 12, 28, 64


def computed(operator, *arguments):
    return seconds(lambda: operator(*arguments).to_numpy(), 3)


def main():
    row = table("Time over the limit, by mode", "Shape", "Rank", "Limit (ms)", "Set by", "MTTKRP", "TTM")
    square, every = np.random.default_rng(0).random((2000, 2000)), {"MTTKRP": [], "TTM": []}
    for shape in SHAPES:
        with stored(shape, max(RANKS)) as (x, array, widest):
            for rank in RANKS:
                limits = {
                    "memory": seconds(partial(np.dot, *np.split(x.ravel(), 2)), 3),
                    "arithmetic": seconds(partial(np.matmul, square, square), 2) * rank * x.size / len(square) ** 3,
                }
                limit, factors = max(limits.values()), [factor[:, :rank].copy() for factor in widest]
                ratios = {
                    "MTTKRP": [computed(arraydb.mttkrp, array, factors, mode) / limit for mode in range(x.ndim)],
                    "TTM": [computed(arraydb.ttm, array, each.T, mode) / limit for mode, each in enumerate(factors)],
                }
                cells = (" / ".join(f"{ratio:.2f}" for ratio in each) for each in ratios.values())
                row(shape_text(shape), rank, 1000 * limit, max(limits, key=limits.get), *cells)
                for name, each in ratios.items():
                    every[name] += each
    row("Geometric mean", "", "", "", *map(geometric_mean, every.values()))
