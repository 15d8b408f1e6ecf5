"""A whole ALS sweep from one read of the array.

The rows of a factor that belong to a slab depend on that slab alone. So they are solved for while the slab is in the
pool, and at once multiplied back into it to build the node from which all the other modes follow.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from arraydb_storage import Page
from arraydb_storage.grid import whole
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, other_modes, replaced
from ...arrays.slicing import Sliced
from ...kernels.least_squares import others, solve
from ...runtime.run import Run
from .contraction import Contraction


class SlabPass:
    def __init__(self, array: ChunkedArray, mode: int, rank: int, dtype: np.dtype[Any], run: Run) -> None:
        self._mode = mode
        self._slabs: list[tuple[slice, Contraction, Contraction]] = []
        for span in array.grid(run).spans[mode]:
            slab = Sliced(array, replaced(whole(array.shape), mode, span))
            onto_mode = Contraction(slab, (mode,), rank, dtype, run)
            onto_rest = Contraction(slab, other_modes(array.order, [mode]), rank, dtype, run)
            self._slabs.append((slice(span.start, span.stop), onto_mode, onto_rest))

    def pages(self) -> Iterator[Page]:
        return (page for slab in self._slabs for each in slab[1:] for page in each.pages())

    def into(self, node: Values, factors: Sequence[Values]) -> Values:
        """Return the mode's MTTKRP, and fill `node` as if its factor had already been updated and normalised."""
        mode, mttkrp = self._mode, np.empty_like(factors[self._mode])
        system = others([np.matmul(factor, factor.T, dtype=np.float64) for factor in factors], mode)
        squares = np.zeros(len(mttkrp))
        for rows, onto_mode, onto_rest in self._slabs:
            solved = solve(system, onto_mode.into(mttkrp[:, rows], factors))
            squares += np.vecdot(solved, solved)
            onto_rest.into(node, replaced(factors, mode, solved.astype(node.dtype)), add=rows.start > 0)
        node /= np.sqrt(np.where(squares, squares, 1)).reshape(-1, *[1] * (node.ndim - 1))
        return mttkrp
