"""Starts that fit more components than are wanted, and keep the most useful.

In a poor local optimum, two components share what one could explain while another part of the tensor has none. Spare
components find that part. `Shrunk` makes such a fit for dense data, and `Spread` starts one for sparse data.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from math import sqrt

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import Modes
from ..fitting.convergence import UNKNOWN, Fit, Fitted, Stopping, fixed
from ..kernels.subspaces.orthonormal import orthonormal
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .als import Als, Updates
from .model import CpModel
from .plain_starts import random_start
from .pruning import most_useful
from .starts import rectified

ORTHOGONAL_SWEEPS = 5
SHRUNK_SWEEPS = 30
"""The most for each strength of the penalty."""
_CLEARLY_SHORT = 1.2
"""A ratio of squared errors that spare components do not usually reach by fitting noise."""


@dataclass(frozen=True)
class Pruned:
    wide: Fit[CpModel]
    rank: int
    extra_bytes: int

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        with run.phase("start"), run.host.reservation.hold(self.extra_bytes, "the spare components"):
            wide = self.wide(tensor, sum_of_squares, run.aside()).as_start()
        # The wide model's error is a guide to the pruned model's, but no more.
        estimate = UNKNOWN._replace(squared_error=wide.estimate.squared_error)
        return Fitted(most_useful(wide.model, self.rank), estimate, lead_in=wide.lead_in)


@dataclass(frozen=True)
class PrunedTwice:
    """A wide fit may hold two components as three, and pruning may then drop a weak component in place of the third.

    Fitting the pruned model sorts those three out. So if it falls clearly short of the wide one, it gets spare
    components once more, and is pruned again.
    """

    pruned: Callable[[Fitted[CpModel] | None], Fit[CpModel]]
    """Begins from a narrow fit, or at random."""
    refit: Callable[[Fit[CpModel]], Fit[CpModel]]

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        pruned = self.pruned(None)(tensor, sum_of_squares, run)
        first = self.refit(fixed(pruned))(tensor, sum_of_squares, run)
        if first.estimate.squared_error < _CLEARLY_SHORT * pruned.estimate.squared_error:
            return first
        second = self.refit(self.pruned(first))(tensor, sum_of_squares, run)
        return min(first, second, key=lambda each: each.estimate.at_worst)


@dataclass(frozen=True)
class Shrunk:
    """ALS with a penalty on the weights, which fades spare components and keeps any from growing in the holes.

    The penalty falls with the error, so that weak components appear once the strong ones are fitted.
    """

    tree: Node
    start: Fit[CpModel]
    updates: Updates
    strengths: Sequence[float]
    """The shrinkage of each run of sweeps, as a multiple of the error that the run before it left."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        fitted, stopping = self.start(tensor, sum_of_squares, run), Stopping(1e-7, SHRUNK_SWEEPS, relative=1e-4)
        for strength in self.strengths:
            updates = replace(self.updates, shrinkage=strength * min(1, 1 - fitted.estimate.fit))
            start = fixed(Fitted(fitted.model, lead_in=fitted.as_start().lead_in))
            fitted = Als(self.tree, start, stopping, updates=updates)(tensor, sum_of_squares, run.aside())
        return fitted.as_start()


@dataclass(frozen=True)
class Scattered:
    """Random components beside those of `base`. They have the norm that it leaves, since a penalty depends on scale."""

    rank: int
    seed: Sequence[int]
    nonnegative: Modes
    base: Fitted[CpModel] | None = None

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        base = self.base or Fitted(CpModel(np.empty(0), [np.empty((0, side)) for side in tensor.shape]))
        count, left = self.rank - base.model.rank, base.estimate.squared_error * sum_of_squares / tensor.observed_share
        drawn = random_start(tensor.shape, count, np.random.default_rng([*self.seed, count]))
        added = [np.full(count, sqrt(left / max(1, count))), *rectified(drawn, self.nonnegative, drawn=True).factors]
        weights, *factors = map(np.concatenate, zip(base.model.arrays, added, strict=True))
        return replace(base, model=CpModel(weights, factors))


@dataclass(frozen=True)
class Spread:
    """Components that are kept orthogonal for some sweeps (Sharan and Valiant, 2017).

    The components of sparse data hardly overlap. From a random start, ALS sends several to the strongest cluster, and
    then has no slope that leads to the others.
    """

    tree: Node
    rank: int
    seed: int | Sequence[int]

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        # Positive entries add up a cluster of counts, where mixed signs would single out its largest cell.
        random = np.random.default_rng(self.seed)
        factors = [random.random((self.rank, side)) for side in tensor.shape]
        with closing(tensor.mttkrps(self.tree, factors, run)) as leaves:
            for mode, mttkrp in islice(leaves, ORTHOGONAL_SWEEPS * tensor.order):
                run.report("Starting", 0, 1)
                factors[mode] = _apart(mttkrp / (sum_of_squares**0.5 or 1))
        return Fitted(CpModel(np.ones(self.rank), factors))


def _apart(rows: Values) -> Values:
    """Orthonormal rows. A mode that is too short for that has several sets of them."""
    side = rows.shape[1]
    return np.concatenate([orthonormal(rows[start : start + side]) for start in range(0, len(rows), side)])
