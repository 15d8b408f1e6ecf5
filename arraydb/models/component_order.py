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
    return _order(alike, _pairs(alike)[1])


def order_and_signs(earlier: Values, ours: Values) -> tuple[Values, Values]:
    """The order and signs with which `ours[order] * signs[:, None]` is most like `earlier`. Both are R x I."""
    alike, signs = known_cosines(earlier, ours), np.ones(len(ours), ours.dtype)
    pairs = _pairs(alike)
    signs[np.flatnonzero(alike[pairs] < 0)] = -1
    return _order(alike, pairs[1]), signs


def _pairs(alike: Values) -> tuple[Values, Values]:
    """The earlier components that have a partner, in order, and their partners."""
    partners = np.abs(alike).argmax(1)
    if len(set(partners.tolist())) == len(partners):
        return np.arange(len(partners)), partners
    from scipy.optimize import linear_sum_assignment  # Deferred for start-up time.

    earlier, partners = linear_sum_assignment(np.abs(alike), maximize=True)
    return earlier, partners


def _order(alike: Values, partners: Values) -> Values:
    return np.append(partners, np.setdiff1d(np.arange(alike.shape[1]), partners))
