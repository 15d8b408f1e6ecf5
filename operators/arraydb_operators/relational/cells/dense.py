"""Gathering the blocks of an array into one dense block, and cutting a block into tiles."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Block, Box, Grid, Vector
from arraydb_storage.grid import Shape, shape_of, slices, within
from arraydb_storage.schema.types import DTYPES, Type
from arraydb_storage.schema.values import Values

from ...kernels.fillers import filler
from ...runtime import scratch
from ...runtime.run import Run
from ..cell_array import CellArray, Visit, Wanted

_MOST_LOANS, _LOAN_SHARE = 3, 64
"""A block that is not copied holds pages and stack frames. So few may be nested, each at most 1/64 of the pool."""
_loans = ContextVar("loans", default=0)


class Canvas:
    """A block under construction. Its cells are empty until they are painted."""

    def __init__(self, shape: Shape, types: Sequence[Type], wanted: Wanted, *, full: bool = False) -> None:
        """If it will be `full`, no mask is kept."""
        self.shape = shape
        self._values = {
            number: scratch.empty(shape, DTYPES[types[number]]) if full else filler(shape, types[number])
            for number in wanted
        }
        self._nulls: dict[int, Values] = {}
        self._present = None if full else np.zeros(shape, bool)

    def paint(self, index: Any, block: Block) -> None:
        """`index` selects as many cells as the block has, none of which is painted yet."""
        for number, out in self._values.items():
            values, null = block.vectors[number]
            out[index] = values[()]
            if null is not None:
                if number not in self._nulls:
                    self._nulls[number] = np.zeros(self.shape, bool)
                self._nulls[number][index] = null
        if self._present is not None:
            self._present[index] = True if block.present is None else block.present

    def finish(self) -> tuple[dict[int, Vector], Values | None]:
        """The vectors, and where cells are present."""
        vectors = {number: Vector(values, self._nulls.get(number)) for number, values in self._values.items()}
        return vectors, None if self._present is None or self._present.all() else self._present


def rearranged(block: Block, box: Box, change: Callable[[Values], Values]) -> Block:
    """A dense block with `change` applied to each of its arrays. They have all its axes, but some of length 1."""

    def apply(values: Values) -> Values:
        # Indexing may give one bare text, which must not become NumPy's kind of string.
        return np.asarray(change(values.reshape((1,) * (len(block.shape) - values.ndim) + values.shape)), values.dtype)

    vectors = {
        n: Vector(apply(values), None if null is None else apply(null)) for n, (values, null) in block.vectors.items()
    }
    return Block.dense(box, vectors, None if block.present is None else apply(block.present))


def tiles(block: Block, cells: int) -> Iterator[Block]:
    """A block in parts of at most `cells` cells, in row-major order."""
    if prod(block.shape) <= cells:
        yield block
    elif block.box is None:
        yield from (block.pick(slice(start, start + cells)) for start in range(0, block.shape[0], cells))
    else:
        yield from (part_of(block, parts) for parts in _tile_slices(block.shape, cells))


def part_of(block: Block, parts: tuple[slice, ...]) -> Block:
    """A view of some of a dense block."""
    assert block.box is not None
    return rearranged(block, within(block.box, parts), partial(_cut, parts))


@lru_cache(256)
def _tile_slices(shape: Shape, cells: int) -> list[tuple[slice, ...]]:
    return list(map(slices, Grid.single(shape).refine(cells).boxes()))


def _cut(parts: tuple[slice, ...], values: Values) -> Values:
    return values[tuple([part if side > 1 else slice(None) for part, side in zip(parts, values.shape, strict=True)])]


def pieces(box: Box, cells: int) -> list[Box]:
    """A box in parts of at most `cells` cells, in row-major order."""
    return [within(box, parts) for parts in _tile_slices(shape_of(box), max(1, cells))]


def index_in(box: Box, block: Block) -> tuple[Any, ...]:
    """Where a block that was read for `box` lies in an array of that box's shape."""
    if block.box is None:
        return tuple([(at - span.start) // span.step for at, span in zip(block.listed, box, strict=True)])
    starts = [(part.start - span.start) // span.step for part, span in zip(block.box, box, strict=True)]
    return tuple([slice(start, start + side) for start, side in zip(starts, block.shape, strict=True)])


def dense(array: CellArray, box: Box, wanted: Wanted, run: Run) -> Block:
    """A copy of a box as one dense block, whose vectors have the whole shape of the box."""
    canvas = Canvas(shape_of(box), array.types, wanted, full=array.full)
    if prod(canvas.shape):
        array.read(box, wanted, run, lambda block: canvas.paint(index_in(box, block), block))
    return Block.dense(box, *canvas.finish())


def visit_dense(array: CellArray, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
    """Visit a box as one dense block, once. If the array has it as one block, that is not copied."""
    canvas: Canvas | None = None
    nbytes, loans = sum(page.nbytes for page in array.pages(box, wanted, run)), _loans.get()
    may_lend, was_lent = loans < _MOST_LOANS and nbytes <= run.reservation.pool.capacity // _LOAN_SHARE, False

    def lend_or_paint(block: Block) -> None:
        nonlocal canvas, was_lent
        if was_lent := may_lend and block.box is not None and block.shape == shape_of(box):
            token = _loans.set(loans + 1)
            try:
                visit(block)
            finally:
                _loans.reset(token)
        else:
            canvas = canvas or Canvas(shape_of(box), array.types, wanted, full=array.full)
            canvas.paint(index_in(box, block), block)

    array.read(box, wanted, run, lend_or_paint)
    if not was_lent:
        visit(Block.dense(box, *(canvas or Canvas(shape_of(box), array.types, wanted)).finish()))
