"""The least-squares problem for one factor of a CP model, with the weights and the other factors as they are."""

import numpy as np

from arraydb_storage.schema.values import Values

from ..fitting.appended import FactorEquations
from ..kernels.least_squares import others
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .model import CpModel


def _system(model: CpModel, mode: int) -> Values:
    grams = [factor @ factor.T for factor in model.factors]
    return np.asarray(np.outer(model.weights, model.weights) * others(grams, mode))


def _right(tensor: Tensor, model: CpModel, mode: int, run: Run) -> Values:
    mttkrp = np.empty((model.rank, tensor.shape[mode]))
    tensor.contract((mode,), list(map(np.ascontiguousarray, model.factors)), mttkrp, run)
    return np.asarray(model.weights[:, None] * mttkrp)


CP_EQUATIONS = FactorEquations(_system, _right)
