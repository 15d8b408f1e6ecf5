"""A CP model: a weighted sum of outer products, which is also a lazy array of its reconstruction."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from math import prod, sqrt
from operator import mul
from typing import Any, Self

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import shape_of, slices
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray
from ..fitting.constraints import FREE, Constraints
from ..fitting.model import FittedModel, KnownSlices, with_null_slices
from ..kernels.dense.khatri_rao import khatri_rao
from ..runtime import scratch
from ..runtime.run import Run
from ..tensors.approximation import Lift
from .matching import DEGENERATE, congruences


class CpModel(ChunkedArray, FittedModel):
    def __init__(self, weights: Values, factors: Sequence[Values]) -> None:
        self.weights, self.factors = weights, list(factors)
        self.shape, self.dtype = tuple([factor.shape[1] for factor in factors]), weights.dtype

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def magnitude(self) -> float:
        """This assumes that the components have norm 1."""
        return float(np.linalg.norm(self.weights))

    @property
    def norm(self) -> float:
        model = self.normalised()
        largest = float(np.abs(model.weights).max()) or 1.0
        cosines, weights = np.prod([factor @ factor.T for factor in model.factors], axis=0), model.weights / largest
        return largest * sqrt(max(0.0, weights @ cosines @ weights))

    @property
    def arrays(self) -> list[Values]:
        return [self.weights, *self.factors]

    def reconstruction(self) -> ChunkedArray:
        return self

    @classmethod
    def from_arrays(cls, arrays: Sequence[Values]) -> Self:
        return cls(arrays[0], arrays[1:])

    @property
    def scratch_per_value(self) -> int:
        return self.rank

    def values_at(self, positions: Sequence[Values]) -> Values:
        rows = [factor[:, at] for factor, at in zip(self.factors, positions, strict=True)]
        return np.asarray(self.weights @ reduce(np.multiply, rows))

    def lifted_values_at(self, positions: Sequence[Values], scale: float, lift: Lift) -> Any:
        rows = [lift(np.asarray(factor.take(at, 1), float)) for factor, at in zip(self.factors, positions, strict=True)]
        return reduce(mul, rows, lift(self.weights.astype(float)[:, None] / scale)).sum(0)

    def lifted_squared_norm(self, scale: float, lift: Lift, gram: Callable[[Values], Any]) -> Any:
        weights = lift(self.weights.astype(float) / scale)
        return reduce(mul, map(gram, self.factors), weights[:, None] * weights).sum(0).sum(0)

    @property
    def least_congruence(self) -> float:
        """The lowest congruence of two of its components, or 1 if it has only one."""
        found = congruences(self.factors, self.factors)
        found.flat[:: self.rank + 1] = 1
        return float(found.min())

    @property
    def is_degenerate(self) -> bool:
        return self.least_congruence < DEGENERATE

    def agrees_with(self, other: "CpModel", least: float = 0.9) -> bool:
        """Whether each component of either model has a congruence above `least` with some component of the other."""
        found = congruences(self.factors, other.factors)
        return bool(min(found.max(0).min(), found.max(1).min()) > least)

    def summary(self) -> dict[str, Any]:
        return {"min_congruence": self.least_congruence}

    def zeroed_outside(self, known: KnownSlices) -> "CpModel":
        return CpModel(self.weights, [factor * known.get(mode, True) for mode, factor in enumerate(self.factors)])

    def nulled_outside(self, known: KnownSlices) -> "CpModel":
        return CpModel(self.weights, with_null_slices(self.factors, known))

    def normalised(self) -> "CpModel":
        """The same model with unit components. One that is zero keeps its zeros."""
        norms = [np.sqrt(np.vecdot(factor, factor)) for factor in self.factors]
        factors = [f / np.where(norm > 0, norm, 1)[:, None] for f, norm in zip(self.factors, norms, strict=True)]
        return CpModel(reduce(mul, norms, self.weights), factors)

    def canonical(self, constraints: Constraints = FREE) -> "CpModel":
        """Unit components, heaviest first. In every mode but one, each one's largest entry is positive.

        That one is the first whose constraint allows either sign. With fixed modes, the components keep their order.
        """
        model = self.normalised()
        order = np.arange(self.rank) if constraints.fixed else np.argsort(-np.abs(model.weights), kind="stable")
        weights, factors = model.weights[order], [factor[order] for factor in model.factors]
        free = [factor for mode, factor in enumerate(factors) if constraints[mode].allows_negation]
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
        out = scratch.empty((prod(shape[:split]), prod(shape[split:])), self.dtype)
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
