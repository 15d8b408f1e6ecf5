"""CP's normal equations for a tensor with holes, where each row of a factor has a matrix of its own.

That matrix is the sum, over the observed cells of the row's slice, of the products of each pair of components. It is
an MTTKRP of the marks, against factors that hold those products.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ...kernels.least_squares import others
from ...runtime.run import Run
from ..cp_normal_equations import Mttkrps, NormalEquations


class RowEquations(NormalEquations):
    def __init__(
        self,
        of_values: Callable[[Sequence[Values]], Mttkrps],
        of_marks: Callable[[Sequence[Values]], Mttkrps],
        marks_holes: bool,
        seen: Sequence[Values],
        factors: Sequence[Values],
        dtype: np.dtype[Any],
        run: Run,
    ) -> None:
        self._of_marks, self._marks_holes, self._seen, self._products = of_marks, marks_holes, seen, list(factors)
        self._pairs = np.triu_indices(factors[0].shape[1])
        self._pair_of = np.zeros((factors[0].shape[1],) * 2, np.intp)
        self._pair_of[self._pairs] = self._pair_of[self._pairs[::-1]] = np.arange(len(self._pairs[0]))
        super().__init__(of_values, factors, dtype, run)

    def replace(self, mode: int, factor: Values) -> None:
        super().replace(mode, factor)
        products = factor[:, self._pairs[0]] * factor[:, self._pairs[1]]
        self._products[mode] = products.reshape(-1, factor.shape[2]).astype(self._dtype, copy=False)

    def each_mode(self) -> Generator[tuple[int, Values, Values], None, None]:
        count, rank, _ = self._grams[0].shape
        with closing(self._mttkrps(self._stacked)) as rights, closing(self._of_marks(self._products)) as sums:
            for (mode, right), (_, marked) in zip(rights, sums, strict=True):
                pairs = marked.reshape(count, -1, marked.shape[1]).mT
                system = pairs[..., self._pair_of].astype(np.float64, copy=False)
                if self._marks_holes:
                    system = others(self._grams, mode)[:, None] - system
                system[:, self._seen[mode] == 0] = np.eye(rank)
                yield mode, system, right.reshape(count, rank, -1).mT[..., None]
