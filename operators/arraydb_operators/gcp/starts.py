"""The starts of generalised CP, and the check that tells whether one start is enough."""

from collections.abc import Sequence
from functools import partial
from math import prod, sqrt

import numpy as np

from arraydb_storage import DataError

from ..cp.model import CpModel
from ..cp.pruning import most_useful
from ..cp.starts import rectified
from ..fitting.convergence import Fitted, Stopping
from ..runtime.run import Run
from .curvature import Curvature, uses_pairs
from .descent import Descent, balanced
from .merging import merged, split
from .multiplicative import maximised
from .objective import Objective

_WIDE = Stopping(1e-9, 30, relative=1e-4)
_REAL_GAIN = 1e-4
_LIFT = 1e-3
"""The share of a component's mean entry that is added to each, so that the model is nowhere 0."""


def allowed_start(model: CpModel, objective: Objective) -> CpModel:
    """A start near a model that was given, or that was fitted under another loss."""
    constraints = objective.constraints
    for mode in constraints.fixed if objective.loss.is_nonnegative else ():
        if (model.factors[mode] < 0).any():
            raise DataError(f"the fixed factor of mode {mode} has negative entries, which this loss does not allow")
    modes = [mode for mode in constraints.nonnegative if mode not in constraints.fixed]
    model = rectified(model.astype(float), tuple(modes))
    for mode in modes:
        factor = model.factors[mode]
        model.factors[mode] = factor + _LIFT * np.where(factor.any(1), factor.mean(1), 1)[:, None]
    weights = np.maximum(model.weights, _LIFT * model.weights.max()) if modes else model.weights
    return CpModel(weights if weights.any() else np.ones(model.rank), model.factors)


def rescaled(model: CpModel, objective: Objective) -> CpModel:
    """The model at the size of the data. Its weights keep their ratios."""
    cells, model = prod(objective.shape), model.normalised()
    if objective.loss.is_nonnegative:
        total = model.weights @ np.prod([factor.sum(1) for factor in model.factors], axis=0)
        size = objective.loss.for_mean(objective.mean) * cells / (total or 1)
    else:  # Unlike the norm, the baseline is hardly changed by outliers.
        loss, delta = objective.baseline / objective.totals.weight, objective.delta or np.inf
        size = 0.5 * max(sqrt(loss), loss / (2 * delta)) * sqrt(cells) / (model.norm or 1)
    return CpModel(model.weights * size, model.factors)


def random_start(objective: Objective, rank: int, seed: Sequence[int], like: CpModel | None = None) -> CpModel:
    """The fixed factors are those of `like`."""
    random, constraints = np.random.default_rng(seed), objective.constraints
    factors = [
        0.05 + random.exponential(1, (rank, side))
        if mode in constraints.nonnegative
        else random.standard_normal((rank, side))
        for mode, side in enumerate(objective.shape)
    ]
    for mode in constraints.fixed:
        assert like
        factors[mode] = like.factors[mode]
    return rescaled(CpModel(np.ones(rank), factors), objective)


def overfactored_start(objective: Objective, rank: int, seed: Sequence[int], run: Run) -> Fitted[CpModel]:
    """A brief fit with spare components, reduced to the rank. It misses a component far less often than a plain one."""
    room = run.spare_bytes // (32 * 8 * sum(objective.shape))
    width = max(rank, min(rank + max(3, rank // 2), room))
    model, is_settled = maximised(objective, random_start(objective, width, seed), run)
    if is_settled:
        model = merged(model, rank)
        return Fitted(_regrouped(objective, model, seed, run) if 2 * rank <= room else model)
    wide = Descent(objective, _WIDE)(partial(Fitted, model), run.aside())
    reduce = merged if len(objective.constraints.nonnegative) == len(objective.shape) else most_useful
    return Fitted(
        maximised(objective, allowed_start(reduce(wide.model, rank), objective), run)[0], lead_in=wide.history
    )


def _regrouped(objective: Objective, model: CpModel, seed: Sequence[int], run: Run) -> CpModel:
    """For counts in clusters: split every component and merge back to the rank, for as long as that gains."""

    def improved(start: CpModel) -> tuple[float, CpModel]:
        found = maximised(objective, start, run)[0]
        return objective.evaluate(balanced(found, objective), run)[0], found

    random, (value, model) = np.random.default_rng([*seed, 1]), improved(model)
    for _ in range(model.rank):
        lower, other = improved(merged(maximised(objective, split(model, random), run)[0], model.rank))
        if not lower < value * (1 - _REAL_GAIN):
            return other if lower < value else model
        value, model = lower, other
    return model


def is_clear(fitted: Fitted[CpModel], objective: Objective, run: Run) -> bool:
    """Whether each component covers many cells, and explains far more than noise would, beyond what the others can."""
    model, unknowns = fitted.model, sum(objective.shape)
    covered = np.prod([1 / np.maximum((factor**4).sum(1), 1e-30) for factor in model.factors], axis=0)
    if not (fitted.converged and uses_pairs(objective, max(2, model.rank), run)) or covered.min() < unknowns:
        return False
    joined = balanced(model, objective)
    hessian = Curvature(objective, joined, run, in_pairs=True).of_weights(joined, objective.columns[0])
    explained = 1 / np.linalg.inv(hessian).diagonal() / 2
    return bool(
        explained.min() > 20 * unknowns * fitted.estimate.squared_error * objective.baseline / objective.observed
    )
