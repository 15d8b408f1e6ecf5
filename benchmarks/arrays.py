"""The arrays that the benchmarks run on."""

from contextlib import contextmanager
from functools import reduce

import numpy as np

import arraydb

HALF_GIGABYTE = [
    ((370, 450, 380), 12),
    ((410, 360, 430), 45),
    ((1700, 290, 130), 18),
    ((84, 96, 88, 92), 14),
    ((45, 260, 28, 190), 7),
    ((130, 55, 150, 58), 30),
    ((34, 38, 36, 35, 39), 15),
    ((90, 14, 55, 22, 41), 9),
    ((19, 21, 20, 22, 18, 20), 10),
    ((11, 36, 18, 27, 13, 25), 8),
]
"""Shapes and ranks. The kernels were tuned on others."""


@contextmanager
def stored(shape, rank):
    """Random values, in memory and stored under the default limit, and orthonormal factors to start from."""
    random = np.random.default_rng(0)
    x = random.random(shape)
    with arraydb.connect() as db:
        yield x, db.create("x", x), [random.standard_normal((side, rank)) for side in shape]


def bases(factors):
    """A Tucker start. No rank passes half its side, since Tucker is for compressing."""
    return [np.linalg.qr(factor[:, : len(factor) // 2]).Q for factor in factors]


class Planted:
    """A sum of `rank` components plus noise, made a box at a time. In each mode, any two have the given cosine."""

    def __init__(self, shape, rank, noise=0.1, collinearity=0.0, seed=0, dtype=np.float64):
        self.shape, self.dtype, self._seed = shape, np.dtype(dtype), seed
        self.factors = self._drawn(np.random.default_rng(seed), rank, collinearity)
        energy = np.prod([factor.T @ factor for factor in self.factors], axis=0).sum()
        self._deviation = noise * np.sqrt(energy / np.prod(shape, dtype=float))

    def _drawn(self, random, rank, collinearity):
        mix = np.linalg.cholesky(np.full((rank, rank), collinearity) + (1 - collinearity) * np.eye(rank)).T
        drawn = [random.standard_normal((side, rank)) / np.sqrt(side) for side in self.shape]
        return [(np.linalg.qr(factor).Q if len(factor) >= rank else factor) @ mix for factor in drawn]

    def __getitem__(self, box):
        rows = [factor[part] for factor, part in zip(self.factors, box, strict=True)]
        left = reduce(lambda a, b: (a[:, None] * b).reshape(-1, a.shape[1]), rows[:-1])
        values = np.random.default_rng([self._seed, *(part.start or 0 for part in box)]).standard_normal(
            tuple(map(len, rows))
        )
        values *= self._deviation
        values += (left @ rows[-1].T).reshape(values.shape)
        return values.astype(self.dtype, copy=False)

    def whole(self):
        return self[(slice(None),) * len(self.shape)]


class Positive(Planted):
    """Its components are non-negative. The noise is not."""

    def _drawn(self, random, rank, collinearity):
        return [random.random((side, rank)) ** 2 for side in self.shape]


class Spectra(Planted):
    """Non-negative components that are overlapping peaks in the second mode, and sparse in the third."""

    def _drawn(self, random, rank, collinearity):
        factors = [random.random((side, rank)) ** 2 for side in self.shape]
        centres = (np.arange(rank) + 1 + random.uniform(-0.3, 0.3, rank)) / (rank + 1)
        distances = np.linspace(0, 1, self.shape[1])[:, None] - centres
        factors[1] = np.exp(-((distances * rank / random.uniform(0.4, 0.9, rank)) ** 2))
        factors[2] *= random.random(factors[2].shape) < 0.5
        return factors


class Holey(Planted):
    """A share of its cells, drawn at random, is NaN."""

    def __init__(self, shape, rank, missing, **options):
        super().__init__(shape, rank, **options)
        self._missing = missing

    def __getitem__(self, box):
        values = super().__getitem__(box)
        random = np.random.default_rng([self._seed + 1, *(part.start or 0 for part in box)])
        values[random.random(values.shape, np.float32) < self._missing] = np.nan
        return values
