"""An array as a table, with a row for each cell that is not empty."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from math import prod

from arraydb_storage import Block, Box
from arraydb_storage.grid import Shape, whole

from ...expressions.nodes import Along, Column, Expression
from ...runtime.run import Run
from ..cell_array import CellArray, Wanted, flattened
from ..tables.keys import SortKey, sort_order
from ..tables.sort import Sorted
from ..tables.table import BATCHES_PER_ROUND, Table, batch_rows, joined
from .dense import dense, pieces, tiles
from .filter_and_project import Computed


def attributes_of(array: CellArray) -> list[Expression]:
    pairs = enumerate(zip(array.types, array.nullable, strict=True))
    return [Column(type, number, may_be_null=nullable) for number, (type, nullable) in pairs]


def positioned(array: CellArray) -> Table:
    """Each cell's position in every mode, and then its attributes, in no particular order."""
    return Rows(Computed(array, [*(Along("int64", mode) for mode in range(array.order)), *attributes_of(array)]))


def with_positions(array: CellArray) -> tuple[CellArray, list[SortKey]]:
    """The attributes and then each cell's position in every mode, with the keys that sort them row-major."""
    placed = Computed(array, [*attributes_of(array), *(Along("int64", mode) for mode in range(array.order))])
    return placed, [SortKey(len(array.types) + mode) for mode in range(array.order)]


def batch_boxes(array: CellArray, region: Box, size: int, run: Run) -> list[Box]:
    """The array's boxes, those of a dense one cut to at most `size` cells."""
    boxes = array.boxes(region, run)
    return boxes if array.sparse else [piece for box in boxes for piece in pieces(box, size)]


def _as_rows(block: Block) -> Block:
    if block.present is not None:
        return block.to_listed(positions=False)
    return Block((block.count,), {n: flattened(vector, block.shape) for n, vector in block.vectors.items()})


class Rows(Table):
    """A table of an array's attributes, in whichever order is cheapest to read."""

    def __init__(self, array: CellArray, region: Box | None = None) -> None:
        self._array, self._region, self.types = array, whole(array.shape) if region is None else region, array.types

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        for found in self._rounds(wanted, run, _as_rows):
            if (rows := joined(found, self.types, wanted)).shape[0]:
                yield from tiles(rows, batch_rows(len(wanted), run))

    def mapped(self, wanted: Wanted, run: Run, function: Callable[[Block], Block]) -> Iterator[Block]:
        if not self._array.full:  # Its blocks may have few rows each, and are better joined first.
            return super().mapped(wanted, run, function)
        return chain.from_iterable(self._rounds(wanted, run, lambda block: function(_as_rows(block))))

    def _rounds(self, wanted: Wanted, run: Run, function: Callable[[Block], Block]) -> Iterator[list[Block]]:
        """Read a few boxes at a time, so that no page stays pinned while the reader works."""
        boxes = batch_boxes(self._array, self._region, batch_rows(len(wanted), run), run)
        for start in range(0, len(boxes), 4):
            found: list[Block] = []
            self._array.scan(run, wanted, function, found.append, boxes=boxes[start : start + 4])
            yield found


class OrderedRows(Table):
    """A table of an array's attributes in row-major order, whatever its chunks. The reader may stop after `limit`."""

    def __init__(self, array: CellArray, limit: int | None = None) -> None:
        self._array, self._limit, self.types = array, limit, array.types

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        array = self._array
        placed, keys = with_positions(array)
        if array.sparse:
            yield from Sorted(Rows(placed), keys, self._limit).batches(wanted, run)
            return
        read = [*wanted, *(key.column for key in keys)]
        size = batch_rows(len(read), run)
        most = min(BATCHES_PER_ROUND * size, run.most_round_rows)
        for box in _row_boxes(array.shape, min(most, self._limit or most), most):
            if array.full:
                rows = _as_rows(dense(array, box, wanted, run))
            else:
                rows = joined(list(Rows(placed, box).batches(read, run)), placed.types, read)
                order = sort_order(rows, keys)
                rows = Block(rows.shape, {number: rows.vectors[number] for number in wanted}).pick(order)
            if rows.shape[0]:
                yield from tiles(rows, size)


def _row_boxes(shape: Shape, first: int, most: int) -> Iterator[Box]:
    """Boxes that follow each other in row-major order, and grow from about `first` cells to `most`."""
    size = first

    def cover(before: Sequence[range]) -> Iterator[Box]:
        nonlocal size
        if not (rest := shape[len(before) :]):
            yield tuple(before)
            return
        start = 0
        while start < rest[0]:
            count = size // prod(rest[1:])
            span = range(rest[0])[start : start + max(1, count)]
            yield from [(*before, span, *whole(rest[1:]))] if count else cover([*before, span])
            start, size = span.stop, min(most, 4 * size)

    if all(shape):
        yield from cover([])
