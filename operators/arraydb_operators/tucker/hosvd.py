"""The sequentially truncated HOSVD (Vannieuwenhoven, Vandebril and Meerbergen, 2012)."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from ..array.materialise import load, materialise
from ..chunked import ChunkedArray
from ..convergence import FLOAT64, Fitted
from ..run import Run
from ..tensor.singular import leading_basis
from ..tensor.ttm import Ttm
from .hooi import estimate_of
from .model import TuckerModel


@dataclass(frozen=True)
class Hosvd:
    ranks: tuple[int | None, ...]
    error: float
    """The relative error that the modes without a rank share equally."""

    def fit(self, array: ChunkedArray, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        model = hosvd(array, self.ranks, run, self.error**2 * sum_of_squares / array.order)
        return Fitted(model, estimate_of(model.core, sum_of_squares, FLOAT64), converged=True)


def hosvd(array: ChunkedArray, ranks: Sequence[int | None], run: Run, discard: float = 0.0) -> TuckerModel:
    """Truncate each mode in turn, so that later modes see a smaller tensor.

    Where a rank is `None`, the mode drops as many vectors as it can while losing at most `discard` of the squared norm.
    """
    factors = []
    with ExitStack() as held:
        for mode, rank in enumerate(ranks):
            run.report("HOSVD", mode, array.order)
            factors.append(leading_basis(array, mode, run, rank, discard=discard))
            # Half the room stays free for the next mode's Gram matrix and result.
            with held.pop_all():
                array = held.enter_context(materialise(Ttm(array, mode, factors[-1]), run, run.spare_bytes // 2))
        with load(array, run, "the core") as core:
            return TuckerModel(np.array(core, np.float64), factors)
