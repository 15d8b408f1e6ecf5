"""The storage of a sparse tensor: its non-zeros, in pages of the buffer pool."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from arraydb_storage import Box, SpillFile
from arraydb_storage.grid import Shape, shape_of
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, other_modes
from ...kernels.cell_numbers import unravel
from ...runtime.run import Run
from .batches import Batch, Packed, batch_size, merged, sorted_by
from .fibres import Fibres

Forest = list[tuple[Packed, int]]
"""Pages of `Fibres`, and how many non-zeros each holds."""


class Nonzeros(ChunkedArray):
    """Values are held in float64, whatever the `dtype` that they came in.

    A sum over pages needs no order between them, so each is sorted alone, once for each set of modes that is kept.
    """

    computed = False

    def __init__(self, shape: Shape, dtype: np.dtype[Any], spill: SpillFile) -> None:
        self.shape, self.dtype, self._spill = shape, dtype, spill
        self.count = 0
        self._pages: list[Packed] = []
        self._waiting: list[Batch] = []
        self._waiting_count = 0
        self._forests: dict[Modes, Forest] = {}

    def add(self, batch: Batch, run: Run) -> None:
        """Add cells that are not yet in the array, in any order."""
        self._waiting.append(batch)
        self.count, self._waiting_count = self.count + len(batch[0]), self._waiting_count + len(batch[0])
        if self._waiting_count >= batch_size(run):
            self._pack(self._waiting_count - self._waiting_count % batch_size(run), run)

    def _pack(self, count: int, run: Run) -> None:
        numbers, values = map(np.concatenate, zip(*self._waiting, strict=True))
        for start in range(0, count, size := batch_size(run)):
            self._pages.append(Packed([numbers[start : start + size], values[start : start + size]], self._spill, run))
        self._waiting, self._waiting_count = [(numbers[count:].copy(), values[count:].copy())], len(numbers) - count

    def _packed(self, run: Run) -> list[Packed]:
        if self._waiting_count:
            self._pack(self._waiting_count, run)
        return self._pages

    def batches(self, run: Run) -> Iterator[Batch]:
        """Copies of the non-zeros, a page at a time."""
        for each in self._packed(run):
            run.check()
            with each.pin(run) as (numbers, values):
                batch = numbers.copy(), values.copy()
            yield batch

    def levels(self, kept: Modes) -> Modes:
        """The summed modes from the leaves up. The longest is lowest, which makes the fibres fewest."""
        return tuple(sorted(other_modes(self.order, kept), key=lambda mode: (-self.shape[mode], -mode)))

    def sorted_shape(self, kept: Modes) -> Shape:
        """The shape in which `forest` and `in_order` number the cells."""
        return tuple(self.shape[mode] for mode in (*kept, *self.levels(kept)[::-1]))

    def forest(self, kept: Modes, run: Run) -> Forest:
        if kept not in self._forests:
            levels, pages, forest = self.levels(kept), self._packed(run), Forest()

            def grow(each: Packed) -> tuple[Packed, int]:
                with each.pin(run) as (numbers, values):
                    batch = sorted_by((numbers, values), self.shape, (*kept, *levels[::-1]))
                fibres = Fibres.of(batch, self.sorted_shape(kept), len(levels))
                return Packed(fibres.vectors, self._spill, run), len(fibres.values)

            task_bytes = 8 * (self.order + 6) * min(self.count, batch_size(run))
            with run.reservation.declare(each.page for each in pages):
                run.map(grow, pages, lambda _, grown: forest.append(grown), task_bytes=task_bytes, stage="Sorting")
            self._forests[kept] = forest
        return self._forests[kept]

    def in_order(self, kept: Modes, run: Run) -> Iterator[Batch]:
        """Numbered and sorted as for `forest`, but across all pages."""
        modes = (*kept, *self.levels(kept)[::-1])
        batches = (sorted_by(batch, self.shape, modes) for batch in self.batches(run))
        if len(self._packed(run)) < 2:
            yield from batches
        else:
            yield from ((numbers, values) for numbers, values in merged(batches, run))

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        """This is slow, since it reads every page for each box."""
        out = np.zeros(shape_of(box), self.dtype)
        for numbers, values in self.batches(run):
            pairs = zip(unravel(numbers, self.shape), box, strict=True)
            places = [(*np.divmod(at - span.start, span.step), len(span)) for at, span in pairs]
            inside = np.logical_and.reduce([(rest == 0) & (at >= 0) & (at < side) for at, rest, side in places])
            out[tuple([at[inside] for at, _, _ in places])] = values[inside]
        return nullcontext(out)


@contextmanager
def zeros(shape: Shape, dtype: np.dtype[Any], run: Run) -> Iterator[Nonzeros]:
    """An array of zeros, to which non-zeros can be added."""
    with SpillFile(run.reservation, run.spill_folder) as spill:
        yield Nonzeros(shape, dtype, spill)
