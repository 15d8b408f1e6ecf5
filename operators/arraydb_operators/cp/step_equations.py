"""The damped normal equations of a Gauss-Newton step for CP, at a cost that does not depend on the array's sides.

A factor's step D is a combination of the rows of that factor, A, and of its downhill slope, G. So the unknown for each
mode is an R x 2R matrix C, with D = C [A; G], and the equation of mode n is

    diagonal[n] D[n] + (the sum over m of coupling[n, m] * (A[m] D[m]')) A[n] = G[n]
"""

from typing import NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values

DIRECT_UNKNOWNS = 200
INNER_STEPS = 30
_INNER_TOLERANCE = 1e-3


class StepEquations(NamedTuple):
    diagonal: Values
    coupling: Values
    metric: Values
    """For each mode, [A; G] times its transpose."""

    def solve(self) -> Values:
        return self._directly() if self.diagonal.size <= DIRECT_UNKNOWNS else self._by_conjugate_gradients()

    def _directly(self) -> Values:
        """The modes meet only in the R x R matrices D A', so those are solved for first."""
        diagonal, coupling, metric = self
        rank, size, inverse = diagonal.shape[1], diagonal.size, np.linalg.inv(diagonal)
        system = np.einsum("nir,nmrs,nsj->nijmsr", inverse, coupling, metric[:, :rank, :rank]).reshape(size, size)
        system.flat[:: size + 1] += 1
        meeting = np.linalg.solve(system, (inverse @ metric[:, rank:, :rank]).reshape(size)).reshape(diagonal.shape)
        return np.concatenate([-inverse @ np.einsum("nmrs,msr->nrs", coupling, meeting), inverse], axis=2)

    def _by_conjugate_gradients(self) -> Values:
        """Preconditioned by the diagonal blocks, which makes the first direction that of ALS."""
        diagonal, coupling, metric = self
        order, rank, _ = diagonal.shape
        inverse, residual = np.linalg.inv(diagonal), np.zeros((order, rank, 2 * rank))
        residual[:, :, rank:] = np.eye(rank)
        step, direction = np.zeros_like(residual), inverse @ residual
        size = first_size = np.vdot(direction @ metric, residual)
        for _ in range(INNER_STEPS):
            measured, image = direction @ metric, diagonal @ direction
            image[:, :, :rank] += np.einsum("nmrs,msr->nrs", coupling, measured[:, :, :rank])
            if not (curvature := np.vdot(measured, image)) > 0:
                break
            step += size / curvature * direction
            residual -= size / curvature * image
            improved = inverse @ residual
            size, last_size = np.vdot(improved @ metric, residual), size
            if size <= _INNER_TOLERANCE**2 * first_size:
                break
            direction = improved + size / last_size * direction
        return step
