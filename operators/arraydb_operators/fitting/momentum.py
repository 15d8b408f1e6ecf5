"""Extrapolation between the updates of an alternating method, which pauses after a step that raised the error.

It needs no pass of its own, and unlike Gauss-Newton it works with holes and under constraints.
"""

from collections.abc import Iterable, Sequence
from itertools import repeat
from math import inf

import numpy as np

from arraydb_storage.schema.values import Values

from .constraints import Constraint
from .convergence import Estimate

_FIRST, _GROWTH, _CEILING_GROWTH, _SHRINKING = 0.5, 1.1, 1.03, 1.5


class _Pace:
    """One model's step length. It rests in its first two sweeps, and after a sweep that overshot."""

    def __init__(self) -> None:
        self.step, self._ceiling, self._error, self.is_resting = _FIRST, 1.0, inf, True

    def judge(self, error: float, noise: float) -> bool:
        if overshot := not (self.is_resting or error <= self._error + noise):
            self._ceiling, self.step = self.step, self.step / _SHRINKING
        else:
            self._ceiling = min(1.0, self._ceiling * _CEILING_GROWTH)
            self.step = min(self._ceiling, self.step * _GROWTH)
        self.is_resting, self._error = overshot or self._error == inf, error
        return overshot


class Momentum:
    """The state of S models."""

    def __init__(self, factors: Sequence[Values]) -> None:
        self.solved, self.steps = list(factors), np.zeros(len(factors[0]))
        self._paces = [_Pace() for _ in self.steps]

    def leap(self, mode: int, solved: Values, constraint: Constraint) -> Values:
        """The extrapolated factor, which the updates of the other modes will use."""
        ahead = solved + self.steps[:, None, None] * (solved - self.solved[mode])
        self.solved[mode] = solved
        return constraint.project(ahead)

    def judge(self, estimates: Sequence[Estimate], penalties: Iterable[float] = repeat(0.0)) -> list[bool]:
        """Adjust the step lengths after a sweep, and return which models the extrapolation made worse."""
        found = zip(self._paces, estimates, penalties, strict=False)
        overshot = [pace.judge(each.squared_error + penalty, each.noise) for pace, each, penalty in found]
        self.steps = np.array([0.0 if pace.is_resting else pace.step for pace in self._paces])
        return overshot
