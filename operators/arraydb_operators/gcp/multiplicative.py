"""Expectation-maximisation for sparse counts, which shares each count among the components and adds up their shares.

Where the counts fall in separate clusters, it converges in a few passes from far away, where L-BFGS would take short
steps. Where components overlap it crawls, and L-BFGS takes over.
"""

import numpy as np

from ..cp.model import CpModel
from ..runtime.run import Run
from .descent import balanced
from .objective import Objective

_MOST_STEPS, _SETTLED, _CRAWLING = 40, 1e-4, 0.75
_LEAST_SHARE = 1e-9
"""No entry falls below this share of its vector's mean, so that it can still grow back."""


def can_maximise(objective: Objective) -> bool:
    return bool(objective.cells.exposure) and not (objective.constraints.fixed or objective.constraints.has_penalties)


def maximised(objective: Objective, model: CpModel, run: Run) -> tuple[CpModel, bool]:
    """A better model, and whether the steps have settled on it."""
    if not (can_maximise(objective) and (exposure := objective.cells.exposure)):
        return model, False
    joined, value, gain = balanced(model, objective), np.inf, np.inf
    best, slow_steps, is_settled = joined, 0, False
    for _ in range(_MOST_STEPS):
        run.check()
        found, gradient = objective.evaluate(joined, run)
        before, gain, value = gain, value - found, found
        best = joined if gain > 0 else best
        is_settled = bool(gain < _SETTLED * value and gain < _CRAWLING * before < _SETTLED * value * 100)
        slow_steps = slow_steps + 1 if _CRAWLING * before < gain < before < np.inf else 0
        if is_settled or slow_steps == 4 or not gain > 0:
            break
        old, joined = objective.factors(joined), np.empty(joined.shape)
        growth = np.ones((len(joined), 1))
        for new, factor, slope, exposed in zip(
            objective.factors(joined), old, objective.factors(gradient), exposure(old, run), strict=True
        ):
            np.subtract(1, slope / (exposed + 1e-300), out=new)
            new *= factor
            np.maximum(new, _LEAST_SHARE * new.mean(1, keepdims=True) + 1e-60, out=new)
            growth = (np.vecdot(new, exposed) / np.vecdot(factor, exposed))[:, None]
        # Each mode's update has given a component its whole new mass, which is to be applied only once.
        joined *= growth ** (1 / len(old) - 1)
    return CpModel(np.ones(len(best)), objective.factors(best)), is_settled
