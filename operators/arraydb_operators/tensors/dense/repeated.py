"""A tensor that is the same along some of its modes. Its MTTKRPs cost only as much as its other modes have cells."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from arraydb_storage.schema.values import Values

from ...arrays.chunked import Modes
from ...arrays.in_memory import MemoryArray
from ...kernels.least_squares import others
from ...runtime.run import Run
from ..cp_normal_equations import Mttkrps
from ..dimension_tree import Node
from ..weights import Weights
from .tensor import DenseTensor


class RepeatedTensor(DenseTensor):
    """The tensor of some weights."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights.everywhere)
        self._part, self._modes = weights.array, weights.modes

    @classmethod
    def of(cls, weights: Weights | None, shape: tuple[int, ...]) -> "RepeatedTensor":
        """Without weights, every cell is 1."""
        return cls(weights or Weights(MemoryArray(np.ones(())), (), shape))

    def mttkrps(self, tree: Node, factors: Sequence[Values], run: Run) -> Mttkrps:
        if len(self._modes) == self.order:
            yield from DenseTensor(self._part).mttkrps(tree, factors, run)
        for mode in cycle(tree.mode_order):
            yield mode, self._mttkrp(mode, factors, run)

    def all_mttkrps(self, factors: Sequence[Values], run: Run) -> list[Values]:
        return [self._mttkrp(mode, factors, run) for mode in range(self.order)]

    def _mttkrp(self, mode: int, factors: Sequence[Values], run: Run) -> Values:
        repeated = others([factor.sum(1, keepdims=True) for factor in factors], mode, *self._modes)
        kept: Modes = (self._modes.index(mode),) if mode in self._modes else ()
        if not self._modes:
            with self._part.lend((), run) as weight:
                return np.broadcast_to(weight * repeated, factors[mode].shape)
        own, first = [factors[each] for each in self._modes], kept or (0,)
        DenseTensor(self._part).contract(first, own, out := np.empty(own[first[0]].shape, own[0].dtype), run)
        summed = out if kept else np.vecdot(out, own[0])[:, None]
        return np.broadcast_to(summed * repeated, factors[mode].shape)
