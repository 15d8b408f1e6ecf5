"""Fitting new slices to a PARAFAC2 model, whose shared factor and cross products stay as they are.

One pass reduces each row of each slice to its normal equations. All the rest works on those.
"""

from dataclasses import replace

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import Modes
from ..cp.model import CpModel
from ..fitting.projection import NewSamples, sample_equations
from ..runtime.run import Run
from .model import Parafac2Model

_MOST_SWEEPS, _TOLERANCE = 5000, 1e-9


def with_new_slices(
    model: Parafac2Model, shared: Values, new: NewSamples, nonnegative: Modes, run: Run
) -> Parafac2Model:
    """`shared` is the model's shared factor at the positions of the new array, whose roles the model has."""
    roles, rank = model.roles, model.rank
    factors = np.eye(rank), np.ones((rank, 1)), shared
    basis = CpModel(np.ones(rank), [factors[roles.index(mode)] for mode in range(3)])
    with sample_equations(new, roles[:2], basis, None, run) as (grams, right):
        present = grams.any((2, 3))
        known, usual = present.sum(1) >= rank, np.nan_to_num(model.amounts).sum(1)
        amounts, profiles = np.full((len(right), rank), np.nan), np.full(right.shape, np.nan)
        amounts[known], profiles[known] = _alternate(
            grams[known], right[known], model.mixing, np.where(usual < 0, -1, 1), [n in nonnegative for n in roles], run
        )
    profiles[~present] = np.nan
    return replace(model, weights=np.ones(rank), amounts=amounts.T, profiles=profiles.mT, shared=shared)


def _alternate(
    grams: Values, right: Values, mixing: Values, signs: Values, is_nonnegative: list[bool], run: Run
) -> tuple[Values, Values]:
    """The amounts, K x R, and the profiles, K x J x R. Holes take the model's values, as in the EM algorithm.

    Profiles that may not be negative are found by ADMM, which holds them to one copy that is clipped and one that has
    the right cross products.
    """
    present = np.asarray(grams.any((2, 3)))[..., None]
    rows = np.einsum("kjrs,kjs->kjr", np.linalg.pinv(grams, 1e-10, hermitian=True), right)
    # The holes are filled in up to a matrix that exceeds those of all the slice's rows.
    fullest = grams[np.arange(len(grams)), np.trace(grams, axis1=2, axis2=3).argmax(1)]
    has_holes = not np.allclose(grams, fullest[:, None] * present[..., None])
    whole = fullest * (_bound(grams, fullest)[:, None, None] if has_holes else 1)
    amounts = np.sqrt((rows * rows).sum(1) / np.maximum(np.vecdot(mixing, mixing), 1e-300)) * signs
    profiles, duals = rows / np.where(amounts == 0, 1, amounts)[:, None], np.zeros((2, *right.shape))
    copies = np.stack([np.maximum(profiles, 0), _coupled(profiles, mixing, present)])
    for _ in range(_MOST_SWEEPS):
        run.check()
        target, before = right, amounts.copy()
        if has_holes:
            rows = profiles * amounts[:, None]
            target = right + (rows @ whole - np.einsum("kjrs,kjs->kjr", grams, rows)) * present
        if is_nonnegative[1]:
            system = whole * amounts[:, None] * amounts[:, :, None]
            step = (np.trace(system, axis1=1, axis2=2) / len(mixing) + 1e-300)[:, None, None]
            pulled = target * amounts[:, None] + step * (copies - duals).sum(0)
            free = pulled @ np.linalg.inv(system + 2 * step * np.eye(len(mixing)))
            copies = np.stack([np.maximum(free + duals[0], 0), _coupled(free + duals[1], mixing, present)])
            duals += free - copies
            profiles = copies[0]
        else:
            profiles = _coupled(target * amounts[:, None], mixing, present)
        system, fitted = (profiles.mT @ profiles) * whole, (profiles * target).sum(1)
        for at in range(len(mixing)):
            amounts[:, at] += (fitted[:, at] - np.vecdot(system[:, at], amounts)) / (system[:, at, at] + 1e-300)
            amounts[:, at] = np.maximum(amounts[:, at], 0 if is_nonnegative[0] else -np.inf)
        if (np.abs(amounts - before) <= _TOLERANCE * np.abs(amounts).max(1, keepdims=True)).all():
            break
    return amounts, profiles


def _bound(grams: Values, fullest: Values) -> Values:
    """For each slice, the least multiple of `fullest` that exceeds the matrix of each of its rows."""
    values, vectors = np.linalg.eigh(fullest)
    whitening = (vectors / np.sqrt(np.maximum(values, 1e-12 * values[:, -1:]))[:, None])[:, None]
    return np.asarray(np.linalg.eigvalsh(whitening.mT @ grams @ whitening).max((1, 2)))


def _coupled(wanted: Values, mixing: Values, present: Values) -> Values:
    """The nearest profiles that have the model's cross products, by solving the Procrustes problem."""
    left, _, right = np.linalg.svd(wanted @ mixing, full_matrices=False)
    return np.asarray(left @ right @ mixing * present)
