"""The least-squares problem for one CP factor, given the others."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from arraydb_storage.values import Values


def others(terms: Sequence[Values], *skipped: int) -> Values:
    """The element-wise product of every mode's term but some. Dividing those out instead could be 0 / 0."""
    kept = [term for mode, term in enumerate(terms) if mode not in skipped]
    return reduce(np.multiply, kept) if kept else np.ones_like(terms[0])


def solve(system: Values, right: Values) -> Values:
    """The least-norm solution of the normal equations, which are singular at a rank above the data's."""
    try:
        inverse = np.linalg.inv(system)
        # Each product on the diagonal tells how nearly its component is a mix of the others.
        if np.vdot(np.abs(inverse.diagonal()), system.diagonal()) < 1e6:
            return inverse @ right
    except np.linalg.LinAlgError:
        pass
    energies, vectors = np.linalg.eigh(system)
    vectors, energies = vectors[:, (kept := energies > 1e-14 * energies[-1])], energies[kept]
    solution: Values = vectors @ (vectors.T @ right / energies[:, None])
    return solution
