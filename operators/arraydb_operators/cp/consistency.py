"""The core consistency diagnostic (Bro and Kiers, 2003)."""

from contextlib import nullcontext
from math import nan

import numpy as np

from ..arrays.chunked import ChunkedArray
from ..arrays.materialise import to_numpy
from ..runtime.run import Run
from ..tensors.dense.ttm import computed_chain
from ..tensors.masked.holed import Holed
from ..tensors.ttm_order import chain_order
from .model import CpModel


def core_consistency(array: ChunkedArray, model: CpModel, run: Run) -> float:
    """100 where the best Tucker core for these factors is the diagonal that CP assumes. NaN if it cannot be had.

    The weights go with the first factor. Holes take the model's values.
    """
    rank, order = model.rank, model.order
    if 8 * rank**order > run.spare_bytes // 4 or (isinstance(array, Holed) and array.has_dense_residual):
        return nan
    scaled = [model.factors[0] * model.weights[:, None], *model.factors[1:]]
    inverses = [np.linalg.pinv(factor.T) for factor in scaled]
    steps = [(mode, inverses[mode]) for mode in chain_order(array.shape, dict.fromkeys(range(order), rank))]
    with (
        array.residual(model, run) if isinstance(array, Holed) else nullcontext(array) as part,
        computed_chain(part, steps, run) as computed,
    ):
        core = to_numpy(computed, run)
    if isinstance(array, Holed):
        core += to_numpy(
            CpModel(np.ones(rank), [factor @ inverse.T for factor, inverse in zip(scaled, inverses, strict=True)]), run
        )
    core[(np.arange(rank),) * order] -= 1
    return 100 * (1 - float(np.vdot(core, core)) / rank)
