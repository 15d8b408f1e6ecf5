"""A start for Tucker with holes, from a CP model with many components.

Where the holes follow a pattern or leave few cells, CP's exact updates and its penalty find what descent does not.
"""

from dataclasses import dataclass

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..arrays.materialise import to_numpy
from ..fitting.convergence import Fit, Fitted
from ..kernels.least_squares import others
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from ..tucker.model import TuckerModel
from .model import CpModel


@dataclass(frozen=True)
class FromCp:
    """The truncated HOSVD of a CP model, computed from its factors. It has at least as many components as any rank."""

    cp: Fit[CpModel]
    ranks: Shape
    extra_bytes: int

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        with run.reservation.hold(self.extra_bytes, "the spare components"):
            fitted = self.cp(tensor, sum_of_squares, run.aside()).as_start()
        model = fitted.model
        grams, weights = [factor @ factor.T for factor in model.factors], model.weights / (model.magnitude or 1)

        def leading_vectors(mode: int, rank: int) -> Values:
            basis, triangle = np.linalg.qr(model.factors[mode].T)
            gram = triangle @ (others(grams, mode) * np.outer(weights, weights)) @ triangle.T
            return np.asarray((basis @ np.linalg.eigh(gram).eigenvectors[:, ::-1][:, :rank]).T)

        bases = [leading_vectors(mode, rank) for mode, rank in enumerate(self.ranks)]
        projected = [factor @ basis.T for factor, basis in zip(model.factors, bases, strict=True)]
        core = to_numpy(CpModel(model.weights, projected), run)
        return Fitted(TuckerModel(core, bases), lead_in=fitted.lead_in)
