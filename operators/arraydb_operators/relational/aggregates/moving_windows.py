"""Aggregates over many overlapping ranges of the first axis, as moving windows need them.

Partial results are only ever merged in pairs, and never subtracted. So rounding errors stay as small as in one pairwise
sum, and an infinity affects only the ranges that contain it.
"""

from typing import Any

import numpy as np

from arraydb_storage import Block
from arraydb_storage.schema.values import Values

from ...runtime import scratch
from .folds import Fold, State
from .groups import AxisGroups


def singles(fold: Fold, block: Block, attribute: int) -> State:
    """The state of the fold for each cell alone."""
    return fold.start(AxisGroups(block.shape, []), [block.vectors[attribute]], block.present)


def part(state: State, index: Any) -> State:
    return [values[index] for values in state]


def _empty(like: State, length: int) -> State:
    """A line of another length, with its axes in the same order in memory, so that no step has to transpose it."""
    shape, strides = (length, *like[-1].shape[1:]), like[-1].strides
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    sides, back = tuple([shape[axis] for axis in order]), list(map(order.index, range(len(shape))))
    return [scratch.empty(sides, values.dtype).transpose(back) for values in like]


def _assign(state: State, index: Any, source: State) -> None:
    for values, new in zip(state, source, strict=True):
        values[index] = new


def _joined(fold: Fold, line: State, first: slice, second: slice) -> State:
    fold.join(left := part(line, first), part(line, second), out := _empty(line, len(left[0])))
    return out


def _pairs(fold: Fold, line: State) -> State:
    return _joined(fold, line, np.s_[:-1:2], np.s_[1::2])


def _prefixes(fold: Fold, line: State, out: State) -> None:
    _assign(out, 0, part(line, 0))
    if (length := len(line[0])) > 1:
        _prefixes(fold, _pairs(fold, line), pairs := part(out, np.s_[1::2]))
        fold.join(part(pairs, np.s_[: (length - 1) // 2]), part(line, np.s_[2::2]), part(out, np.s_[2::2]))


def _slide(fold: Fold, line: State, width: int, out: State) -> None:
    """All windows of one width, in linear time. An odd window is one cell plus a window over pairs of cells."""
    count = len(out[0])
    if width == 1:
        _assign(out, ..., line)
    elif width == 2:
        fold.join(part(line, np.s_[:-1]), part(line, np.s_[1:]), out)
    elif width == 3 or width % 2 == 0:
        _slide(fold, part(line, np.s_[:-1]), width - 1, out)
        fold.join(out, part(line, np.s_[width - 1 :]), out)
    else:
        _slide(fold, _pairs(fold, line), width // 2, pairs := _empty(line, count // 2 + 1))
        fold.join(part(pairs, np.s_[: (count + 1) // 2]), part(line, np.s_[width - 1 :: 2]), part(out, np.s_[::2]))
        fold.join(part(line, np.s_[1:count:2]), part(pairs, np.s_[1:]), part(out, np.s_[1::2]))


def _padded(fold: Fold, line: State, lead: int, length: int) -> State:
    """A line of `length` cells that has `lead` blank ones before `line`, and the rest after it."""
    if (stop := lead + len(line[0])) == length and not lead:
        return line
    out = _empty(line, length)
    _assign(out, np.s_[lead:stop], line)
    for margin in np.s_[:lead], np.s_[stop:]:
        _assign(out, margin, fold.blank(()))
    return out


def windows(fold: Fold, line: State, lead: int, width: int, count: int) -> State:
    """`count` windows, each one cell after the last. The first starts `lead` cells before the line does."""
    if not (length := len(line[0])):
        return fold.blank((count, *line[0].shape[1:]))
    if lead < count - 1:
        _slide(fold, _padded(fold, line, lead, count + width - 1), width, out := _empty(line, count))
        return out
    _assign(prefixes := _empty(line, length + 1), 0, fold.blank(()))
    _prefixes(fold, line, part(prefixes, np.s_[1:]))
    if 0 <= (first := width - lead) <= length + 1 - count:
        return part(prefixes, np.s_[first : first + count])
    return part(prefixes, np.clip(np.arange(count) + first, 0, length))


def ranges(fold: Fold, line: State, starts: Values, stops: Values) -> State:
    """The fold over any ranges. Each is made of one piece for each binary digit of its length."""
    out, starts, lengths, step = fold.blank(starts.shape), starts.copy(), stops - starts, 1
    while step <= lengths.max(initial=0):
        if step > 1:
            line = _joined(fold, line, np.s_[: -step // 2], np.s_[step // 2 :])
        rows = np.flatnonzero(lengths & step)
        fold.add(out, rows, part(line, starts[rows]))
        starts[rows] += step
        step *= 2
    return out
