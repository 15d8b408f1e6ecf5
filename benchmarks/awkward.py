"""Wall time to the answer on shapes and inputs that suit a chunked store badly."""

from statistics import geometric_mean

import numpy as np

from .answer import COLUMNS, SEED, planted_case
from .arrays import Planted
from .measure import table


class Integers(Planted):
    def whole(self):
        x = super().whole()
        return np.round(x * (30_000 / np.abs(x).max())).astype(np.int16)


def main():
    def planted(shape, rank, kind=Planted, **options):
        return kind(shape, rank, noise=0.1, collinearity=0.5, seed=SEED, **options), rank

    def doubly_reversed(array):
        return array.connection.sql("FROM (FROM x[::-1])[::-1]")

    row = table("Awkward inputs, at cosine 0.5 and noise 10%", *COLUMNS)
    ratios = [
        *planted_case(row, "200000x12x10", *planted((200_000, 12, 10), 5)),
        *planted_case(row, "2000x3x2x2000", *planted((2000, 3, 2, 2000), 4)),
        *planted_case(row, "11^7", *planted((11,) * 7, 4)),
        *planted_case(row, "5^10", *planted((5,) * 10, 3)),
        *planted_case(row, "250^3", *planted((250,) * 3, 100)),
        *planted_case(row, "300^3", *planted((300,) * 3, 1)),
        *planted_case(row, "300^3 in chunks of 300x300x1", *planted((300,) * 3, 8), chunks=(300, 300, 1)),
        *planted_case(row, "300^3 in chunks of 20^3", *planted((300,) * 3, 8), chunks=(20, 20, 20)),
        *planted_case(row, "300^3 int16", *planted((300,) * 3, 8, Integers)),
        *planted_case(row, "300^3 float32", *planted((300,) * 3, 8, dtype=np.float32)),
        *planted_case(row, "300^3 from a query", *planted((300,) * 3, 8), through=doubly_reversed),
    ]
    row("Geometric mean", "", "", "", "", "", geometric_mean(ratios))
