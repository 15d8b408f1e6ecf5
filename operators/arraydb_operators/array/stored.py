"""A stored attribute as a chunked array, and storing one."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from math import prod

import numpy as np

from arraydb_storage import Box, Grid, Page, Snapshot, Writer
from arraydb_storage.grid import whole
from arraydb_storage.values import Values, cast_exactly

from ..chunked import ChunkedArray, Modes
from ..run import Run


class StoredArray(ChunkedArray):
    """Empty cells read as the attribute's default. Where that is NULL, integers are widened to float64 to hold it."""

    computed = False

    def __init__(self, snapshot: Snapshot, attribute: str | None = None, part: str = "") -> None:
        self.column = column = snapshot.column(attribute, part=part)
        self.shape = column.schema.shape
        widen = not column.full and column.attribute.default is None and column.attribute.dtype.kind != "f"
        self._presence = snapshot.presence(part) if widen else None
        self.dtype = np.dtype(np.float64) if widen else column.attribute.dtype

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        return self.column.lend(box, run.reservation) if self._presence is None else self._lend_widened(box, run)

    @contextmanager
    def _lend_widened(self, box: Box, run: Run) -> Iterator[Values]:
        assert self._presence is not None
        values = cast_exactly(self.column.read(run.reservation, box), self.dtype)
        values[~self._presence.read(run.reservation, box)] = np.nan
        yield values

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        return self.column.grid(run.reservation.pool)

    def footprint(self, cells: int, run: Run) -> int:
        return max(cells, prod(self.grid(run).largest)) * self.dtype.itemsize * (2 if self._presence else 1)

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self.column.pages(box, run.reservation.pool)

    def known_sum_of_squares(self) -> float | None:
        return self.column.sum_of_squares()


def store(arrays: list[ChunkedArray], writer: Writer, run: Run, *, region: Box | None = None, part: str = "") -> None:
    """Write one array per attribute to a region of the writer's array, by default the whole, chunks in parallel."""
    schema = writer.parts[part]
    target = whole(schema.shape) if region is None else region
    overlaps = list(schema.grid.overlaps(target))
    cells = min(prod(schema.grid.largest), run.chunk_cells)

    @contextmanager
    def source(box: Box) -> Iterator[list[Values]]:
        with ExitStack() as stack:
            yield [stack.enter_context(array.lend(box, run)) for array in arrays]

    boxes = (tuple(range(span.start, span.stop) for span in overlap.in_box) for overlap in overlaps)
    with run.reservation.declare(page for box in boxes for array in arrays for page in array.pages(box, run)):
        run.map(
            lambda overlap: writer.write_chunk(overlap.key, target, source, run.reservation, part),
            overlaps,
            task_bytes=sum(array.footprint(cells, run) for array in arrays) + 16 * cells,
            stage="Storing",
        )
