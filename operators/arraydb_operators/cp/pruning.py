"""Which components of a CP model add least, given that the weights of the others can make up for them."""

import numpy as np

from arraydb_storage.schema.values import Values

from ..kernels.least_squares import others
from .model import CpModel


def most_useful(model: CpModel, rank: int) -> CpModel:
    """Drop the least useful component, one at a time. The model's components have norm 1."""
    cosines = others([factor @ factor.T for factor in model.factors])
    overlaps, kept = cosines @ model.weights, list(range(model.rank))
    while len(kept) > rank:
        kept.pop(int(np.argmin(_losses(cosines[np.ix_(kept, kept)], overlaps[kept]))))
    return CpModel(model.weights[kept], [factor[kept] for factor in model.factors])


def least_loss(model: CpModel) -> float:
    """The norm of what is lost with the least useful component. The model's components have norm 1."""
    cosines = others([factor @ factor.T for factor in model.factors])
    return float(_losses(cosines, cosines @ model.weights).min())


def _losses(cosines: Values, overlaps: Values) -> Values:
    inverse = np.linalg.inv(cosines + 1e-9 * np.eye(len(cosines)))
    return np.asarray(np.abs(inverse @ overlaps) / np.sqrt(np.abs(inverse.diagonal())))
