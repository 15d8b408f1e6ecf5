"""Where no rank is right: the median fit of the default method over 20 seeds, against that of plain ALS."""

import numpy as np

import arraydb

from .answer import SEED
from .arrays import Planted
from .measure import shape_text, table


def main():
    row = table("Median fit at rank 4 over 20 seeds", "Array", "Shape", "auto", "als", "Difference")
    for shape in [(12, 14, 16), (30, 30, 30), (60, 50, 40), (100, 100, 100), (20, 20, 20, 20)]:
        arrays = {
            "pure noise": np.random.default_rng(SEED).standard_normal(shape),
            "rank 2": Planted(shape, 2, 0.1, 0.3, SEED).whole(),
            "rank 8": Planted(shape, 8, 0.1, 0.3, SEED).whole(),
        }
        for name, x in arrays.items():
            auto, als = (
                np.median([arraydb.cp(x, 4, method=m, seed=s).fit for s in range(20)]) for m in ("auto", "als")
            )
            row(name, shape_text(shape), f"{auto:.5f}", f"{als:.5f}", f"{auto - als:+.0e}")
