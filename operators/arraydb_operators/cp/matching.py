"""How alike the components of CP models are. Congruence is the product, over modes, of two components' cosines."""

from collections.abc import Sequence

import numpy as np

from arraydb_storage.schema.values import Values

from ..kernels.least_squares import others

DEGENERATE = -0.85
"""Two components of one model with a congruence below this largely cancel each other."""


def cosines(first: Values, second: Values) -> Values:
    """Between the rows of two R x I factors."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    ours, theirs = np.sqrt(np.vecdot(first, first)), np.sqrt(np.vecdot(second, second))
    return np.asarray(first @ second.T / (ours[:, None] * theirs + 1e-300))


def congruences(first: Sequence[Values], second: Sequence[Values]) -> Values:
    return others(list(map(cosines, first, second)))
