"""CP's normal equations for a tensor with holes, where each row of a factor has a matrix of its own.

That matrix is the sum, over the observed cells of the row's slice, of the products of each pair of components. It is
an MTTKRP of the marks, against factors that hold those products.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ...kernels.least_squares import Equations, Marks
from ...kernels.masked.pairs import pair_products
from ...runtime.run import Run
from ..cp_normal_equations import Mttkrps, NormalEquations


class RowEquations(NormalEquations):
    has_marks = True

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
        super().__init__(of_values, factors, dtype, run)

    def place(self, mode: int, factor: Values) -> None:
        super().place(mode, factor)
        self._products[mode] = pair_products(factor, self._dtype)

    def each_mode(self) -> Generator[Equations, None, None]:
        with closing(super().each_mode()) as modes, closing(self._of_marks(self._products)) as sums:
            for (mode, grams, right, _), (_, marked) in zip(modes, sums, strict=True):
                pairs = np.ascontiguousarray(marked, float).reshape(len(right), -1, marked.shape[1])
                yield Equations(mode, grams, right, Marks(pairs, self._marks_holes, self._seen[mode]))
