"""Slices that are compressed along their shared mode, and the direct fitting of PARAFAC2 to them.

Only the cross products of a slice's columns affect A, H and C. So each slice shrinks further, to an L x L triangle, and
a sweep then takes a time that depends on neither of the slices' sides.
"""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values

from ..kernels.parafac2.direct_fitting import NON_NEGATIVE, direct_sweeps, side_by_side, work_space
from ..kernels.parafac2.lanes import in_lanes, padded
from ..runtime.run import Run
from .slices import Slices

_PRODUCTS_PER_CALL = 1 << 26
_WELL_CONDITIONED = 1e-6
"""Above this ratio of its eigenvalues, a Gram matrix gives orthonormal vectors to about ten digits."""


class Factors(NamedTuple):
    """A, H and C."""

    amounts: Values
    mixing: Values
    shared: Values


@dataclass
class Descent:
    """Where some sweeps have led."""

    factors: Factors
    error: float
    """The squared error, relative to the slices' squared norm."""
    sweeps: int
    converged: bool
    slice_errors: Values
    """Each slice's squared error, up to a constant of its own."""


class Compression:
    def __init__(self, slices: Slices, rows: Values, basis: Values, sum_of_squares: float) -> None:
        """`rows` is K x L x J, in the orthonormal `basis`. `sum_of_squares` is that of the slices before."""
        self.slices, self.rows, self.basis, self.norm = slices, rows, basis, sqrt(sum_of_squares) or 1.0
        self.grams = rows @ rows.mT / self.norm**2
        traces = np.trace(self.grams, axis1=1, axis2=2)[:, None, None]
        # The ridge is just above the rounding errors, which could make a Gram matrix indefinite.
        ridge = (1e-14 * traces + 1e-200) * np.eye(len(basis))
        self._roots = in_lanes(np.linalg.cholesky(self.grams + ridge).mT)

    def descend(self, start: Factors, updates: tuple[int, int, int], tolerance: float, most: int, run: Run) -> Descent:
        """Sweep until the squared error falls by less than the share `tolerance`. `updates` are for A, H and C.

        C is held by its coordinates in the basis, unless it must be non-negative, which only its own entries can show.
        """
        (rank, count), is_whole = start.amounts.shape, updates[2] == NON_NEGATIVE
        shared = start.shared if is_whole else start.shared @ self.basis.T
        factors = side_by_side(start.amounts / self.norm, start.mixing, shared)
        basis = side_by_side(self.basis if is_whole else np.eye(len(self.basis)))
        work = work_space(self._roots, factors)
        arguments = self._roots, basis, factors, tuple(work), np.array(updates), 1.0, tolerance
        per_call = 4 * max(1, _PRODUCTS_PER_CALL // (4 * len(self.basis) * rank * (count * rank + shared.shape[1])))
        sweeps = done = 0
        while sweeps < most and done <= 0:
            run.check()
            sweeps += abs(done := direct_sweeps(*arguments, min(per_call, most - sweeps)))
        mixing = factors[:, padded(count) :][:, :rank]
        shared = factors[:, padded(count) + padded(rank) :][:, : shared.shape[1]]
        found = Factors(factors[:, :count] * self.norm, mixing, shared if is_whole else shared @ self.basis)
        return Descent(found, max(0.0, work.progress[0]), sweeps, done > 0, work.slice_errors[:count])

    @cached_property
    def spectrum(self) -> tuple[Values, Values]:
        """The squared singular values of all the rows together, largest first, and their vectors in the basis."""
        values, vectors = np.linalg.eigh(self.grams.sum(0))
        return values[::-1], vectors.T[::-1]

    @property
    def descent_bytes(self) -> int:
        return 3 * self._roots.nbytes + 4 * self.basis.nbytes

    def profiles(self, factors: Factors) -> Values:
        """The best profiles that have the cross products H H', as K x R x J."""
        amounts, mixing, shared = factors
        scaled = amounts / (np.abs(amounts).max(0) + 1e-300)
        targets = mixing.T * scaled.T[:, None] @ (shared @ self.basis.T) / self.norm
        roots, is_sound = inverse_roots(targets @ self.grams @ targets.mT * self.norm**2)
        profiles = mixing @ roots @ targets @ self.rows
        for at in np.flatnonzero(~is_sound & (self.slices.lengths > 0)):
            present = ~self.slices.absent[at]
            left, _, right = np.linalg.svd(targets[at] @ self.rows[at][:, present], full_matrices=False)
            profiles[at][:, present] = mixing @ left @ right
        return np.asarray(profiles)


def inverse_roots(grams: Values, least: float = _WELL_CONDITIONED) -> tuple[Values, Values]:
    """The inverse square roots of some Gram matrices, and whether their eigenvalues are all above the share `least`."""
    values, vectors = np.linalg.eigh(grams)
    is_kept = values > least * values[:, -1:] + 1e-300
    scales = is_kept / np.sqrt(np.where(is_kept, values, 1))
    return vectors * scales[:, None] @ vectors.mT, is_kept[:, 0]
