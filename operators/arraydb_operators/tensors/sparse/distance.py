"""The norm of a sparse tensor minus a model, computed without visiting the tensor's zeros.

On the non-zeros the residual is taken cell by cell. On the zeros it is |M|^2 less the squares of M on the non-zeros,
which cancels as the fit nears 1. Where float64 cannot resolve that difference, it is taken again in double-double.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import frexp, sqrt
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values, sum_of_squares

from ...kernels.cell_numbers import unravel
from ...kernels.double_double import Doubled
from ...runtime.run import Run
from ..approximation import Approximation, Lift
from .batches import Batch
from .contraction import tiles
from .nonzeros import Nonzeros

_RESOLVED = 1e-9
"""The least squared residual, relative to the model's terms, that float64 gives to 0.1%."""
_TILE_CELLS, _TILE_COPIES = 1 << 15, 16


def sparse_distance(tensor: Nonzeros, model: Approximation, run: Run, imputed: Nonzeros | None = None) -> float:
    """`imputed` holds the model's values at the tensor's holes, which are left out of the distance."""
    # Dividing by a power of two changes no digit, and keeps the low halves of double-doubles from underflowing.
    scale = 2.0 ** frexp(model.magnitude)[1]
    squares = _SquaredDistance(model, scale, np.asarray, run).to([tensor])
    if imputed:
        squares -= sum(sum_of_squares(values / scale) for _, values in imputed.batches(run))
    if not squares > _RESOLVED:
        squares = _SquaredDistance(model, scale, Doubled.of, run).to([tensor, imputed] if imputed else [tensor])
    return scale * sqrt(max(0.0, squares))


def _terms_by_page(model: Approximation, scale: float, lift: Lift, part: Nonzeros, run: Run) -> list[Any]:
    return _SquaredDistance(model, scale, lift, run).terms_by_page(part)


class _SquaredDistance:
    def __init__(self, model: Approximation, scale: float, lift: Lift, run: Run) -> None:
        self._model, self._scale, self._lift, self._run = model, scale, lift, run
        self._tile_cells = min(_TILE_CELLS, run.chunk_cells // _TILE_COPIES)

    def to(self, parts: Sequence[Nonzeros]) -> float:
        """To the sum of `parts`, which share no cell."""
        total = self._model.lifted_squared_norm(self._scale, self._lift, self._gram)
        for part in parts:
            for term in part.summed(partial(_terms_by_page, self._model, self._scale, self._lift), self._run):
                total += term
        return float(total)

    def terms_by_page(self, part: Nonzeros) -> list[Any]:
        model, scale, lift = self._model, self._scale, self._lift

        def terms(batch: Batch, tile: slice) -> Any:
            modelled = model.lifted_values_at(unravel(batch[0][tile], part.shape), scale, lift)
            residual = modelled - lift(batch[1][tile] / scale)
            return (residual * residual - modelled * modelled).sum(0)

        return [self._sum(partial(terms, x), len(x[1]), model.scratch_per_value) for x in part.batches(self._run)]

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

    def _gram(self, factor: Values) -> Any:
        def part(columns: slice) -> Any:
            block = self._lift(np.asarray(factor[:, columns], np.float64))
            return (block[:, None] * block).sum(-1)

        return self._sum(part, factor.shape[1], len(factor) ** 2)
