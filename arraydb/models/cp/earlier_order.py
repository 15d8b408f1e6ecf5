"""Putting a CP model's components in the order, and giving them the signs, of an earlier model's."""

from collections.abc import Sequence

import numpy as np

from arraydb_operators.cp.model import CpModel
from arraydb_operators.fitting.constraints import Constraints
from arraydb_storage.schema.values import Values

from ..component_order import best_order, known_cosines


def in_earlier_order(model: CpModel, earlier: Sequence[Values], constraints: Constraints) -> CpModel:
    """`earlier` has the factors of a model of the same rank, with NaN at the positions that it lacks.

    The cosines of the modes are added, not multiplied, so that one mode whose positions have all changed does no harm.
    """
    alike = np.array(list(map(known_cosines, earlier, model.factors)))
    order = best_order(np.square(alike).sum(0))
    factors = [factor[order] for factor in model.factors]
    free = [mode for mode in range(model.order) if constraints[mode].allows_negation]
    for component, partner in enumerate(order if free else ()):
        cosines = alike[free, component, partner]
        negated = cosines < 0
        # Signs can only change in pairs, so the mode that is least like the earlier one may have to give way.
        negated[np.abs(cosines).argmin()] ^= bool(negated.sum() % 2)
        for at in np.flatnonzero(negated):
            factors[free[at]][component] *= -1
    return CpModel(model.weights[order], factors)
