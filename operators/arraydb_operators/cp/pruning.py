"""Lowering a CP model's rank at the least loss. The components of every model here have norm 1."""

import numpy as np

from arraydb_storage.schema.values import Values

from ..kernels.least_squares import others
from .model import CpModel


def most_useful(model: CpModel, rank: int) -> CpModel:
    """One at a time, drop a component or merge two, whichever loses less.

    The two parts of a component that was split may differ by more than another component weighs. Dropping
    alone would keep both parts, and lose the other component.
    """
    weights, factors = model.weights.copy(), [factor.copy() for factor in model.factors]
    grams, kept = np.array([factor @ factor.T for factor in factors]), np.arange(model.rank)
    while len(kept) > rank:
        cosines = grams[:, kept[:, None], kept]
        inverse = _inverse(np.prod(cosines, axis=0))
        dropping, (merging, merged) = _dropping_losses(inverse, weights[kept]), _merges(cosines, weights[kept])
        if dropping.min() <= merging.min():
            gone = int(dropping.argmin())
            weights[kept] -= inverse[gone] * weights[kept[gone]] / inverse[gone, gone]  # The others make up for it.
        else:
            stays, gone = divmod(int(merging.argmin()), len(kept))
            first, second = kept[stays], kept[gone]
            signs = np.sign(cosines[:, stays, gone])
            for factor, gram, sign in zip(factors, grams, signs, strict=True):
                mean = weights[first] * factor[first] + sign * signs.prod() * weights[second] * factor[second]
                factor[first] = mean / np.linalg.norm(mean)
                gram[first] = gram[:, first] = factor @ factor[first]
            weights[first] = merged[stays, gone]
        kept = np.delete(kept, gone)
    return CpModel(weights[kept], [factor[kept] for factor in factors])


def least_loss(model: CpModel) -> float:
    """The norm of what is lost by dropping the least useful component."""
    inverse = _inverse(others([factor @ factor.T for factor in model.factors]))
    return float(_dropping_losses(inverse, model.weights).min())


def _inverse(congruences: Values) -> Values:
    return np.asarray(np.linalg.inv(congruences + 1e-9 * np.eye(len(congruences))))


def _dropping_losses(inverse: Values, weights: Values) -> Values:
    """For each component, the norm of what the weights of the others cannot make up for."""
    return np.asarray(np.abs(weights) / np.sqrt(np.abs(inverse.diagonal())))


def _merges(cosines: Values, weights: Values) -> tuple[Values, Values]:
    """For each pair: the norm that is lost if its weighted mean in every mode takes its place, and that mean's weight.

    `cosines` is N x R x R. The loss is infinite below the diagonal, and for a pair that has no mean.
    """
    congruences, alike = np.prod(cosines, axis=0), np.abs(cosines)
    first, second = weights[:, None], weights * np.sign(congruences)
    lengths = np.sqrt(np.maximum(first**2 + second**2 + 2 * first * second * alike, 0))
    has_mean = (np.triu(congruences, 1) != 0) & (lengths > 1e-6 * np.abs(first)).all(axis=0)
    lengths = np.where(has_mean, lengths, np.inf)
    merged = first * np.prod((first + second * alike) / lengths, axis=0)
    merged += second * np.prod((second + first * alike) / lengths, axis=0)
    squares = first**2 + second**2 + 2 * first * second * np.abs(congruences) - merged**2
    return np.where(has_mean, np.sqrt(np.abs(squares)), np.inf), merged
