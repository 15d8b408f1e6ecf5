"""The sequentially truncated HOSVD (Vannieuwenhoven, Vandebril and Meerbergen, 2012)."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import Modes
from ..arrays.materialise import load
from ..fitting.convergence import FLOAT64, Fitted
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from ..tensors.truncation import Discard
from .hooi import estimate_of
from .model import TuckerModel


@dataclass(frozen=True)
class Hosvd:
    ranks: tuple[int | None, ...]
    error: float
    """The relative error that the modes without a rank share equally."""
    order: Modes

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        ranks = {mode: self.ranks[mode] for mode in self.order}
        with run.phase("hosvd"):
            core, bases = hosvd(tensor, ranks, run, self.error**2 * sum_of_squares / tensor.order)
        model = TuckerModel(core, [bases[self.order.index(mode)] for mode in range(tensor.order)])
        return Fitted(model, estimate_of(core, sum_of_squares, FLOAT64), converged=True)


def hosvd(
    tensor: Tensor, ranks: Mapping[int, int | None], run: Run, discard: float = 0.0
) -> tuple[Values, list[Values]]:
    """Truncate the modes of `ranks` in turn, so that later ones see a smaller tensor. Returns the core and the bases.

    Where a rank is `None`, the mode drops as many vectors as it can while losing at most `discard` of the squared norm.
    """
    bases: list[Values] = []
    with ExitStack() as held:
        for mode, rank in ranks.items():
            run.report("HOSVD", len(bases), len(ranks))
            bases.append(tensor.leading_basis(mode, run, rank, discard=Discard(discard)))
            with held.pop_all():
                # Half the room stays free for the next mode's Gram matrix and result.
                tensor = held.enter_context(tensor.ttm([(mode, bases[-1])], run, run.spare_bytes // 2))
        with load(tensor.array, run, "the core") as core:
            return np.array(run.device.get(core), np.float64, order="C"), bases
