"""A TTM chain on a sparse tensor, in one pass. The result is dense in the multiplied modes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Grid, Page, SpillFile
from arraydb_storage.grid import shape_of
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, other_modes
from ...arrays.in_memory import MemoryArray
from ...arrays.materialise import SpilledArray
from ...kernels.cell_numbers import ravel, unravel
from ...kernels.sparse.fibre_products import add_kronecker
from ...runtime.run import Run
from .batches import Batch
from .contraction import Sums, by_rows, tiles
from .fibres import Fibres
from .nonzeros import Nonzeros, zeros

_FLOAT64 = np.dtype(np.float64)
_TILE_LEAVES, _TILES_AT_ONCE = 1 << 15, 4
CELLS_PER_NONZERO = 16
"""With more kept cells than this, an intermediate result is quicker to work on as a sparse tensor."""


class SparseChain:
    """Each step is a mode, and the J x I matrix that multiplies it."""

    def __init__(self, tensor: Nonzeros, steps: Sequence[tuple[int, Values]]) -> None:
        matrices = dict(steps)
        self._tensor, self._kept = tensor, other_modes(tensor.order, list(matrices))
        self._levels = tensor.levels(self._kept)
        self._matrices = [by_rows(matrices[mode]) for mode in self._levels]
        self.shape = tuple(len(matrices[m]) if m in matrices else side for m, side in enumerate(tensor.shape))
        self._sides = [self.shape[mode] for mode in self._kept]
        self._rows, self._width = prod(self._sides), prod(self.shape[mode] for mode in self._levels)

    @property
    def stays_sparse(self) -> bool:
        return len(self._kept) > 1 and self._rows > CELLS_PER_NONZERO * self._tensor.count

    def pages(self, run: Run) -> Iterator[Page]:
        """The pages that computing a dense result pins, if that result fits in memory."""
        return Sums(self._tensor, self._kept, self._width, run).pages()

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(matrix).all() for matrix in self._matrices)

    @contextmanager
    def dense(self, run: Run, room: int | None = None, dtype: np.dtype[Any] = _FLOAT64) -> Iterator[ChunkedArray]:
        """In memory if it takes no more than `room`, and otherwise in pages, from a pass for each slab of them."""
        if dtype == _FLOAT64 and 8 * self._rows * self._width <= (run.spare_bytes if room is None else room):
            with self._sums(None, run) as sums:
                yield MemoryArray(self._folded(sums, self.shape))
            return
        cells = max(1, min(run.block_cells, run.chunk_cells // 2))
        slabs = Grid.single(self.shape).refine(cells, self._kept)
        grid, boxes, first = slabs.refine(cells), list(slabs.boxes()), 0
        together = max(1, run.spare_bytes // 2 // (8 * prod(slabs.largest)))
        with SpillFile(run.reservation, run.spill_folder) as spill:
            result = SpilledArray(self.shape, dtype, grid, spill)
            for some in (boxes[start : start + together] for start in range(0, len(boxes), together)):
                ends = np.cumsum([prod(shape_of(box)) // self._width for box in some]).tolist()
                with self._sums(range(first, first := first + ends[-1]), run) as sums:
                    for box, part in zip(some, np.split(sums, ends[:-1]), strict=True):
                        for key, _, inside in grid.overlaps(box):
                            result.write(grid.box(key), self._folded(part, shape_of(box))[inside], run)
            yield result

    @contextmanager
    def _sums(self, rows: range | None, run: Run) -> Iterator[Values]:
        """A NULL in a matrix also multiplies the zeros, so everything that its row contributes to is NULL."""
        shape = (self._rows if rows is None else len(rows), self._width)
        with run.allocate(shape, _FLOAT64, "the product of a sparse array") as out:
            Sums(self._tensor, self._kept, self._width, run, rows).into(out, self._matrices, add_kronecker)
            if not self.is_finite:
                finite = (np.isfinite(matrix).all(axis=0) for matrix in reversed(self._matrices))
                out[:, ~reduce(np.logical_and.outer, finite).ravel()] = np.nan
            yield out

    def nonzeros(self, run: Run) -> Iterator[Batch]:
        modes, columns = (*self._kept, *self._levels[::-1]), np.arange(self._width)
        inner = unravel(columns, [self.shape[mode] for mode in self._levels[::-1]])
        for rows, sums in self._row_sums(run):
            positions = dict(zip(modes, [*unravel(rows[:, None], self._sides), *inner], strict=True))
            numbers = ravel([positions[mode] for mode in range(len(modes))], self.shape)
            yield np.broadcast_to(numbers, sums.shape)[found := sums != 0], sums[found]

    @contextmanager
    def sparse(self, run: Run) -> Iterator[Nonzeros]:
        with zeros(self.shape, _FLOAT64, run) as result:
            for batch in self.nonzeros(run):
                result.add(batch, run)
            yield result

    def _folded(self, sums: Values, shape: Sequence[int]) -> Values:
        modes = (*self._kept, *self._levels[::-1])
        return sums.reshape([shape[mode] for mode in modes]).transpose(np.argsort(modes))

    def _row_sums(self, run: Run) -> Iterator[tuple[Values, Values]]:
        """Yield each kept cell that has a non-zero once. A tile's last cell is held back, as it may continue in the
        next.
        """
        last: tuple[Values, Values] | None = None
        for rows, sums in self._tile_sums(run):
            if last is not None and last[0][0] == rows[0]:
                sums[:1] += last[1]
            elif last is not None:
                yield last
            yield rows[:-1], sums[:-1]
            last = rows[-1:], sums[-1:]
        if last is not None:
            yield last

    def _tile_sums(self, run: Run) -> Iterator[tuple[Values, Values]]:
        size = max(1, min(self._tensor.count, _TILE_LEAVES, min(1 << 21, run.chunk_cells // 4) // self._width))
        done: list[tuple[Values, Values]] = []

        def multiply(tile: Fibres) -> tuple[Values, Values]:
            sums, numbered = np.zeros((len(tile.rows), self._width)), tile._replace(rows=np.arange(len(tile.rows)))
            add_kronecker(numbered.span(range(len(tile.values))), self._matrices, sums)
            return tile.rows, sums

        for batch in self._tensor.in_order(self._kept, run):
            fibres = Fibres.of_sorted(batch, self._tensor.sorted_shape(self._kept), len(self._levels))
            for leaves in tiles(range(len(fibres.values)), _TILES_AT_ONCE * size):
                some = list(map(fibres.cut, tiles(leaves, size)))
                run.map(multiply, some, lambda _, sums: done.append(sums), task_bytes=4 * 8 * self._width * size)
                yield from done
                done.clear()
