"""The kernel that evaluates a list of steps on the cells of a block, and folds the results into their groups.

It takes a few rows of one group at a time, and keeps their totals in registers. The order of the additions depends
only on the layout of the block.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from ...compiler import Array, Value, Variable, lane_numbers, loop, minimum, require, select, shuffle, stack_array, when
from .layout import RowGrouping
from .operations import OPERATIONS
from .tracing import Step

Item = TypeVar("Item")
LANES = 16
"""It is the same on every processor, and so are the sums."""
CACHE_LINE, _PREFETCH_BYTES = 64, 4096
_MISMATCH = "the arrays of an aggregate do not agree in shape"


class Program(NamedTuple):
    steps: tuple[Step, ...]
    """The kernel's arguments stand for the literal, input and spread steps, and it has a total for each fold step."""
    row_grouping: RowGrouping
    varies: tuple[bool, ...]
    """For each input and then each spread, whether it has more than one value in a row."""


class _Run(NamedTuple):
    start: Value
    stop: Value
    group: Value


def reduce_block(
    sides: tuple[Value, ...],
    runs: tuple[Array, ...],
    columns: Array | None,
    literals: tuple[Array, ...],
    inputs: tuple[Array, ...],
    spreads: tuple[Array, ...],
    totals: tuple[Array, ...],
    *,
    program: Program,
) -> None:
    """Fold a block into `totals`. Inputs have a row for each row of the block, and spreads one for each of `totals`."""
    length, group_sides = sides[-1], totals[0].shape
    _check_groups(sides, runs, columns, totals, program.row_grouping)
    shapes = [sides] * len(inputs) + [(*group_sides[:-1], length)] * len(spreads)
    arrays = list(map(_broadcast, inputs + spreads, shapes, program.varies))
    constants = dict(
        zip(_numbers_of("literal", program), (each[()].broadcast(LANES) for each in literals), strict=True)
    )
    loaded = _numbers_of("input", program) + _numbers_of("spread", program)
    folds = [program.steps[number] for number in _numbers_of("fold", program)]
    combines = [OPERATIONS[fold.operation.removeprefix("fold ")].compute for fold in folds]

    for patch in _nested([partial(_each_run, each) for each in runs]):
        group, rows = [run.group for run in patch], [partial(loop, run.start, run.stop) for run in patch]

        def accumulate(partials: Sequence[Variable], row: Sequence[Value], column: Value, mask: Value | None) -> None:
            values = dict(constants)
            for at, (number, array, varies) in enumerate(zip(loaded, arrays, program.varies, strict=True)):
                index = row if at < len(inputs) else group  # noqa: B023 (it is called in this iteration)
                start = array.at(*index, column if varies else 0)
                values[number] = start.load(LANES, mask) if varies else start.load().broadcast(LANES)
                if varies and at < len(inputs):
                    ahead = _prefetch_distance(array, patch[-1], program.row_grouping)  # noqa: B023
                    for offset in range(0, LANES * array.dtype.itemsize, CACHE_LINE):
                        start.moved(ahead + offset).prefetch()
            evaluate(program.steps, values)
            for total, fold, combine in zip(partials, folds, combines, strict=True):
                combined = combine(total.get(), values[fold.operands[0]])
                total.set(combined if mask is None else select(mask, combined, total))

        if program.row_grouping == "folded":
            partials = [Variable(constants[fold.operands[1]]) for fold in folds]
            for row in _nested(rows):
                for column, mask in vectors(length):
                    accumulate(partials, row, column, mask)
            for out, total, combine in zip(totals, partials, combines, strict=True):
                out.at(*group).store(combine(out.at(*group).load(), _across_lanes(total.get(), combine)))
        else:
            for column, mask in vectors(length):
                partials = [Variable(constants[fold.operands[1]]) for fold in folds]
                for row in _nested(rows):
                    accumulate(partials, row, column, mask)
                if columns is None:
                    for out, total, combine in zip(totals, partials, combines, strict=True):
                        target = out.at(*group, column)
                        target.store(combine(target.load(LANES, mask), total.get()), mask)
                else:
                    _scatter([out.part(*group) for out in totals], partials, combines, columns, column)


