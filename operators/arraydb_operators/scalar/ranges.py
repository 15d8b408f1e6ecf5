"""What a condition says of single dimensions and attributes, so that chunks can be ruled out unread."""

from collections.abc import Sequence
from math import ceil, floor, inf, isfinite
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import Block
from arraydb_storage.grid import Shape
from arraydb_storage.types import NUMBERS
from arraydb_storage.values import Values

from .expressions import Along, Constant, Expression, Strict
from .logic import conjuncts, connect

MAX_TESTED = 1 << 24
"""A dimension that is still longer once comparisons have narrowed it is not tested position by position."""
_MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Comparison(NamedTuple):
    """`subject symbol value`, of numbers."""

    subject: Expression
    symbol: str
    value: Any

    def admits(self, low: Any, high: Any) -> bool:
        """Whether any value between two bounds could satisfy it. Rounding errs towards yes."""
        value = float(self.value)
        return not (("<" not in self.symbol and float(high) < value) or (">" not in self.symbol and float(low) > value))


def as_comparison(condition: Expression) -> Comparison | None:
    if isinstance(condition, Strict) and condition.name in _MIRRORED:
        left, right = condition.operands
        for subject, symbol, other in ((left, condition.name, right), (right, _MIRRORED[condition.name], left)):
            if isinstance(other, Constant) and other.type in NUMBERS and other.value is not None:
                return Comparison(subject, symbol, np.asarray(other.value).item())
    return None


def _narrowed(span: range, comparison: Comparison, start: int) -> range:
    symbol, value = comparison.symbol, comparison.value
    low = -inf if "<" in symbol else floor(value) + 1 if symbol == ">" else ceil(value)
    high = inf if ">" in symbol else ceil(value) if symbol == "<" else floor(value) + 1
    first = int(min(span.stop, max(span.start, low - start)))
    return range(first, int(max(first, min(span.stop, high - start))))


def regular(positions: Values) -> range | Values:
    """Ascending positions as a range, if they are evenly spaced."""
    if not len(positions):
        return range(0)
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    return range(positions[0], positions[-1] + 1, step) if (np.diff(positions) == step).all() else positions


def split_condition(where: Expression, shape: Shape) -> tuple[list[range | Values], Sequence[Expression]]:
    """The positions of each mode that conditions on that mode alone allow, and the other conditions."""
    spans, tests, rest = list(map(range, shape)), [list[Expression]() for _ in shape], []
    for each in conjuncts(where):
        found = as_comparison(each)
        if found and isinstance(along := found.subject, Along) and along.labels is None and isfinite(found.value):
            spans[along.mode] = _narrowed(spans[along.mode], found, along.start)
        elif each.only_mode is not None:
            tests[each.only_mode].append(each)
        elif not (isinstance(each, Constant) and each.value):
            rest.append(each)
    allowed: list[range | Values] = list(spans)
    for mode, (span, own) in enumerate(zip(spans, tests, strict=True)):
        if len(span) > MAX_TESTED:
            rest += own
        elif own and span:
            positions = np.arange(span.start, span.stop)
            block = Block(positions.shape, {}, None, (positions,) * len(shape))
            allowed[mode] = regular(positions[np.broadcast_to(connect(False, *own).holds(block, None), block.shape)])
    return allowed, rest
