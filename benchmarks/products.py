"""TTM and MTTKRP against the fastest peer for each mode, and TTV against a threaded dot product."""

from functools import partial
from statistics import geometric_mean

import numpy as np

import arraydb

from .arrays import HALF_GIGABYTE, stored
from .measure import fastest, seconds, shape_text, table
from .peers import Peers


def ours(operator, *arguments):
    return seconds(lambda: operator(*arguments).to_numpy())


def main():
    row = table("Products, as geometric means over the modes", "Shape", "Rank", "TTM", "MTTKRP", "TTV / dot product")
    rows = []
    for shape, rank in HALF_GIGABYTE[::2] + HALF_GIGABYTE[1:2]:
        with stored(shape, rank) as (x, array, factors):
            peers, ratios = Peers(x), []
            # Two operands of half the array each, so that the dot product moves the same bytes as a TTV.
            dot = seconds(partial(np.dot, *np.split(x.ravel(), 2)))
            for mode, factor in enumerate(factors):
                matrix = np.ascontiguousarray(factor.T)
                ttm = fastest(peers.ttm(matrix, mode), seconds)[0] / ours(arraydb.ttm, array, matrix, mode)
                mttkrp = fastest(peers.mttkrp(factors, mode), seconds)[0] / ours(arraydb.mttkrp, array, factors, mode)
                ratios.append((ttm, mttkrp, dot / ours(arraydb.ttv, array, matrix[0], mode)))
            rows.append([geometric_mean(column) for column in zip(*ratios, strict=True)])
            row(shape_text(shape), rank, *rows[-1])
    row("All", "", *map(geometric_mean, zip(*rows, strict=True)))
