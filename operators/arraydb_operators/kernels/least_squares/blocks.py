"""How a kernel goes through the normal equations: a block of columns at a time, with one column in each lane."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import (
    Array,
    Operand,
    Pointer,
    Value,
    Variable,
    constant,
    fma,
    lane_numbers,
    loop,
    processor,
    reduce_lanes,
    require,
    select,
)  # fmt: skip

_VECTORS = 4
"""A block is this many of the processor's vectors wide, so that its sums do not wait for each other."""
_VECTORS_WITH_MARKS = 1
"""Each column then has its own matrices, which should stay in the cache."""
_CACHE_LINE = 64


def _lanes(has_marks: bool) -> int:
    return processor().lanes(float) * (_VECTORS_WITH_MARKS if has_marks else _VECTORS)


def _work_size(rank: Any, has_marks: bool) -> Any:
    lanes = _lanes(has_marks)
    return rank * (3 * lanes + (2 * rank + 1) * (lanes if has_marks else 1) + rank)


def work_space(rank: int, has_marks: bool) -> Values:
    """The scratch memory of a kernel that uses `Block`. It begins on a cache line."""
    work = np.empty(_work_size(rank, has_marks) + _CACHE_LINE // 8)
    return work[-work.ctypes.data % _CACHE_LINE // 8 :]


@dataclass(frozen=True)
class Table:
    """A vector or a square matrix in the work space. Its entries are vectors of `lanes` numbers, or scalars."""

    start: Pointer
    side: Value
    lanes: int | None

    def _at(self, index: Value | tuple[Value, Value]) -> Pointer:
        return self.start + (index[0] * self.side + index[1] if isinstance(index, tuple) else index) * (self.lanes or 1)

    def __getitem__(self, index: Value | tuple[Value, Value]) -> Value:
        return self._at(index).load(self.lanes)

    def __setitem__(self, index: Value | tuple[Value, Value], entry: Value) -> None:
        self._at(index).store(entry.broadcast(self.lanes))

    def row(self, row: Value) -> Callable[[Value], Value]:
        return lambda column: self[row, column]


def dot(
    first: Value | int, stop: Value, left: Callable[[Value], Value], right: Callable[[Value], Value], plus: Value
) -> Value:
    """`plus` and the products of `left` and `right` over a range of indexes. `plus` has as many lanes as they do."""
    total = Variable(plus)
    for at in loop(first, stop):
        total.set(fma(left(at), right(at), total))
    return total.get()


def zeros(lanes: int | None) -> Value:
    return constant(0.0).broadcast(lanes)


def columns_of(length: Value, lanes: int, first: Value | int = 0) -> Iterator[tuple[Value, Value]]:
    """The first column of each block, and the mask of the lanes that lie within `length`."""
    for column in loop(first, length, lanes):
        yield (
            column,
            lane_numbers(lanes, np.int32) < select(length - column < lanes, length - column, lanes).astype(np.int32),
        )


class Block:
    """The equations of the columns that a kernel is working on, and the tables in which a solver works.

    `matrix` and `prepared` are R x R, and `probe` has R entries. Those entries are scalars if all columns share the
    matrix. `solution`, `spare` and `squares` have a vector for each component.
    """

    def __init__(self, equations: tuple[Any, ...], work: Array) -> None:
        self.mode, self.grams, self.right, self._marks = equations
        self.count, self.rank, self.length = count, rank, length = self.right.shape
        has_marks = self._marks is not None
        require(self.grams.has_shape(self.grams.shape[0], count, rank, rank), "the Gram matrices have the wrong shape")
        require(work.shape[0] >= _work_size(rank, has_marks), "the work space is too small")
        if has_marks:
            sums, _, seen = self._marks
            agrees = sums.has_shape(count, rank * (rank + 1) // 2, length) & seen.has_shape(length)
            require(agrees, "the marks have the wrong shape")
        self.lanes, self._free = _lanes(has_marks), work.start
        self.solution, self.spare, self.squares = (self._table(rank, self.lanes) for _ in range(3))
        self.matrix, self.prepared = (self._table(rank * rank, self.lanes if has_marks else None) for _ in range(2))
        self.probe, self.vector_lanes = self._table(rank, self.matrix.lanes), processor().lanes(float)
        self._shared = self._table(rank * rank, None) if has_marks else self.matrix

    def _table(self, entries: Value, lanes: int | None) -> Table:
        table, self._free = Table(self._free, self.rank, lanes), self._free + entries * (lanes or 1)
        return table

    def require_factors(self, *factors: Array) -> None:
        for factor in factors:
            require(factor.has_shape(*self.right.shape), "a factor has the wrong shape")

    def require_weights(self, *weights: Array) -> None:
        for each in weights:
            require(each.has_shape(self.count, self.rank), "the weights have the wrong shape")

    def each(self, model: Value, prepare: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Go through one model's blocks. `prepare` is run whenever `matrix` has changed."""
        self._model = model
        self._form_shared()
        if self._marks is None:
            prepare()
        for column, mask in columns_of(self.length, self.lanes):
            self._column, self._mask = column, mask
            if self._marks is not None:
                self._form_own()
                prepare()
            yield

    def load(self, factor: Array, component: Value) -> Value:
        return factor.at(self._model, component, self._column).load(self.lanes, self._mask)

    def store(self, factor: Array, component: Value, values: Operand) -> None:
        factor.at(self._model, component, self._column).store(values, self._mask)

    def prefetch(self, factor: Array, component: Value) -> None:
        """Ask for the next block's entries. A factor has more rows than the processor can follow by itself."""
        for lane in range(0, self.lanes, _CACHE_LINE // 8):
            factor.at(self._model, component, self._column + self.lanes + lane).prefetch()

    def _form_shared(self) -> None:
        for row in loop(self.rank):
            for column in loop(row + 1):
                product = Variable(1.0)
                for mode in loop(self.grams.shape[0]):
                    product *= select(mode == self.mode, 1.0, self.grams[mode, self._model, row, column])
                self._shared[row, column] = self._shared[column, row] = product

    def _form_own(self) -> None:
        sums, are_holes, seen = self._marks
        is_seen, pair = seen.at(self._column).load(self.lanes, self._mask) != 0, Variable(0)
        sign = select(are_holes, -1.0, 1.0)
        for row in loop(self.rank):
            for column in loop(row, self.rank):
                entry = fma(sign, self.load(sums, pair), select(are_holes, self._shared[row, column], 0.0))
                self.matrix[row, column] = self.matrix[column, row] = select(
                    is_seen, entry, (row == column).astype(float)
                )
                pair += 1


class ErrorTerms:
    """For one model's solution x of A x = b, the sums that give its error: x'Ax, x'b and the size of x'Ax's terms."""

    def __init__(self, block: Block) -> None:
        self._block, self._sums = block, [Variable(zeros(block.lanes)) for _ in range(3)]

    def add(self) -> None:
        """Add the columns that are in the block's `solution`."""
        block, (quadratic, linear, size) = self._block, self._sums
        for row in loop(block.rank):
            own = block.solution[row]
            half = 0.5 * block.matrix[row, row] * own
            signed, unsigned = Variable(half), Variable(abs(half))
            for column in loop(row):
                term = block.matrix[row, column] * block.solution[column]
                signed += term
                unsigned += abs(term)
            quadratic += 2 * own * signed
            linear += own * block.load(block.right, row)
            size += 2 * abs(own) * unsigned

    def store(self, terms: Array, model: Value) -> None:
        require(terms.has_shape(self._block.count, 3), "the error's terms have the wrong shape")
        for at, each in enumerate(self._sums):
            terms[model, at] = reduce_lanes(each.get())
