"""|X - M| for a sparse X, without visiting its zeros.

On the non-zeros the residual is taken cell by cell. On the zeros it is |M|^2 less the squares of M on the non-zeros,
which cancels as the fit nears 1. Where float64 cannot resolve that difference, it is taken again in double-double.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import frexp, sqrt
from operator import add, mul
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ...cp.model import CpModel
from ...kernels.cell_numbers import unravel
from ...kernels.double_double import Doubled
from ...runtime.run import Run
from ...tucker.model import TuckerModel
from .batches import Batch
from .sums import tiles
from .tensor import SparseTensor

Lift = Callable[[Values], Any]
"""Turns float64 into the numbers to compute with."""

_RESOLVED = 1e-9
"""The least squared residual, relative to the model's terms, that float64 gives to 0.1%."""
_TILE_CELLS, _TILE_COPIES = 1 << 15, 16


def sparse_distance(parts: Sequence[SparseTensor], model: CpModel | TuckerModel, run: Run) -> float:
    """X is the sum of `parts`, which share no cell. The model's factors have rows of norm 1 at most."""
    # A power of two changes no digit, and keeps the low halves from underflowing.
    scale = 2.0 ** frexp(model.magnitude)[1]
    first, *factors = model.astype(np.float64).arrays
    squares = 0.0
    for lift in (np.asarray, Doubled.of):
        squares = _Residual(first / scale, factors, isinstance(model, CpModel), lift, run).squares(parts, scale)
        if squares > _RESOLVED:
            break
    return scale * sqrt(max(0.0, squares))


class _Residual:
    def __init__(self, first: Values, factors: list[Values], is_cp: bool, lift: Lift, run: Run) -> None:
        self._first, self._factors, self._is_cp, self._lift, self._run = first, factors, is_cp, lift, run
        self._tile_cells = min(_TILE_CELLS, run.chunk_cells // _TILE_COPIES)

    def squares(self, parts: Sequence[SparseTensor], scale: float) -> float:
        def terms(batch: Batch) -> Any:
            modelled = self._modelled(unravel(batch[0], parts[0].shape))
            residual = modelled - self._lift(batch[1] / scale)
            return (residual * residual - modelled * modelled).sum(0)

        total = self._squared_norm()
        for numbers, values in (batch for tensor in parts for batch in tensor.batches(self._run)):
            total += self._sum(lambda part: terms((numbers[part], values[part])), len(values), self._first.size)  # noqa: B023
        return float(total)

    def _sum(self, function: Callable[[slice], Any], count: int, width: int) -> Any:
        """Over `count` items, each of which takes `width` cells to work on."""
        size, totals = max(1, self._tile_cells // width), list[Any]()
        self._run.map(
            function,
            [slice(tile.start, tile.stop) for tile in tiles(range(count), size)],
            lambda _, part: totals.append(totals.pop() + part if totals else part),
            task_bytes=8 * _TILE_COPIES * min(size * width, self._tile_cells),
        )
        return totals[0]

    def _modelled(self, positions: list[Values]) -> Any:
        """The model at some cells, which are the last axis throughout."""
        rows = [self._lift(factor.take(at, 1)) for factor, at in zip(self._factors, positions, strict=True)]
        node = self._lift(self._first[..., None])
        if self._is_cp:
            return reduce(mul, rows, node).sum(0)
        return reduce(lambda node, row: (node * row).sum(-2), rows[::-1], node)

    def _squared_norm(self) -> Any:
        first, grams = self._lift(self._first), list(map(self._gram, self._factors))
        if self._is_cp:
            return reduce(mul, grams, first[:, None] * first).sum(0).sum(0)
        # The factors are orthonormal only to float64, so the core's norm will not do.
        image = first
        for mode, gram in enumerate(grams):
            turned = image.swapaxes(mode, -1)
            terms = (turned[..., row, None] * gram[row] for row in range(self._first.shape[mode]))
            image = reduce(add, terms).swapaxes(mode, -1)
        return reduce(lambda node, _: node.sum(0), grams, image * first)

    def _gram(self, factor: Values) -> Any:
        def part(columns: slice) -> Any:
            block = self._lift(factor[:, columns])
            return (block[:, None] * block).sum(-1)

        return self._sum(part, factor.shape[1], len(factor) ** 2)
