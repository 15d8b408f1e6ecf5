"""`ChunkedArray`, the interface for reading a dense array a box at a time, whether stored, in memory or computed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Box, Grid, LimitError, Page
from arraydb_storage.grid import CHUNK_CELLS, Shape, automatic_chunks, slices
from arraydb_storage.schema.values import Values

from ..runtime.run import Run
from ..runtime.threads import Out

Modes = tuple[int, ...]
MAX_CHUNKS = 1 << 22
SMALL_CELLS = 1 << 17


class Shaped:
    shape: Shape
    reopen: Callable[[Run], Any] | None = None
    """For an array that is read from a URL: a function, which can be pickled, that opens it in another process."""

    @property
    def order(self) -> int:
        return len(self.shape)

    @property
    def cells(self) -> int:
        return prod(self.shape)


class ChunkedArray(Shaped, ABC):
    """An array that gives temporary access to its values, one box at a time. NULL is NaN."""

    dtype: np.dtype[Any]
    computed = True
    """Whether each read computes the values again, so that a reader that makes many passes should copy it first."""
    in_memory = False
    """Whether a pass reads it straight from memory, here or on the workers, and not through the buffer pool."""

    @abstractmethod
    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        """The values in any box, read-only and valid only inside the `with` block."""

    def copy_to(self, out: Values, run: Run, stage: str | None = None) -> None:
        """Write all the values to `out`, which is on the run's device. A computed array may write straight into it."""
        self.scan(run, lambda box, values: out.__setitem__(slices(box), values), stage=stage)

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        """The boxes that are cheapest to lend, for a reader that will sum over the modes `summed`."""
        cells = min(CHUNK_CELLS, max(1, run.chunk_cells // 2))
        return Grid.regular(self.shape, automatic_chunks(self.shape, cells)).refine(cells)

    def footprint(self, cells: int, run: Run) -> int:
        """The bytes of memory that lending a box of `cells` cells takes."""
        return cells * self.dtype.itemsize

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        """The buffer pool pages that lending `box` pins, in order."""
        return ()

    def known_sum_of_squares(self) -> float | None:
        """The squared norm, if it can be had without reading the array."""
        return None

    @property
    def nbytes(self) -> int:
        return self.cells * self.dtype.itemsize

    def is_small(self, run: Run) -> bool:
        """Whether to treat it as one block, since handing out tasks would cost more than the arithmetic."""
        return self.cells <= min(SMALL_CELLS, run.chunk_cells)

    def pages_of(self, boxes: Iterable[Box], run: Run) -> Iterator[Page]:
        return (page for box in boxes for page in self.pages(box, run))

    def scan(
        self,
        run: Run,
        function: Callable[[Box, Values], Out],
        consume: Callable[[Box, Out], object] = lambda box, result: None,
        *,
        grid: Grid | None = None,
        scratch_bytes: int = 0,
        stage: str | None = None,
        pure: bool = False,
    ) -> None:
        """Apply `function` to each chunk's values in parallel, and `consume` the results in order.

        The buffer pool is told the order of the reads. A `pure` function has no side effects, accepts any box and
        returns small results, so it may run on a cluster.
        """

        def visit(box: Box) -> Out:
            with self.lend(box, run) as values:
                return function(box, values)

        self.for_each_box(run, visit, consume, grid=grid, scratch_bytes=scratch_bytes, stage=stage)

    def for_each_box(
        self,
        run: Run,
        visit: Callable[[Box], Out],
        consume: Callable[[Box, Out], object] = lambda box, result: None,
        *,
        grid: Grid | None = None,
        scratch_bytes: int = 0,
        stage: str | None = None,
    ) -> None:
        """Like `scan`, for a function that reads its box itself."""
        grid = grid or self.grid(run)
        check_chunk_count(grid.count)
        boxes = list(grid.boxes())
        if len(boxes) == 1 and not self.computed and self.is_small(run):
            consume(boxes[0], visit(boxes[0]))
            return
        with run.reservation.declare(self.pages_of(boxes, run)):
            task_bytes = self.footprint(prod(grid.largest), run) + scratch_bytes
            run.map(visit, boxes, consume, task_bytes=task_bytes, stage=stage)


def check_chunk_count(count: int) -> None:
    if count > MAX_CHUNKS:
        raise LimitError(f"a pass passes the limit of {MAX_CHUNKS:,} chunks; take a slice, or choose larger chunks")


def replaced(items: Sequence[Any], index: int, item: Any) -> tuple[Any, ...]:
    """A shape or box with one mode changed."""
    return (*items[:index], item, *items[index + 1 :])


def other_modes(order: int, modes: Sequence[int]) -> Modes:
    return tuple([mode for mode in range(order) if mode not in modes])


def float_type(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The type to compute in: float32 only if every operand is. Integers never wrap."""
    return np.dtype(np.float32 if all(dtype == np.float32 for dtype in dtypes) else np.float64)
