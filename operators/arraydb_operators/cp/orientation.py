"""Choosing the signs of a start's components, so that a constrained mode gets a peak and not a valley."""

import numpy as np

from ..fitting.constraints import Constraints
from .model import CpModel


def oriented(model: CpModel, constraints: Constraints) -> CpModel:
    """The same model, with the signs under which the constraints change it least. No weight is negative."""
    if not constraints.coupling_names:
        return model
    model = model.normalised()
    gains = np.zeros((model.order, model.rank))  # What a component's vector loses if it is negated.
    for mode, factor in enumerate(model.factors):
        if not (constraint := constraints[mode]).is_fitted:
            gains[mode] = np.inf
        elif not constraint.allows_negation:
            kept, negated = constraint.project(factor), constraint.project(-factor)
            gains[mode] = np.vecdot(kept, kept) - np.vecdot(negated, negated)
    signs = np.where(gains < -1e-9, -1.0, 1.0)
    odd = np.flatnonzero(signs.prod(0) * model.weights < 0)
    signs[np.abs(gains).argmin(0)[odd], odd] *= -1
    return CpModel(np.abs(model.weights), [f * sign[:, None] for f, sign in zip(model.factors, signs, strict=True)])
