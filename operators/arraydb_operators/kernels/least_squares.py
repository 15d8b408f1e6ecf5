"""Solvers for the normal equations of one factor, given the other factors. Leading axes are separate problems."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from arraydb_storage.schema.values import Values


def others(terms: Sequence[Values], *skipped: int) -> Values:
    """The element-wise product of the terms of all modes except `skipped`. Dividing those out could give 0 / 0."""
    kept = [term for mode, term in enumerate(terms) if mode not in skipped]
    return reduce(np.multiply, kept) if kept else np.ones_like(terms[0])


def _diagonal(matrices: Values) -> Values:
    return matrices.diagonal(0, -2, -1)


def solve(system: Values, right: Values) -> Values:
    """The least-norm solution of the normal equations, which are singular at a rank above the data's."""
    try:
        inverse = np.linalg.inv(system)
        # Each product of diagonal entries measures how nearly its component is a combination of the others.
        sound = np.vecdot(np.abs(_diagonal(inverse)), _diagonal(system)) < 1e6
        solution: Values = inverse @ right
        if sound.all():
            return solution
        if sound.any():
            solution[~sound] = _least_norm(system[~sound], right[~sound])
            return solution
    except np.linalg.LinAlgError:
        pass
    return _least_norm(system, right)


def _least_norm(system: Values, right: Values) -> Values:
    energies, vectors = np.linalg.eigh(system)
    energies = np.where(energies > 1e-14 * np.abs(energies[..., -1:]), energies, np.inf)
    solution: Values = vectors @ (vectors.mT @ right / energies[..., None])
    return solution


def solve_nonnegative(system: Values, right: Values, guess: Values, rounds: int) -> Values:
    """Hierarchical ALS (HALS): each component in turn, round after round until little changes."""
    solution, diagonal = np.maximum(guess, 0), _diagonal(system)[..., None]
    damping = np.maximum(1e-14 - diagonal, 0)  # An entry that the data hardly determines stays near its guess.
    scale = np.divide(1, diagonal + damping, where=diagonal > 0, out=np.zeros(diagonal.shape))
    pull, target = system * scale, (right + damping * solution) * scale
    np.einsum("...rr->...r", pull)[...] = 0
    rows, first = [slice(row, row + 1) for row in range(system.shape[-1])], 0.0
    for done in range(rounds):
        before = solution.copy() if rounds > 3 else None
        for row in rows:
            np.maximum(target[..., row, :] - pull[..., row, :] @ solution, 0, out=solution[..., row, :])
        if before is not None:
            change = float(np.linalg.norm((solution - before).ravel()))
            first = change if not done else first
            if change <= 1e-3 * first:
                break
    return solution
