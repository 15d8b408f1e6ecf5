"""The interface of the solvers that take a whole factor at once, since a constraint or a penalty links its columns."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values

from .equations import Equations


class Strengths(NamedTuple):
    """Each is S x R. They apply to the rows of a factor that carries its weights."""

    ridge: Values
    """Multiplies the squared norm."""
    smooth: Values
    """Multiplies the roughness."""
    threshold: Values
    """Multiplies twice the sum of the absolute values."""


class FactorSolver(ABC):
    """A factor is S x R x I."""

    is_iterative = True
    entry_nanoseconds = 0.0
    """What a round costs for each entry of the factor, beyond a round of HALS."""

    @abstractmethod
    def solve(
        self, equations: Equations, factor: Values, weights: Values, strengths: Strengths, rounds: int
    ) -> tuple[Values, Values]:
        """An allowed factor with unit rows, and its weights. `factor` times `weights` is a guess, and may be any."""

    @abstractmethod
    def project(self, factor: Values, seen: Values | None = None) -> Values:
        """An allowed factor near this one. `seen` counts the observed cells of each slice, if there are holes."""

    def extrapolated(self, unit: Values, previous: Values, steps: Values, seen: Values | None) -> Values:
        """An allowed factor beyond `unit`, as seen from `previous`. Entries that are zero stay so."""
        if not steps.any():
            return unit
        return self.project(np.where(unit == 0, 0, unit + steps[:, None, None] * (unit - previous)), seen)
