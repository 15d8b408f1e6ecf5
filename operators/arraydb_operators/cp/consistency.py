"""The core consistency diagnostic (Bro and Kiers, 2003)."""

from math import nan

import numpy as np

from ..arrays.materialise import to_numpy
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from ..tensors.ttm_order import chain_order
from .model import CpModel


def core_consistency(tensor: Tensor, model: CpModel, run: Run) -> float:
    """100 where the best Tucker core for these factors is the diagonal that CP assumes. NaN if it cannot be had.

    The weights go with the first factor. Holes take the model's values.
    """
    rank, order = model.rank, model.order
    if 8 * rank**order > run.spare_bytes // 4:
        return nan
    scaled = [model.factors[0] * model.weights[:, None], *model.factors[1:]]
    inverses = [np.linalg.pinv(factor.T) for factor in scaled]
    steps = [(mode, inverses[mode]) for mode in chain_order(tensor.shape, dict.fromkeys(range(order), rank))]
    with tensor.completed(model, run) as completed:
        if completed is None:
            return nan
        part, model_weight = completed
        with part.ttm(steps, run) as computed:
            core = computed.to_numpy(run)
    if model_weight:
        projected = [factor @ inverse.T for factor, inverse in zip(scaled, inverses, strict=True)]
        core += to_numpy(CpModel(np.full(rank, float(model_weight)), projected), run)
    core[(np.arange(rank),) * order] -= 1
    return 100 * (1 - float(np.vdot(core, core)) / rank)
