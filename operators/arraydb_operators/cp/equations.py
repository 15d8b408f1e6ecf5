"""The normal equations of each mode in turn, for several models that share the passes over the array.

With holes, each row of a factor has a system of its own: the sum, over its slice's observed cells, of the products of
each pair of components. That is an MTTKRP of the marks, against factors that hold those products.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.masked.holed import Holed
from .mttkrps import mttkrps
from .normal_equations import others


def pair_count(rank: int) -> int:
    return rank * (rank + 1) // 2


class Equations:
    """Each factor is S x R x I, for S models."""

    def __init__(
        self, array: ChunkedArray, tree: Node, factors: Sequence[Values], dtype: np.dtype[Any], run: Run
    ) -> None:
        self._array, self._tree, self._dtype, self._run = array, tree, dtype, run
        self._holed = array if isinstance(array, Holed) else None
        self._grams, self._stacked, self._products = list(factors), list(factors), list(factors)
        if self._holed:
            self._pairs = np.triu_indices(factors[0].shape[1])
            self._pair_of = np.zeros((factors[0].shape[1],) * 2, np.intp)
            self._pair_of[self._pairs] = self._pair_of[self._pairs[::-1]] = np.arange(len(self._pairs[0]))
        for mode, factor in enumerate(factors):
            self.replace(mode, factor)

    def replace(self, mode: int, factor: Values) -> None:
        self._grams[mode] = factor @ factor.mT
        self._stacked[mode] = self._run.device.put(factor.reshape(-1, factor.shape[2]), self._dtype)
        if self._holed:
            products = factor[:, self._pairs[0]] * factor[:, self._pairs[1]]
            self._products[mode] = products.reshape(-1, factor.shape[2]).astype(self._dtype, copy=False)

    def each_mode(self) -> Generator[tuple[int, Values, Values], None, None]:
        """A mode, its systems, and their right sides.

        They are S x R x R and S x R x I or, with holes, S x I x R x R and S x I x R x 1.
        """
        holed, (count, rank, _) = self._holed, self._grams[0].shape
        with ExitStack() as held:
            rights = held.enter_context(
                closing(mttkrps(holed.zeros if holed else self._array, self._tree, self._stacked, self._run))
            )
            if holed is None:
                for mode, right in rights:
                    yield mode, others(self._grams, mode), right.reshape(count, rank, -1)
                return
            sums = held.enter_context(closing(mttkrps(holed.marks, self._tree, self._products, self._run)))
            for (mode, right), (_, marked) in zip(rights, sums, strict=True):
                system = (
                    marked.reshape(count, -1, marked.shape[1]).mT[..., self._pair_of].astype(np.float64, copy=False)
                )
                if holed.marks_holes:
                    system = others(self._grams, mode)[:, None] - system
                system[:, holed.seen[mode] == 0] = np.eye(rank)
                yield mode, system, right.reshape(count, rank, -1).mT[..., None]
