"""A basis that leaves a tiny residual of an unfolding, where no square matrix of the unfolding's side fits in memory.

Subspace iteration sees singular values only down to about 1e-8 of the largest. Here each pass subtracts the basis so
far from every block before it squares anything, so the next vectors are found at the residual's own scale.
"""

from functools import partial

import numpy as np

from arraydb_storage.schema.values import Values

from ...kernels.subspaces.orthonormal import orthonormal
from .unfolding import Unfolding, lapack, merge_triangles

_FEWEST_NEW_VECTORS = 16


def deflated_basis(unfolding: Unfolding, discard: float) -> tuple[Values, Values, float]:
    """Singular values and vectors in a span that misses at most `discard` of the squared norm, and what it misses."""
    run, length, put = unfolding.run.host, unfolding.height, unfolding.run.device.put
    random, basis = np.random.default_rng(0), np.empty((0, length))
    while True:
        width = min(length - len(basis), max(_FEWEST_NEW_VECTORS, len(basis) // 2))
        count = len(basis) + width
        with run.reservation.hold(4 * 8 * count * length, f"a basis of {count} vectors of length {length:,}"):
            probes = random.standard_normal((length, width))
            sums = unfolding.sum(partial(_probed_residual, put(basis), put(probes)), width + 1)
            missed = float(sums[:, -1].sum())
            if not width or (len(basis) and missed <= discard):
                singular, turn = _within(unfolding, put(basis))
                return singular, turn @ basis, missed
            basis = orthonormal(np.vstack([basis, sums[:, :-1].T]))


def _probed_residual(basis: Values, probes: Values, block: Values) -> Values:
    """The residual's Gram matrix times the probes, followed by a column of its rows' squared norms."""
    residual = block - basis.T @ (basis @ block)
    return np.hstack([residual @ (residual.T @ probes), (residual * residual).sum(axis=1, keepdims=True)])


def _within(unfolding: Unfolding, basis: Values) -> tuple[Values, Values]:
    """The singular values and left vectors of the unfolding's coordinates in a basis."""
    folded = [np.zeros((len(basis), len(basis)))]
    unfolding.scan(
        lambda block: lapack(np.linalg.qr, (basis @ block).T, "r"),
        lambda _, part: folded.append(merge_triangles(folded.pop(), part)),
        2 * len(basis) ** 2,
    )
    _, singular, turn = lapack(np.linalg.svd, folded[0])
    return singular, turn
