"""Lowering the rank of a non-negative model of counts or probabilities, by merging the components that differ least."""

import numpy as np

from arraydb_storage.schema.values import Values

from ..cp.model import CpModel


def merged(model: CpModel, rank: int) -> CpModel:
    """Each component is a mass times a distribution in each mode, and two are replaced by their mean.

    The likelihood that this loses is at most the sum of the modes' Jensen-Shannon divergences, less the largest. So two
    components that differ in only one mode merge at no loss, and so does one whose mass is 0.
    """
    sums = [factor.sum(1, keepdims=True) + 1e-300 for factor in model.factors]
    masses, shares = model.weights * np.prod(sums, axis=0)[:, 0], list(map(np.divide, model.factors, sums))
    kept, losses = list(range(model.rank)), np.full((model.rank, model.rank), np.inf)
    for one in kept:
        losses[one, :one] = _losses(masses, shares, one, kept[:one])
    while len(kept) > rank:
        gone, stays = divmod(int(losses.argmin()), model.rank)
        total = masses[stays] + masses[gone] + 1e-300
        for share in shares:
            share[stays] = (masses[stays] * share[stays] + masses[gone] * share[gone]) / total
        masses[stays], losses[gone], losses[:, gone] = total, np.inf, np.inf
        kept.remove(gone)
        rest = [each for each in kept if each != stays]
        losses[stays, rest] = losses[rest, stays] = _losses(masses, shares, stays, rest)
    return CpModel(masses[kept], [share[kept] for share in shares]).normalised()


def _losses(masses: Values, shares: list[Values], one: int, others: list[int]) -> Values:
    def entropy(parts: Values) -> Values:
        """Of each row, times its mass."""
        totals = parts.sum(-1)
        return np.asarray(totals * np.log(totals + 1e-300) - np.vecdot(parts, np.log(parts + 1e-300)))

    divergences = []
    for share in shares:
        own, rest = masses[one] * share[one], masses[others, None] * share[others]
        divergences.append(entropy(own + rest) - entropy(own) - entropy(rest))
    return np.asarray(np.sum(divergences, axis=0) - np.max(divergences, axis=0, initial=0))
