"""The textbook starts for CP: random factors, or each mode's leading singular vectors."""

from dataclasses import dataclass

import numpy as np

from arraydb_storage.grid import Shape

from ..fitting.convergence import Fitted
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .model import CpModel


def random_start(shape: Shape, rank: int, random: "np.random.Generator") -> CpModel:
    return CpModel(np.ones(rank), [random.standard_normal((rank, length)) for length in shape])


@dataclass(frozen=True)
class Drawn:
    """Random factors or, if `singular`, each mode's leading singular vectors as far as it has any."""

    rank: int
    seed: int
    singular: bool = False

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        model = random_start(tensor.shape, self.rank, np.random.default_rng(self.seed))
        for mode, length in enumerate(tensor.shape if self.singular else ()):
            count = min(self.rank, length, tensor.cells // length)
            model.factors[mode][:count] = tensor.leading_basis(mode, run, count)
        return Fitted(model)
