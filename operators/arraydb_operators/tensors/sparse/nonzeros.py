"""The storage of a sparse tensor: its non-zeros, in pages of the buffer pool."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import Box, SpillFile
from arraydb_storage.grid import Shape, shape_of
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, other_modes
from ...kernels.cell_numbers import ascending_order, changes, ravel, unravel
from ...runtime.run import Run
from .batches import Batch, Packed, batch_size, merged, sorted_by
from .fibres import Fibres, numbers_in

_MARK_SPACING = 256


class SortedPage(NamedTuple):
    fibres: Packed
    marks: Values
    """The roots of evenly spaced non-zeros and of the last one, from which the work is shared out without a read."""


class Split(NamedTuple):
    """A tensor as the product of two, whose first mode numbers the fibres that hold its non-zeros."""

    places: "Nonzeros"
    """It has a 1 at each fibre's position in the modes that are kept."""
    inside: "Nonzeros"
    """It has the non-zeros at their positions in the other modes."""

    @property
    def fibres(self) -> int:
        return self.places.count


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
        self._forests: dict[Modes, list[SortedPage]] = {}
        self._splits: dict[Modes, Split] = {}
        self._fibre_shares: dict[Modes, float] = {}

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

    def summed(self, function: "Callable[[Nonzeros, Run], Any]", run: Run) -> Any:
        """Apply a function whose results can be added up over parts of the non-zeros, as a cluster does."""
        return function(self, run)

    def levels(self, kept: Modes) -> Modes:
        """The summed modes from the leaves up. The longest is lowest, which makes the fibres fewest."""
        return tuple(sorted(other_modes(self.order, kept), key=lambda mode: (-self.shape[mode], -mode)))

    def sorted_shape(self, kept: Modes) -> Shape:
        """The shape in which `in_order` numbers the cells."""
        return tuple(self.shape[mode] for mode in (*kept, *self.levels(kept)[::-1]))

    def forest(self, kept: Modes, run: Run) -> list[SortedPage]:
        if kept not in self._forests:
            levels, pages, forest = self.levels(kept), self._packed(run), list[SortedPage]()

            def grow(each: Packed) -> SortedPage:
                with each.pin(run) as (numbers, values):
                    fibres = Fibres.of((numbers, values), self.shape, kept, levels)
                leaves = np.append(np.arange(0, len(values), _MARK_SPACING), len(values) - 1).astype(np.int32)
                marks = fibres.rows[fibres.starts.searchsorted(leaves, "right") - 1]
                return SortedPage(Packed(fibres.vectors, self._spill, run), marks)

            task_bytes = 8 * (self.order + 6) * min(self.count, batch_size(run))
            with run.reservation.declare(each.page for each in pages):
                run.map(grow, pages, lambda _, grown: forest.append(grown), task_bytes=task_bytes, stage="Sorting")
            self._forests[kept] = forest
        return self._forests[kept]

    def fibres_per_nonzero(self, kept: Modes, run: Run) -> float:
        """An estimate for `split`, from the middle page."""
        if kept not in self._fibre_shares:
            pages = self._packed(run)
            fibres = self._fibres_in(pages[(len(pages) - 1) // 2], kept, run)
            self._fibre_shares[kept] = fibres / min(self.count, batch_size(run))
        return self._fibre_shares[kept]

    def _fibres_in(self, page: Packed, kept: Modes, run: Run) -> int:
        run.check()
        with page.pin(run) as (numbers, _):
            roots = numbers_in(unravel(numbers, self.shape), self.shape, kept)
            roots = roots[ascending_order(roots)] if roots.dtype.names else np.sort(roots)
        return 1 + int(np.count_nonzero(changes(roots)))

    def split(self, kept: Modes, run: Run) -> Split:
        """Each page numbers its own fibres, so one that spans several pages counts once for each."""
        if kept not in self._splits:
            summed = other_modes(self.order, kept)
            sides = [tuple(self.shape[mode] for mode in modes) for modes in (kept, summed)]
            count = sum(self._fibres_in(each, kept, run) for each in self._packed(run))
            places, inside = (Nonzeros((count, *each), self.dtype, self._spill) for each in sides)
            for batch in self.batches(run):
                fibres = Fibres.of(batch, self.shape, kept, summed)
                own = places.count + np.arange(len(fibres.rows))
                places.add((ravel([own, *unravel(fibres.rows, sides[0])], places.shape), np.ones(len(own))), run)
                leaves = [np.repeat(own, np.diff(fibres.starts)), *(at.astype(np.int64) for at in fibres.positions)]
                inside.add((ravel(leaves, inside.shape), fibres.values), run)
            self._splits[kept] = Split(places, inside)
        return self._splits[kept]

    def in_order(self, kept: Modes, run: Run) -> Iterator[Batch]:
        """Sorted across all pages, by the modes that are kept and then by the levels from the top down."""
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
