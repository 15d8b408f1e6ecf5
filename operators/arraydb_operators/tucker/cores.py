"""Products of small tensors in main memory, such as a Tucker model's core."""

from collections.abc import Sequence

import numpy as np

from arraydb_storage.schema.values import Values


def unfold(core: Values, mode: int) -> Values:
    return core.swapaxes(0, mode).reshape(core.shape[mode], -1)


def times(core: Values, matrices: Sequence[Values], skipped: int | None = None) -> Values:
    """A TTM in every mode but one. Each moves its mode to the back, so none needs a transposed copy."""
    sides = [core.shape[mode] if mode == skipped else len(matrix) for mode, matrix in enumerate(matrices)]
    for mode, matrix in enumerate(matrices):
        columns = core.reshape(matrix.shape[1] if mode != skipped else sides[mode], -1).T
        core = columns if mode == skipped else columns @ matrix.T
    return core.reshape(sides)


def grams_of(factors: Sequence[Values]) -> list[Values]:
    return [factor @ factor.T for factor in factors]


def system_of(core: Values, grams: Sequence[Values], mode: int) -> Values:
    """The matrix of the normal equations for one factor."""
    return np.asarray(unfold(core, mode) @ unfold(times(core, grams, mode), mode).T)


def inverses(grams: Sequence[Values]) -> list[Values]:
    return [np.linalg.pinv(gram, 1e-13, hermitian=True) for gram in grams]
