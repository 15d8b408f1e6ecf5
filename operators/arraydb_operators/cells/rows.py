"""An array as a table, with a row for each cell that is not empty."""

from collections.abc import Iterator, Sequence
from math import prod

from arraydb_storage import Block, Box, Vector
from arraydb_storage.grid import Shape, whole

from ..run import Run
from ..scalar.expressions import Along, Column, Expression
from ..tables.keys import SortKey, sort_order
from ..tables.sort import Sorted
from ..tables.table import Table, batch_rows, joined
from .array import CellArray, Wanted
from .computed import Computed
from .dense import dense, pieces, tiles


def attributes_of(array: CellArray) -> list[Expression]:
    pairs = enumerate(zip(array.types, array.nullable, strict=True))
    return [Column(type, number, may_be_null=nullable) for number, (type, nullable) in pairs]


def positioned(array: CellArray) -> Table:
    """Each cell's position in every mode, and then its attributes, in no particular order."""
    return Rows(Computed(array, [*(Along("int64", mode) for mode in range(array.order)), *attributes_of(array)]))


def _as_rows(block: Block) -> Block:
    if block.box is not None:
        return block.to_listed(positions=False)
    owned = {n: vector.pick(block.shape, ...) for n, vector in block.vectors.items()}
    return Block(
        block.shape, {n: Vector(v.copy(), None if null is None else null.copy()) for n, (v, null) in owned.items()}
    )


class Rows(Table):
    """The attributes alone, in the order that is cheapest."""

    def __init__(self, array: CellArray, region: Box | None = None) -> None:
        self._array, self._region, self.types = array, whole(array.shape) if region is None else region, array.types

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        array, size = self._array, batch_rows(len(wanted), run)
        boxes = array.boxes(self._region, run)
        if not array.sparse:
            boxes = [piece for box in boxes for piece in pieces(box, size)]
        for start in range(0, len(boxes), 4):
            found: list[Block] = []
            array.scan(run, wanted, _as_rows, found.append, boxes=boxes[start : start + 4])
            if (rows := joined(found, self.types, wanted)).shape[0]:
                yield from tiles(rows, size)


class OrderedRows(Table):
    """The attributes alone, in row-major order whatever the chunks. The reader may stop after `limit` rows."""

    def __init__(self, array: CellArray, limit: int | None = None) -> None:
        self._array, self._limit, self.types = array, limit, array.types

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        array, count = self._array, len(self.types)
        placed = Computed(array, [*attributes_of(array), *(Along("int64", mode) for mode in range(array.order))])
        keys = [SortKey(count + mode) for mode in range(array.order)]
        if array.sparse:
            yield from Sorted(Rows(placed), keys, self._limit).batches(wanted, run)
            return
        read = [*wanted, *range(count, count + array.order)]
        most = 4 * batch_rows(len(read), run)
        for box in _row_boxes(array.shape, min(most, self._limit or most), most):
            if array.full:
                rows = dense(array, box, wanted, run).to_listed(positions=False)
            else:
                rows = joined(list(Rows(placed, box).batches(read, run)), placed.types, read)
                order = sort_order(rows, keys)
                rows = Block(rows.shape, {number: rows.vectors[number] for number in wanted}).pick(order)
            if rows.shape[0]:
                yield from tiles(rows, most // 4)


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
