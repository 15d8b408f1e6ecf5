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
    return fold.start(AxisGroups(block.shape, []), block.vectors[attribute], block.present)


def part(state: State, index: Any) -> State:
    return [values[index] for values in state]


def _copy(state: State, index: Any = ...) -> State:
    return [scratch.copy(values[index]) for values in state]


def _assign(state: State, index: Any, source: State) -> None:
    for values, new in zip(state, source, strict=True):
        values[index] = new


def _joined(fold: Fold, line: State, first: slice, second: slice) -> State:
    fold.add(out := _copy(line, first), ..., part(line, second))
    return out


def _pairs(fold: Fold, line: State) -> State:
    return _joined(fold, line, np.s_[:-1:2], np.s_[1::2])


def _prefixes(fold: Fold, line: State) -> State:
    out, length = _copy(line), len(line[0])
    if length > 1:
        pairs = _prefixes(fold, _pairs(fold, line))
        _assign(out, np.s_[1::2], pairs)
        fold.add(out, np.s_[2::2], part(pairs, np.s_[: (length - 1) // 2]))
    return out


def _slide(fold: Fold, line: State, width: int) -> State:
    """All windows of one width, in linear time. An odd window is one cell plus a window over pairs of cells."""
    count = len(line[0]) - width + 1
    if width == 1:
        return _copy(line)
    if width <= 3 or width % 2 == 0:
        out = _slide(fold, part(line, np.s_[:-1]), width - 1)
        fold.add(out, ..., part(line, np.s_[width - 1 :]))
        return out
    out, pairs = _copy(line, np.s_[:count]), _slide(fold, _pairs(fold, line), width // 2)
    _assign(out, np.s_[::2], part(line, np.s_[width - 1 :: 2]))
    fold.add(out, np.s_[::2], part(pairs, np.s_[: (count + 1) // 2]))
    fold.add(out, np.s_[1::2], part(pairs, np.s_[1:]))
    return out


def windows(fold: Fold, line: State, lead: int, width: int, count: int) -> State:
    """`count` windows, each one cell after the last. The first starts `lead` cells before the line does."""
    length, across = len(line[0]), line[0].shape[1:]
    if lead >= count - 1:
        _assign(prefixes := fold.blank((length + 1, *across)), np.s_[1:], _prefixes(fold, line))
        ends = np.clip(np.arange(count) + width - lead, 0, length)
        return [scratch.take(values, ends) for values in prefixes]
    _assign(padded := fold.blank((count + width - 1, *across)), np.s_[lead : lead + length], line)
    return _slide(fold, padded, width)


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
