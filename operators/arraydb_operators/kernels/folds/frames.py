"""The kernel that computes an aggregate over running or moving frames, for many lines side by side.

As in the method of van Herk, Gil and Werman, frames that share a cell are split there. Each is then a suffix of the
cells before that one, joined with a prefix of the others, so the cost of a cell does not depend on the frames' width.
Totals are only ever joined in pairs, and never subtracted.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...compiler import (
    Array,
    Value,
    Variable,
    constant,
    kernel,
    loop,
    maximum,
    minimum,
    repeat_while,
    require,
    stack_array,
    when,
)
from .reduction import CACHE_LINE, LANES, evaluate, vectors
from .tracing import Formula

State = Sequence[Value]
_MOST_RUNS = 64
_MISMATCH = "the arrays of a window do not agree in shape"


class FrameProgram(NamedTuple):
    """An aggregate, as formulas."""

    blank: Formula
    """The state of no cells."""
    start: Formula
    """The state of one cell, from the inputs there."""
    join: Formula
    """One state from two."""
    finish: Formula
    """The results, from a state."""


@kernel
def fold_frames(
    inputs: tuple[Array, ...],
    common: tuple[Array, ...],
    suffixes: tuple[Array, ...],
    results: tuple[Array, ...],
    lead: Value,
    width: Value,
    *,
    program: FrameProgram,
) -> None:
    """Row i of each plane of the results takes in `width` rows of the inputs from row i - `lead`, where those exist.

    `common` is empty, or a state with one row in each plane, which every frame takes in too. `suffixes` is scratch.
    """
    (planes, length, columns), count = inputs[0].shape, results[0].shape[1]
    require(width > 0, _MISMATCH)
    for arrays, rows in (inputs, length), (common, 1), (results, count):
        for array in arrays:
            require(array.has_shape(planes, rows, columns), _MISMATCH)
    for array in suffixes:
        require(array.has_shape(minimum(width, length + 1), LANES), _MISMATCH)
    blank, join = _computed(program.blank, []), partial(_joined, program.join)
    total = _PairwiseTotal(blank, join)

    def clipped(row: Value) -> Value:
        return minimum(maximum(row, 0), length)

    def cell(plane: Value, row: Value, column: Value, mask: Value | None) -> State:
        _prefetch(inputs, plane, row, column)
        return _computed(program.start, [each.at(plane, row, column).load(LANES, mask) for each in inputs])

    for plane in loop(planes):
        for column, mask in vectors(columns):
            for first in loop(0, count, width):
                split = clipped(first - lead + width - 1)
                total.restart([each.at(plane, 0, column).load(LANES, mask) for each in common] or blank)
                _store(suffixes, 0, total.state)
                for taken in loop(1, split - clipped(first - lead) + 1):
                    total.add(cell(plane, split - taken, column, mask))
                    _store(suffixes, taken, total.state)
                total.restart(blank)
                for row in loop(first, minimum(first + width, count)):
                    last = row - lead + width - 1
                    with when((last >= 0) & (last < length)):
                        total.add(cell(plane, last, column, mask))
                    state = join(_load(suffixes, split - clipped(row - lead)), total.state)
                    _prefetch(results, plane, row, column)
                    for out, value in zip(results, _computed(program.finish, state), strict=True):
                        out.at(plane, row, column).store(value, mask)


class _PairwiseTotal:
    """A running total that rounds as little as a pairwise sum. It has a run of cells for each 1 in its binary count."""

    def __init__(self, like: State, join: Callable[[State, State], State]) -> None:
        self._join, self._count, self._depth = join, Variable(0), Variable(0)
        self._runs, self._before = ([stack_array([_MOST_RUNS, LANES], each.dtype) for each in like] for _ in range(2))
        self._total = list(map(Variable, like))

    @property
    def state(self) -> State:
        return [each.get() for each in self._total]

    def restart(self, state: State) -> None:
        self._count.set(0)
        self._depth.set(0)
        _store(self._before, 0, state)
        _set(self._total, state)

    def add(self, state: State) -> None:
        run, digits = list(map(Variable, state)), Variable(self._count.get())
        for _ in repeat_while(lambda: (digits & 1) == 1):
            self._depth -= 1
            _set(run, self._join(_load(self._runs, self._depth), [each.get() for each in run]))
            digits.set(digits >> 1)
        _store(self._runs, self._depth, run)
        _set(self._total, self._join(_load(self._before, self._depth), run))
        self._count += 1
        self._depth += 1
        _store(self._before, self._depth, self._total)


def _computed(formula: Formula, inputs: State) -> State:
    values = dict(zip(formula.inputs, inputs, strict=True))
    for number, data in formula.literals:
        dtype = formula.steps[number].dtype
        values[number] = constant(np.frombuffer(data, dtype).item(), dtype).broadcast(LANES)
    evaluate(formula.steps, values)
    return [values[number] for number in formula.results]


def _joined(formula: Formula, first: State, second: State) -> State:
    return _computed(formula, [*first, *second])


def _set(variables: Sequence[Variable], state: State) -> None:
    for variable, value in zip(variables, state, strict=True):
        variable.set(value)


def _load(arrays: Sequence[Array], row: Value) -> State:
    return [each.at(row).load(LANES) for each in arrays]


def _store(arrays: Sequence[Array], row: Value | int, state: State) -> None:
    for array, value in zip(arrays, state, strict=True):
        array.at(row).store(value)


def _prefetch(arrays: Sequence[Array], plane: Value, row: Value, column: Value) -> None:
    """Fetch the next columns of a row. There are too many rows for the processor to follow by itself."""
    for array in arrays:
        for offset in range(0, LANES * array.dtype.itemsize, CACHE_LINE):
            array.at(plane, row, column + LANES).moved(offset).prefetch(2)
