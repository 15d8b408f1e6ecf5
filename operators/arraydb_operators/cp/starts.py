"""Several starts for CP, swept side by side so that they share their passes over the tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..arrays.chunked import Modes
from ..fitting.constraints import NON_NEGATIVE
from ..fitting.convergence import FLOAT64, Fit, Fitted, Stopping
from ..fitting.starts import SharedSweeps, best_of, in_groups, side_by_side
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .als import Updates, als
from .model import CpModel
from .plain_starts import random_start


@dataclass(frozen=True)
class Starts:
    tree: Node
    rank: int
    count: int
    seed: int
    updates: Updates
    stopping: Stopping
    """When to stop sweeping the starts. The best one is fitted further afterwards."""
    together: int
    """How many fit in memory at once."""
    extra_bytes: int = 0
    informed: Fit[CpModel] | None = None
    """The first start. The others are random."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        first = self.informed(tensor, sum_of_squares, run) if self.informed else None
        if first and first.estimate.trusted and tensor.missing and self.count == 1:
            return first  # It has been swept already.
        known = [first.model] if first else []
        with run.phase("starts"):
            best = self.race(known, tensor, sum_of_squares, run.aside())
        return replace(best, lead_in=first.as_start().lead_in) if first and self.count == 1 else best

    def race(self, known: Sequence[CpModel], tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        random, constraints = np.random.default_rng([self.seed, 1]), self.updates.constraints
        starts = [*known, *(random_start(tensor.shape, self.rank, random) for _ in range(self.count - len(known)))]
        # Scattered cells may reveal only their mean, so one start is nearly constant.
        if tensor.missing and 0 < len(known) < len(starts):
            starts[-1].factors = [1 + factor / 4 for factor in starts[-1].factors]
        for start in starts[1:]:
            for mode in constraints.fixed:
                start.factors[mode] = starts[0].factors[mode]
        starts = [rectified(start, constraints.nonnegative, drawn=at >= len(known)) for at, start in enumerate(starts)]
        if len(starts) == 1:
            return Fitted(starts[0])

        def sweeps_from(models: list[CpModel]) -> SharedSweeps[CpModel]:
            return als(tensor, sum_of_squares, self.tree, run, models, FLOAT64, self.updates)

        # Only with holes does each start add much to the cost of a sweep.
        sweep = partial(
            side_by_side, sweeps_from=sweeps_from, stopping=self.stopping, run=run, regroups=tensor.missing > 0
        )
        with run.host.reservation.hold(self.extra_bytes, "the starts"):
            return best_of(in_groups(starts, self.together, sweep))


def rectified(model: CpModel, nonnegative: Modes, *, drawn: bool = False) -> CpModel:
    """A start near `model` that has unit components, and no negative entry in some modes."""
    factors = list(model.factors)
    for mode in nonnegative:
        factors[mode] = NON_NEGATIVE.start_from(factors[mode], is_random=drawn)
    return CpModel(np.abs(model.weights) if nonnegative else model.weights, factors).normalised()
