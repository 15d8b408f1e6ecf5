"""The unfolding of a sparse tensor, without its columns of zeros."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from arraydb_storage import Box, SpillFile
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values, sum_of_squares

from ...arrays.chunked import other_modes
from ...kernels.cell_numbers import ravel, unravel
from ...runtime.run import Run
from ..dense.unfolding import Unfolding
from .batches import Batch, Packed
from .contraction import tiles
from .fibres import Fibres
from .nonzeros import Nonzeros

_DENSE_SHARE = 1 / 16
"""Above this density, BLAS forms a Gram matrix faster than a sparse product does."""


@dataclass(frozen=True)
class SparseUnfolding(Unfolding):
    pages: list[tuple[Packed, int]]
    """Pages of whole fibres, with the number of fibres in each."""

    def scan(self, function: Callable[[Values], Values], consume: Callable[[Box, Values], object], size: int) -> None:
        """The columns of a block are not contiguous in the tensor, so `consume` gets an empty box."""
        self._map(lambda fibres: function(fibres.toarray().T), lambda part: consume((), part), self.height, size)

    def gram(self) -> Values:
        def square(fibres: Any) -> Values:
            if fibres.nnz < _DENSE_SHARE * fibres.shape[0] * self.height:
                return np.asarray((fibres.T @ fibres).toarray())
            total = np.zeros((self.height, self.height))
            for rows in tiles(range(fibres.shape[0]), self._strip(self.height)):
                block = fibres[rows.start : rows.stop].toarray()
                total += block.T @ block
            return total

        return self._sum(square, 1, self.height)

    def gram_times(self, columns: Values) -> Values:
        columns, width = np.ascontiguousarray(columns), columns.shape[1]
        return self._sum(lambda fibres: fibres.T @ (fibres @ columns), width, width)

    def sum_of_squares(self) -> float:
        parts: list[float] = []
        self._map(lambda fibres: sum_of_squares(fibres.data), parts.append, 1, 0)
        return sum(parts)

    def _strip(self, per_fibre: int) -> int:
        return max(1, self.run.chunk_cells // 2 // per_fibre)

    def _sum(self, function: Callable[[Any], Values], per_fibre: int, width: int) -> Values:
        total = np.zeros((self.height, width))
        self._map(function, lambda part: np.add(total, part, out=total), per_fibre, total.size)
        return total

    def _map(self, function: Callable[[Any], Any], consume: Callable[[Any], object], per_fibre: int, size: int) -> None:
        """`function` gets fibres as the rows of a sparse matrix. It takes `per_fibre` cells each, and gives `size`."""
        run, strip = self.run, self._strip(per_fibre)
        tasks = [(each, rows) for each, count in self.pages for rows in tiles(range(count), strip)]

        def visit(task: tuple[Packed, range]) -> Any:
            with task[0].pin(run) as vectors:
                fibres = Fibres.unpacked(vectors)
                leaves = range(*fibres.starts[[task[1].start, task[1].stop]].tolist())
                return function(fibres.cut(leaves).as_matrix(self.height))

        most = max((each.page.nbytes + 8 * per_fibre * len(rows) for each, rows in tasks), default=0)
        with run.reservation.declare(each.page for each, _ in tasks):
            run.map(visit, tasks, lambda _, part: consume(part), task_bytes=most + 8 * size)


@contextmanager
def unfolded(tensor: Nonzeros, mode: int, run: Run) -> Iterator[SparseUnfolding]:
    kept, pages = other_modes(tensor.order, [mode]), []
    shape = tensor.sorted_shape(kept)
    with SpillFile(run.reservation, run.spill_folder) as spill:
        for batch in _whole_fibres(tensor.in_order(kept, run), shape):
            fibres = Fibres.of_sorted(batch, shape, 1)
            pages.append((Packed(fibres._replace(rows=fibres.rows[:0]).vectors, spill, run), len(fibres.rows)))
        yield SparseUnfolding(tensor, (mode,), run, pages)


def _whole_fibres(batches: Iterator[Batch], shape: Shape) -> Iterator[Batch]:
    if (first := next(batches, None)) is None:
        return
    numbers, values = first
    for batch in batches:
        fibre_start = ravel([*unravel(batch[0][:1], shape)[:-1], np.zeros(1, np.int64)], shape)
        if cut := np.searchsorted(numbers, fibre_start)[0]:
            yield numbers[:cut], values[:cut]
        numbers, values = np.concatenate([numbers[cut:], batch[0]]), np.concatenate([values[cut:], batch[1]])
    if len(numbers):
        yield numbers, values
