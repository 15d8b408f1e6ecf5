"""Changing the rank of a non-negative model, by merging the components that differ least, or by splitting them all."""

import numpy as np

from arraydb_storage.schema.values import Values

from ..cp.model import CpModel


def merged(model: CpModel, rank: int) -> CpModel:
    """Each component is a mass times a distribution in each mode, and two are replaced by their mean.

    The likelihood that this loses is about the entropy of the choice between the two, times the sum of the modes'
    squared Hellinger distances less the largest. So two components that differ in only one mode merge at no loss, and
    so does one whose mass is 0.
    """
    sums = [factor.sum(1, keepdims=True) + 1e-300 for factor in model.factors]
    masses = model.weights * np.prod(sums, axis=0)[:, 0] + 1e-300
    roots = [np.sqrt(factor / total) for factor, total in zip(model.factors, sums, strict=True)]
    overlaps, kept = np.array([root @ root.T for root in roots]), np.arange(model.rank)
    while len(kept) > rank:
        losses = _losses(masses[kept], 1 - overlaps[:, kept[:, None], kept])
        stays, gone = kept[list(divmod(int(losses.argmin()), len(kept)))]
        total = masses[stays] + masses[gone]
        for root, overlap in zip(roots, overlaps, strict=True):
            root[stays] = np.sqrt((masses[stays] * root[stays] ** 2 + masses[gone] * root[gone] ** 2) / total)
            overlap[stays] = overlap[:, stays] = root @ root[stays]
        masses[stays], kept = total, kept[kept != gone]
    return CpModel(masses[kept], [root[kept] ** 2 for root in roots]).normalised()


def split(model: CpModel, random: "np.random.Generator") -> CpModel:
    """Each component twice, with its entries shared out at random, so that one that covers two clusters can part."""
    shares = [random.uniform(0.02, 0.98, factor.shape) for factor in model.factors]
    factors = [np.concatenate([f * share, f * (1 - share)]) * 2 for f, share in zip(model.factors, shares, strict=True)]
    return CpModel(np.tile(model.weights / 2, 2), factors)


def _losses(masses: Values, distances: Values) -> Values:
    totals = masses[:, None] + masses
    entropies = masses[:, None] * (np.log(totals) - np.log(masses)[:, None])
    losses: Values = (entropies + entropies.T) * (distances.sum(0) - distances.max(0))
    np.fill_diagonal(losses, np.inf)
    return losses
