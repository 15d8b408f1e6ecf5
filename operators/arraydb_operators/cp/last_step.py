"""Ending Gauss-Newton with a step that is not checked by another read of the array.

After a good start on an array whose residual is only noise, the first step removes nearly all of the excess error. The
error after it is known from the gradient, apart from the terms of the model's change that hold the steps of two modes
or more. Their size follows from the factors alone, so it can be shown to be negligible.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from math import prod, sqrt

import numpy as np

from arraydb_storage.schema.values import Values

from ..fitting.convergence import Estimate, Stopping
from .model import CpModel

GAIN_RATIO = "gain_ratio"
"""A key of a start's state: the predicted gain of a step, as a share of the gain of the step before it."""
LARGEST_GAIN_RATIO = 0.01
_LEAST_GAIN_RATIO = 1e-3
"""A step's equations are solved only approximately, which leaves up to this share of its gain."""
_ACCURACY = 1.8e-3
"""The most by which the squared error may be wrong, as a share of it. The error itself is then within 0.1%."""


def last_step(
    model: CpModel,
    steps: Sequence[Values],
    before: Estimate,
    gain: float,
    norm: float,
    ratio: float,
    stopping: Stopping,
    measure: Callable[[CpModel], Estimate],
) -> tuple[CpModel, Estimate] | None:
    """The model after adding `steps` to its factors, if the step is sure to gain and the next would gain too little.

    `gain` is the fall in the squared relative error that the linearised model promises, and `norm` is the array's.
    `measure` finds the error from one contraction of the array, where the bound is too loose.
    """
    if not 0 < gain < before.squared_error:
        return None
    after, neglected = before._replace(squared_error=before.squared_error - gain), _neglected(model, steps) / norm
    doubt = 2 * sqrt(after.squared_error) * neglected + neglected**2
    next_gain = (ratio + _LEAST_GAIN_RATIO) * gain + neglected**2
    next_change = sqrt(after.squared_error + next_gain) - sqrt(after.squared_error)
    if not (doubt < gain and next_change < stopping.tolerance(after.fit) / 2):
        return None
    moved = CpModel(model.weights, list(map(np.add, model.factors, steps))).normalised()
    return moved, after if doubt < _ACCURACY * after.squared_error else measure(moved)


def _neglected(model: CpModel, steps: Sequence[Values]) -> float:
    """A bound on the norm of the terms of second order and above, grouped by the first two modes that step."""
    moved = [factor + step for factor, step in zip(model.factors, steps, strict=True)]
    old, changes, new = ([rows @ rows.T for rows in matrices] for matrices in (model.factors, steps, moved))
    total = 0.0
    for first, second in combinations(range(model.order), 2):
        grams = [*old[:first], changes[first], *old[first + 1 : second], changes[second], *new[second + 1 :]]
        total += sqrt(max(0.0, float(model.weights @ np.asarray(prod(grams)) @ model.weights)))
    return total