def _numbers_of(operation: str, program: Program) -> list[int]:
    return [number for number, step in enumerate(program.steps) if step.operation.split()[0] == operation]


def evaluate(steps: Sequence[Step], values: dict[int, Value]) -> None:
    for number, (operation, operands, dtype) in enumerate(steps):
        if operation == "astype":
            values[number] = values[operands[0]].astype(dtype)
        elif operation in OPERATIONS:
            values[number] = OPERATIONS[operation].compute(*(values[each] for each in operands))


def _check_groups(
    sides: Sequence[Value], runs: Sequence[Array], columns: Array | None, totals: Sequence[Array], rows: RowGrouping
) -> None:
    *counts, width = totals[0].shape
    widths: dict[str, Value | int] = {"folded": 1, "kept": sides[-1], "numbered": width}
    for out in totals:
        require(out.has_shape(*counts, widths[rows]), _MISMATCH)
    for table, side, count in zip(runs, sides[:-1], counts, strict=True):
        require(table.shape[1] == len(_Run._fields), _MISMATCH)
        for run in _each_run(table):
            require((run.start >= 0) & (run.stop <= side) & (run.group >= 0) & (run.group < count), _MISMATCH)
    if columns is not None:
        require(columns.has_shape(sides[-1]), _MISMATCH)
        for at in loop(sides[-1]):
            require((columns[at] >= 0) & (columns[at] < width), _MISMATCH)


def _broadcast(array: Array, sides: Sequence[Value], varies: bool) -> Array:
    require(array.shape[-1] == (sides[-1] if varies else 1), _MISMATCH)
    strides = []
    for own, stride, side in zip(array.shape[:-1], array.strides[:-1], sides[:-1], strict=True):
        require((own == side) | (own == 1), _MISMATCH)
        strides.append(select(own == 1, 0, stride))
    return replace(array, strides=(*strides, array.strides[-1]))


def _each_run(table: Array) -> Iterator[_Run]:
    for at in loop(table.shape[0]):
        yield _Run(table[at, 0], table[at, 1], table[at, 2])


def _nested(loops: Sequence[Callable[[], Iterator[Item]]]) -> Iterator[tuple[Item, ...]]:
    """Loops inside one another, the first outermost."""
    if not loops:
        yield ()
        return
    for first in loops[0]():
        for rest in _nested(loops[1:]):
            yield (first, *rest)


def vectors(length: Value) -> Iterator[tuple[Value, Value | None]]:
    """Where each vector of a row starts, and the mask of a last, partial one."""
    whole = length - length % LANES
    for column in loop(0, whole, LANES):
        yield column, None
    with when(whole < length):
        yield whole, lane_numbers(LANES, "int32") < (length - whole).astype("int32")


def _prefetch_distance(array: Array, rows: _Run, row_grouping: RowGrouping) -> Value | int:
    """Short rows that are read side by side prefetch the next run of rows. Others prefetch along their length."""
    if row_grouping == "folded":
        return _PREFETCH_BYTES
    is_short = array.shape[-1] * array.dtype.itemsize <= _PREFETCH_BYTES
    return select(is_short, (rows.stop - rows.start) * array.strides[-2], _PREFETCH_BYTES // 4)


def _across_lanes(vector: Value, combine: Callable[..., Value]) -> Value:
    while half := (vector.lanes or 1) // 2:
        vector = combine(*(shuffle(vector, vector, range(start, start + half)) for start in (0, half)))
    return vector[0]


def _scatter(
    rows: Sequence[Array],
    partials: Sequence[Value],
    combines: Sequence[Callable[..., Value]],
    columns: Array,
    first: Value,
) -> None:
    """Fold each lane of the partial totals into the group of its column."""
    lanes = [stack_array([LANES], each.dtype) for each in partials]
    for own, total in zip(lanes, partials, strict=True):
        own.at().store(total)
    for lane in loop(minimum(columns.shape[0] - first, LANES)):
        group = columns[first + lane]
        for row, own, combine in zip(rows, lanes, combines, strict=True):
            row[group] = combine(row[group], own[lane])
