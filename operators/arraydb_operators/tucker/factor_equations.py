"""The least-squares problem for one factor of a Tucker model, with the core and the other factors as they are."""

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import other_modes
from ..fitting.appended import FactorEquations
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from ..tensors.ttm_order import chain_order
from .cores import grams_of, system_of, unfold
from .model import TuckerModel


def _system(model: TuckerModel, mode: int) -> Values:
    return system_of(model.core, grams_of(model.factors), mode)


def _right(tensor: Tensor, model: TuckerModel, mode: int, run: Run) -> Values:
    order = chain_order(tensor.shape, {n: len(model.factors[n]) for n in other_modes(tensor.order, [mode])})
    with tensor.ttm([(n, np.ascontiguousarray(model.factors[n])) for n in order], run) as leaf:
        return np.asarray(unfold(model.core, mode) @ unfold(leaf.to_numpy(run), mode).T)


TUCKER_EQUATIONS = FactorEquations(_system, _right)
