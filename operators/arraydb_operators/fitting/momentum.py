"""Extrapolation between the updates of an alternating method, which pauses after a step that raised the error.

It needs no pass of its own, and unlike Gauss-Newton it works with holes and under constraints.
"""

from collections.abc import Sequence

import numpy as np

from arraydb_storage.schema.values import Values

from .constraints import Constraint
from .convergence import Estimate

_FIRST, _GROWTH, _CEILING_GROWTH, _SHRINKING = 0.5, 1.1, 1.03, 1.5


class Momentum:
    """The state of S models. None is extrapolated in its first two sweeps, nor after a sweep that overshot."""

    def __init__(self, factors: Sequence[Values]) -> None:
        self._solved, count = list(factors), len(factors[0])
        self._step, self._ceiling, self._errors = np.full(count, _FIRST), np.ones(count), np.full(count, np.inf)
        self._resting = np.ones(count, bool)

    def leap(self, mode: int, solved: Values, constraint: Constraint) -> Values:
        """The extrapolated factor, which the updates of the other modes will use."""
        ahead = solved + np.where(self._resting, 0, self._step)[:, None, None] * (solved - self._solved[mode])
        self._solved[mode] = solved
        return constraint.project(ahead)

    def judge(self, estimates: Sequence[Estimate], penalties: Values | float = 0.0) -> list[bool]:
        """Adjust the step lengths after a sweep, and return which models the extrapolation made worse."""
        errors, noise = np.array(estimates).T
        errors = errors + penalties
        overshot = ~self._resting & ~(errors <= self._errors + noise)
        self._ceiling = np.where(overshot, self._step, np.minimum(1, self._ceiling * _CEILING_GROWTH))
        self._step = np.where(overshot, self._step / _SHRINKING, np.minimum(self._ceiling, self._step * _GROWTH))
        self._resting, self._errors = overshot | np.isinf(self._errors), errors
        found: list[bool] = overshot.tolist()
        return found
