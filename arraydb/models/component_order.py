"""Finding the order and the signs in which a model's components are most like those of an earlier model."""

import numpy as np

from arraydb_operators.cp.matching import cosines
from arraydb_storage.schema.values import Values


def known_cosines(earlier: Values, ours: Values) -> Values:
    """The cosines between the rows of two R x I matrices, over the positions at which neither is NaN."""
    known = ~(np.isnan(earlier).any(0) | np.isnan(ours).any(0))
    return cosines(earlier[:, known], ours[:, known])


def best_order(alike: Values) -> Values:
    """Our components in their new order, given how alike each earlier one (a row) is to each of ours (a column).

    Signs are ignored. Components that have no earlier partner come last.
    """
    alike = np.abs(alike)
    partners = alike.argmax(1)
    if len(np.unique(partners)) < len(partners):
        from scipy.optimize import linear_sum_assignment  # Deferred for start-up time.

        _, partners = linear_sum_assignment(alike, maximize=True)
    return np.append(partners, np.setdiff1d(np.arange(alike.shape[1]), partners))


def order_and_signs(earlier: Values, ours: Values) -> tuple[Values, Values]:
    """The order and signs with which `ours[order] * signs[:, None]` is most like `earlier`. Both are R x I."""
    alike = known_cosines(earlier, ours)
    order = best_order(alike)
    signs = np.ones(len(ours), ours.dtype)
    signs[np.flatnonzero(np.diagonal(alike[:, order]) < 0)] = -1
    return order, signs
