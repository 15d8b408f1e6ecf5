"""Choosing a rank from the squared singular values of an unfolding, and from how much of them may be left out."""

from typing import NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values

_NOISE_SPREAD, _GAP = 4.5, 2.0
"""The most that a squared singular value of white noise exceeds their mean by, and the least gap above the noise."""


class Discard(NamedTuple):
    """How much of a tensor's squared norm a basis may leave out."""

    share: float = 0.0
    noise: float = 0.0
    """More than the share may be left out if that is white noise, and all the tensor's noise is at most this."""

    def rank(self, energies: Values, total: float, side: int) -> int | None:
        """The fewest vectors that suffice, or `None` if these are too few.

        `energies` are the leading squared singular values of the `side` that there are, and all add up to `total`.
        """
        rest = max(0.0, total - energies.sum())
        omitted = np.cumsum(energies[::-1])[::-1] + rest
        found = (
            [max(1, int(np.count_nonzero(omitted > self.share)))] if rest <= self.share or len(energies) == side else []
        )
        if self.noise > self.share:
            counts = np.arange(1, min(len(energies), side // 2 + 1))
            mean, first = omitted[counts] / (side - counts), energies[counts]
            is_noise = (first <= _NOISE_SPREAD * mean) & (energies[counts - 1] >= _GAP * first)
            found += counts[is_noise & (side * mean <= self.noise)].tolist()
        return min(found, default=None)


NOTHING = Discard()
