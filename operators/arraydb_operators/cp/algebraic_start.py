"""CP from one eigendecomposition (Leurgans, Ross and Abel, 1993): exact without noise, and a good start with it."""

from contextlib import suppress

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import other_modes
from ..kernels.least_squares import others
from ..runtime.run import Run
from ..tensors.dense.tensor import in_memory
from .matching import cosines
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
        values, vectors = np.linalg.eig(mixes[1] @ _inverse(mixes[0]))
        first = np.where(values.imag >= 0, vectors.real, vectors.imag)  # A conjugate pair spans a real plane.
    else:
        first = np.linalg.svd(mixes[0]).U
    if _greatest_off_diagonal(cosines(first.T, first.T)) > 1 - 1e-12:  # The eigenvectors do not span the mode.
        return None

    # With that factor removed, what is left of each component is nearly of rank one.
    terms = (_inverse(first) @ turned[:rank].reshape(rank, -1)).reshape(rank, *turned.shape[1:])
    factors = {pair[0]: np.concatenate([first, np.zeros((len(turned) - rank, rank))]).T}
    for mode in (pair[1], *rest):
        unfolded = terms.reshape(rank, core.shape[mode], -1)
        factors[mode] = np.linalg.eigh(unfolded @ unfolded.mT).eigenvectors[:, :, -1]
        terms = factors[mode][:, None] @ unfolded
    # A repeated eigenvalue gives twin components, which no sweep would separate.
    if _greatest_off_diagonal(others([factor @ factor.T for factor in factors.values()])) > 1 - 1e-6:
        return None
    return CpModel(terms.reshape(rank), [factors[mode] for mode in range(core.ndim)])


def _greatest_off_diagonal(matrix: Values) -> float:
    sizes = np.abs(matrix)
    sizes.flat[:: len(sizes) + 1] = 0
    return float(sizes.max())


def _inverse(matrix: Values) -> Values:
    """The pseudo-inverse. It costs several times an inverse, so that is tried first."""
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(matrix)
        if np.abs(inverse).max() * np.abs(matrix).max() < 1e12:
            return inverse
    return np.linalg.pinv(matrix)
