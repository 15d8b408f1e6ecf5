"""CP's penalties during ALS: what they add to the least-squares problem of each mode, and their total.

The penalties of the other modes depend on a factor only through the norms of its components. Their squares make a
ridge. The norms themselves, which L1 penalties bring, are bounded by the ridge that has the same slope at the present
weights, so that every update lowers the objective.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from arraydb_storage.schema.values import Values

from ..fitting.penalties import NO_PENALTY, Penalty
from ..kernels.least_squares import Strengths, others, second_differences

_FAINTEST = 1e-4
"""As a share of the L1 penalties' slope: the least weight that a ridge is made for, so that a component can return."""


class PenaltyTerms:
    """For S models. Each factor is S x R x I, and its components may have any norms."""

    def __init__(
        self, penalties: Mapping[int, Penalty], factors: Sequence[Values], sum_of_squares: float, share: float
    ) -> None:
        own = [penalties.get(mode, NO_PENALTY) for mode in range(len(factors))]
        self._smooth, self._l2 = [share * each.smooth for each in own], share * sum(each.l2 for each in own)
        lengths, self._sum_of_squares = [factor.shape[2] for factor in factors], sum_of_squares
        self._thresholds = [p.threshold(n, sum_of_squares**0.5, share) for p, n in zip(own, lengths, strict=True)]
        self._norms, self._zeros = list(factors), np.zeros(factors[0].shape[:2])
        self._roughness: dict[int, Values] = {}
        self._slopes: dict[int, Values] = {}
        """Like `_roughness`: a mode's penalty, with its strength, on components of norm 1."""
        for mode, factor in enumerate(factors):
            self.place(mode, factor)

    def place(self, mode: int, factor: Values) -> None:
        self._norms[mode] = norms = np.sqrt(np.vecdot(factor, factor))
        if strength := self._smooth[mode]:
            bends = second_differences(factor)
            self._roughness[mode] = strength * np.vecdot(bends, bends) / (norms * norms + 1e-300)
        if threshold := self._thresholds[mode]:
            self._slopes[mode] = threshold * (np.abs(factor).sum(2) / (norms + 1e-300))

    def strengths(self, mode: int, weights: Values | None) -> Strengths:
        """Without `weights`, the L1 penalties of the other modes are left out."""
        scale = others(self._norms, mode)
        squares = scale * scale
        ridge = squares * sum((each for other, each in self._roughness.items() if other != mode), self._l2)
        if weights is not None and (slopes := [each for other, each in self._slopes.items() if other != mode]):
            slope = scale * sum(slopes)
            ridge += slope / (np.maximum(np.abs(weights) * self._norms[mode], _FAINTEST * slope) + 1e-300)
        smooth, threshold = self._smooth[mode], self._thresholds[mode]
        return Strengths(ridge, smooth * squares if smooth else self._zeros, threshold * scale)

    def faded(self, weights: Values) -> Values | None:
        """Which components the L1 penalties have removed, if any. The ridge alone leaves a trace of them."""
        if not self._slopes:
            return None
        have_faded = np.abs(weights) * others(self._norms) < _FAINTEST * sum(self._slopes.values())
        return have_faded if have_faded.any() else None

    def relative(self, weights: Values) -> list[float]:
        """Each model's penalties, divided by the squared norm of the data."""
        sizes = np.abs(weights) * others(self._norms)
        slopes = sizes * sum(self._roughness.values(), self._l2) + 2 * sum(self._slopes.values())
        return list((np.vecdot(sizes, slopes) / (self._sum_of_squares or 1.0)).tolist())
