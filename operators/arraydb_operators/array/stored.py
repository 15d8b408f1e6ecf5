"""A stored attribute as a chunked array, and storing one."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import islice
from math import prod

import numpy as np

from arraydb_storage import Block, Box, Column, Grid, LimitError, Page, Vector, Writer
from arraydb_storage.grid import Overlap, shape_of, slices, whole, within
from arraydb_storage.values import Values, cast_exactly

from ..chunked import MAX_CHUNKS, ChunkedArray, Modes
from ..run import Run


class StoredArray(ChunkedArray):
    """Empty cells read as the attribute's default. Where that is NULL, integers are widened to float64 to hold it."""

    computed = False

    def __init__(self, column: Column, presence: Column | None = None) -> None:
        self.column, self.shape = column, column.schema.shape
        widen = not column.full and column.attribute.default is None and column.attribute.dtype.kind != "f"
        self._presence = presence if widen else None
        self.dtype = np.dtype(np.float64) if self._presence else column.attribute.dtype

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


def store(
    array: ChunkedArray,
    writer: Writer,
    run: Run,
    *,
    region: Box | None = None,
    part: str = "",
    presence: ChunkedArray | None = None,
) -> None:
    """Write to a region of the writer's array, by default the whole, chunks in parallel.

    Where `presence` is false nothing is written, so an empty cell stays empty.
    """
    schema = writer.parts[part]
    if presence is not None and presence.known_sum_of_squares() == 0:
        return
    target = whole(schema.shape) if region is None else region
    overlaps = list(islice(schema.grid.overlaps(target), MAX_CHUNKS + 1))
    if len(overlaps) > MAX_CHUNKS:
        raise LimitError(f"a write passes the limit of {MAX_CHUNKS:,} chunks; choose larger chunks")
    cells = min(prod(schema.grid.largest), run.chunk_cells)
    arrays = [array] if presence is None else [array, presence]

    def blocks(overlap: Overlap) -> Iterator[Block]:
        local = within(whole(shape_of(target)), overlap.in_box)
        for piece in Grid.single(shape_of(local)).refine(run.chunk_cells).boxes():
            box = within(local, slices(piece))
            with ExitStack() as stack:
                values, *present = [stack.enter_context(each.lend(box, run)) for each in arrays]
                yield Block.dense(within(target, slices(box)), {0: Vector(values)}, *present)

    def write(overlap: Overlap) -> None:
        at_most = prod(shape_of(within(target, overlap.in_box)))
        writer.write_chunk(overlap.key, blocks(overlap), run.reservation, part, at_most=at_most)

    boxes = (tuple(range(span.start, span.stop) for span in overlap.in_box) for overlap in overlaps)
    with run.reservation.declare(array.pages_of(boxes, run)):
        task_bytes = sum(each.footprint(cells, run) for each in arrays) + 16 * cells
        run.map(write, overlaps, task_bytes=task_bytes, stage="Storing")
