"""How alike the components of CP models are. Congruence is the product, over modes, of two components' cosines."""

from collections.abc import Sequence

import numpy as np

from arraydb_storage.schema.values import Values

from ..kernels.least_squares import others

DEGENERATE = -0.85
"""Two components of one model with a congruence below this largely cancel each other."""


def cosines(first: Values, second: Values) -> Values:
    """Between the rows of two R x I factors."""
    ours, theirs = (
        each / np.maximum(np.sqrt(np.vecdot(each, each, dtype=float)), 1e-300)[:, None] for each in (first, second)
    )
    return np.asarray(ours @ theirs.T)


def congruences(first: Sequence[Values], second: Sequence[Values]) -> Values:
    return others(list(map(cosines, first, second)))
