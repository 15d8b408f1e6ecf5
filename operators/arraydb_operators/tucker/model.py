"""A Tucker model: a core times one factor per mode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import add, mul
from typing import Any, Self

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, Modes
from ..arrays.in_memory import MemoryArray
from ..fitting.constraints import FREE, Constraints
from ..fitting.model import FittedModel, KnownSlices, with_null_slices
from ..kernels.subspaces.orthonormal import orthonormal
from ..tensors.approximation import Lift
from ..tensors.dense.ttm import lazy_chain
from ..tensors.ttm_order import chain_order
from .cores import times, unfold


@dataclass(frozen=True)
class TuckerModel(FittedModel):
    core: Values
    factors: list[Values]
    """Transposed, R x I, as in `CpModel`."""

    @property
    def shape(self) -> Shape:
        return tuple(factor.shape[1] for factor in self.factors)

    @property
    def magnitude(self) -> float:
        return float(np.linalg.norm(self.core))

    @property
    def norm(self) -> float:
        triangles = [np.asarray(np.linalg.qr(factor.T, "r")) for factor in self.factors]
        return float(np.linalg.norm(times(self.core, triangles)))

    @property
    def arrays(self) -> list[Values]:
        return [self.core, *self.factors]

    @classmethod
    def from_arrays(cls, arrays: Sequence[Values]) -> Self:
        return cls(arrays[0], list(arrays[1:]))

    @property
    def scratch_per_value(self) -> int:
        return self.core.size

    def values_at(self, positions: Sequence[Values]) -> Values:
        rows = [factor[:, at] for factor, at in zip(self.factors, positions, strict=True)]
        return np.asarray(reduce(lambda node, row: (node * row).sum(-2), rows[-2::-1], self.core @ rows[-1]))

    def lifted_values_at(self, positions: Sequence[Values], scale: float, lift: Lift) -> Any:
        rows = [lift(np.asarray(factor.take(at, 1), float)) for factor, at in zip(self.factors, positions, strict=True)]
        core = lift(self.core.astype(float)[..., None] / scale)
        return reduce(lambda node, row: (node * row).sum(-2), rows[::-1], core)

    def lifted_squared_norm(self, scale: float, lift: Lift, gram: Callable[[Values], Any]) -> Any:
        """The factors are orthonormal only to the precision of float64, so the core's norm is not accurate enough."""
        image = core = lift(self.core.astype(float) / scale)
        for mode, square in enumerate(map(gram, self.factors)):
            turned = image.swapaxes(mode, -1)
            terms = (turned[..., row, None] * square[row] for row in range(self.core.shape[mode]))
            image = reduce(add, terms).swapaxes(mode, -1)
        return reduce(lambda node, _: node.sum(0), self.factors, image * core)

    def agrees_with(self, other: "TuckerModel", least: float = 0.9) -> bool:
        """Whether the factors span nearly the same subspaces."""
        pairs = zip(map(orthonormal, self.factors), map(orthonormal, other.factors), strict=True)
        return all(np.linalg.svdvals(ours @ theirs.T)[-1] > least for ours, theirs in pairs)

    def nulled_outside(self, known: KnownSlices) -> "TuckerModel":
        return TuckerModel(self.core, with_null_slices(self.factors, known))

    def normalised(self, modes: Modes) -> "TuckerModel":
        """The same model, with unit vectors in some modes."""
        core, factors = self.core.copy(), list(self.factors)
        for mode in modes:
            norms = np.linalg.norm(factors[mode], axis=1)
            core.swapaxes(mode, -1)[...] *= norms
            factors[mode] = factors[mode] / np.where(norms, norms, 1)[:, None]
        return TuckerModel(core, factors)

    def principal(self, kept: Modes = ()) -> "TuckerModel":
        """The same model, with its principal axes as the factors of all modes but some."""
        bases = [factor if mode in kept else orthonormal(factor) for mode, factor in enumerate(self.factors)]
        pairs = enumerate(zip(bases, self.factors, strict=True))
        core = times(self.core, [np.eye(len(own)) if mode in kept else basis @ own.T for mode, (basis, own) in pairs])
        turns = [np.eye(side) if mode in kept else _axes(unfold(core, mode)) for mode, side in enumerate(core.shape)]
        return TuckerModel(times(core, turns), list(map(np.matmul, turns, bases)))

    def truncated(self, ranks: Shape) -> "TuckerModel":
        """The first vectors of each mode."""
        factors = [factor[:rank].copy() for factor, rank in zip(self.factors, ranks, strict=True)]
        return TuckerModel(self.core[tuple(map(slice, ranks))].copy(), factors)

    def canonical(self, constraints: Constraints = FREE) -> "TuckerModel":
        """The same model with unit vectors, heaviest first unless a mode is fixed.

        In each mode without a constraint, a vector's largest entry is positive.
        """
        model = self.normalised(constraints.modes)
        core, factors, squares = model.core, model.factors, np.square(model.core)
        for mode, factor in enumerate(factors):
            if mode not in constraints.modes:
                signs = np.sign(factor[np.arange(len(factor)), abs(factor).argmax(1)])
                core.swapaxes(mode, -1)[...] *= signs
                factors[mode] = factor * signs[:, None]
            weights = unfold(squares, mode).sum(1).tolist()
            if not constraints.fixed and weights != sorted(weights, reverse=True):
                order = np.argsort(np.negative(weights), kind="stable")
                core, factors[mode] = core.take(order, mode), factors[mode][order]
        return TuckerModel(core, factors)

    def reconstruction(self) -> ChunkedArray:
        order = chain_order(self.core.shape, dict(enumerate(self.shape)))
        return lazy_chain(MemoryArray(self.core), [(mode, self.factors[mode].T) for mode in order])


def _axes(matrix: Values) -> Values:
    """All its left singular vectors, as rows."""
    return np.asarray(np.linalg.svd(np.linalg.qr(matrix.T, "r")).Vh)


def model_bytes(ranks: Shape, shape: Shape) -> int:
    return 8 * (prod(ranks) + int(sum(map(mul, ranks, shape))))
