"""CP from one eigendecomposition (Leurgans, Ross and Abel, 1993): exact without noise, and a good start with it."""

from contextlib import suppress

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import other_modes
from ..kernels.least_squares import others
from ..runtime.run import Run
from ..tensors.dense.tensor import in_memory
from .model import CpModel


def algebraic_start(core: Values, rank: int, random: "np.random.Generator", run: Run) -> CpModel | None:
    """`core` must have its strongest slices first in every mode. Returns `None` where the method does not apply."""
    if core.ndim < 2 or sorted(core.shape)[-2] < rank:
        return None
    pair = sorted(np.argsort(core.shape, kind="stable")[-2:].tolist())
    rest = other_modes(core.ndim, pair)
    turned = core.transpose(*pair, *rest)
    slices = turned[:rank, :rank].reshape(rank * rank, -1)
    # Any two mixes of the slices have the first mode's factor as their generalised eigenvectors. They are drawn from
    # the strongest directions, which leaves out most of the noise, and at random, so that no component is left out.
    basis = in_memory(slices).leading_basis(0, run, min(rank, slices.shape[1]))
    drawn = random.standard_normal((min(2, len(basis)), len(basis))) * np.linalg.norm(basis @ slices, axis=1)
    mixes = (drawn @ basis).reshape(-1, rank, rank)
    if len(mixes) > 1:
        inverse = _inverse(mixes[0], 1e12)
        values, vectors = np.linalg.eig(mixes[1] @ (np.linalg.pinv(mixes[0]) if inverse is None else inverse))
        first = np.where(values.imag >= 0, vectors.real, vectors.imag)  # A conjugate pair spans a real plane.
    else:
        first = np.linalg.svd(mixes[0]).U
    if (removal := _inverse(first, 1e6)) is None:  # The eigenvectors do not span the mode.
        return None

    # With that factor removed, what is left of each component is nearly of rank one.
    terms = (removal @ turned[:rank].reshape(rank, -1)).reshape(rank, *turned.shape[1:])
    factors = {pair[0]: np.concatenate([first, np.zeros((len(turned) - rank, rank))]).T}
    for mode in (pair[1], *rest):
        unfolded = terms.reshape(rank, core.shape[mode], -1)
        factors[mode] = np.linalg.eigh(unfolded @ unfolded.mT).eigenvectors[:, :, -1]
        terms = factors[mode][:, None] @ unfolded
    cosines = np.abs(others([factor @ factor.T for factor in factors.values()]))
    cosines.flat[:: rank + 1] = 0
    if cosines.max() > 1 - 1e-6:  # A repeated eigenvalue, whose twin components no sweep would separate.
        return None
    return CpModel(terms.reshape(rank), [factors[mode] for mode in range(core.ndim)])


def _inverse(matrix: Values, worst_condition: float) -> Values | None:
    """It costs a fraction of a pseudo-inverse."""
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(matrix)
        if np.abs(inverse).max() * np.abs(matrix).max() < worst_condition:
            return inverse
    return None
