"""A CP model: a weighted sum of outer products, which is also a lazy array of its reconstruction."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod, sqrt

import numpy as np
from numpy.typing import DTypeLike

from arraydb_storage import Box
from arraydb_storage.grid import shape_of, slices
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray
from ..fitting.constraints import FREE, Constraints
from ..kernels.products import khatri_rao
from ..runtime.run import Run


class CpModel(ChunkedArray):
    def __init__(self, weights: Values, factors: Sequence[Values]) -> None:
        self.weights, self.factors = weights, list(factors)
        self.shape, self.dtype = tuple([factor.shape[1] for factor in factors]), weights.dtype

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def magnitude(self) -> float:
        """For a normalised model: the size of its terms before any of them cancel."""
        return float(np.linalg.norm(self.weights))

    @property
    def norm(self) -> float:
        """The Frobenius norm of the reconstruction."""
        model = self.normalised()
        largest = float(np.abs(model.weights).max()) or 1.0
        cosines, weights = np.prod([factor @ factor.T for factor in model.factors], axis=0), model.weights / largest
        return largest * sqrt(max(0.0, weights @ cosines @ weights))

    @property
    def arrays(self) -> list[Values]:
        return [self.weights, *self.factors]

    def reconstruction(self) -> ChunkedArray:
        return self

    def astype(self, dtype: DTypeLike) -> "CpModel":
        return CpModel(self.weights.astype(dtype), [factor.astype(dtype) for factor in self.factors])

    def normalised(self) -> "CpModel":
        """The same model with unit components. One that is zero keeps its zeros."""
        norms = [np.sqrt(np.vecdot(factor, factor)) for factor in self.factors]
        factors = [f / np.where(norm > 0, norm, 1)[:, None] for f, norm in zip(self.factors, norms, strict=True)]
        return CpModel(self.weights * np.prod(norms, axis=0), factors)

    def canonical(self, constraints: Constraints = FREE) -> "CpModel":
        """Unit components, heaviest first. In every mode but one, each one's largest entry is positive.

        That one is the first without a constraint. With fixed modes, the components keep their order.
        """
        model = self.normalised()
        order = np.arange(self.rank) if constraints.fixed else np.argsort(-np.abs(model.weights), kind="stable")
        weights, factors = model.weights[order], [factor[order] for factor in model.factors]
        free = [
            factor for mode, factor in enumerate(factors) if mode not in (*constraints.nonnegative, *constraints.fixed)
        ]
        for factor in free[:1]:
            factor[weights < 0] *= -1
        for factor in free[1:]:
            negative = factor[np.arange(self.rank), np.abs(factor).argmax(axis=1)] < 0
            factor[negative] *= -1
            free[0][negative] *= -1
        return CpModel(np.abs(weights), factors)

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        """One matrix product of two Khatri-Rao products, each over about half of the box's modes."""
        shape = shape_of(box)
        rows = [factor[:, part] for factor, part in zip(self.factors, slices(box), strict=True)]
        split = min(range(self.order), key=lambda at: prod(shape[:at]) + prod(shape[at:]))
        out = np.zeros((prod(shape[:split]), prod(shape[split:])), self.dtype)
        batch = max(1, run.chunk_cells // 2 // max(1, sum(out.shape)))
        for start in range(0, self.rank if out.size else 0, batch):
            some = [row[start : start + batch] for row in rows]
            left = khatri_rao([self.weights[start : start + batch, None], *some[:split]]).T
            if start == 0:
                np.matmul(left, khatri_rao(some[split:]), out=out)
            else:
                out += left @ khatri_rao(some[split:])
        return nullcontext(out.reshape(shape))

    def footprint(self, cells: int, run: Run) -> int:
        return (2 * cells + min(run.chunk_cells // 2, cells * self.rank)) * self.dtype.itemsize
