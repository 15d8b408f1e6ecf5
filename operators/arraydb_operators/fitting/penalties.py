"""Penalties on the factors of a CP model: on their squared second differences, absolute values and squares.

Each is a function of a component's weight w and of its unit vector u in one mode, which has I positions. Moving scale
from one mode to another therefore changes nothing. For data X without holes, these are added to the squared error:

    smooth * w^2 * |second differences of u|^2      2 * l1 * |X| / sqrt(I) * w * sum(|u|)      l2 * w^2

With holes, w is multiplied by the square root of the observed share, so that a strength means the same.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from arraydb_storage.schema.values import Values

from ..kernels.least_squares import others, roughness_slope, second_differences


@dataclass(frozen=True)
class Penalty:
    """The strengths in one mode."""

    smooth: float = 0.0
    l1: float = 0.0
    l2: float = 0.0

    def threshold(self, length: int, data_norm: float, share: float) -> float:
        """Half the slope of the L1 penalty, in an entry that carries its component's weight."""
        return self.l1 * data_norm * sqrt(share / length)


NO_PENALTY = Penalty()


def penalty_with_gradients(
    penalties: Mapping[int, Penalty], factors: Sequence[Values], data_norm: float, share: float
) -> tuple[float, list[Values]]:
    """For R x I factors that carry the weights. At an entry of 0, the L1 penalty has its slope to the right."""
    squares = [np.vecdot(factor, factor) for factor in factors]
    norms = [np.sqrt(each) for each in squares]
    value, gradients = 0.0, [np.zeros(factor.shape) for factor in factors]
    for mode, penalty in penalties.items():
        factor, bends = factors[mode], second_differences(factors[mode])
        slope = 2 * penalty.threshold(factor.shape[1], data_norm, share)
        quadratic = share * (penalty.smooth * np.vecdot(bends, bends) + penalty.l2 * squares[mode])
        linear = slope * np.abs(factor).sum(1)
        value += float(quadratic @ others(squares, mode) + linear @ others(norms, mode))
        curved = penalty.smooth * roughness_slope(factor) + penalty.l2 * factor
        gradients[mode] += 2 * share * others(squares, mode)[:, None] * curved
        gradients[mode] += slope * others(norms, mode)[:, None] * np.where(factor < 0, -1, 1)
        for other, gradient in enumerate(gradients):
            if other != mode:
                through_norm = linear * others(norms, mode, other) / np.where(norms[other] > 0, norms[other], np.inf)
                gradient += (2 * quadratic * others(squares, mode, other) + through_norm)[:, None] * factors[other]
    return value, gradients
