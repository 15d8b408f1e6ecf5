"""Finding what a condition implies for single dimensions and attributes, so that chunks can be skipped unread."""

from collections.abc import Container, Iterator, Sequence
from math import ceil, floor, inf, isfinite
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.cancel import check_cancelled
from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import NUMBERS
from arraydb_storage.schema.values import Values

from .logic import conjuncts, connect
from .nodes import Along, Constant, Expression, Strict

MAX_TESTED = 1 << 24
"""A dimension that is still longer once comparisons have narrowed it is not tested position by position."""
_BATCH, _FEW_POSITIONS = 1 << 16, 1 << 18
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
    parts = (positions[start : start + _BATCH + 1] for start in range(0, len(positions), _BATCH))
    even = all((np.diff(part) == step).all() for part in parts)
    return range(positions[0], positions[-1] + 1, step) if even else positions


def listed(positions: range | Values) -> Values:
    return np.arange(positions.start, positions.stop, positions.step) if isinstance(positions, range) else positions


def in_batches(span: range) -> Iterator[Values]:
    """The positions of a span, few enough at a time that formulas of them take little memory."""
    for start in range(0, len(span), _BATCH):
        check_cancelled()
        yield listed(span[start : start + _BATCH])


def _block_at(formula: Expression, positions: Values) -> Block:
    return Block(positions.shape, {}, None, (positions,) * (1 + (formula.only_mode or 0)))


def values_at(formula: Expression, positions: Values) -> Vector:
    """The values of a formula of one dimension at some of its positions."""
    return formula.evaluate(_block_at(formula, positions), None).pick(positions.shape, ...)


def positions_where(condition: Expression, span: range, most: float = inf) -> tuple[range | Values, bool]:
    """The positions in `span` at which a condition on one dimension holds, and true.

    If they have gaps and are more than `most`: a range around them, and false.
    """
    masks, count, first, last = [], 0, span.stop, span.start
    for positions in in_batches(span):
        mask = np.broadcast_to(condition.holds(_block_at(condition, positions), None), positions.shape)
        masks.append(np.packbits(mask))
        if len(found := positions[mask]):
            count, first, last = count + len(found), min(first, int(found[0])), int(found[-1])
        if most < count <= last - first:
            return range(first, span.stop), False
    if count > last - first:
        return range(first, first + count) if count else range(0), True
    kept, done = np.empty(count, np.int64), 0
    for positions, bits in zip(in_batches(span), masks, strict=True):
        found = positions[np.unpackbits(bits, count=len(positions)).view(bool)]
        kept[done : done + len(found)], done = found, done + len(found)
    return regular(kept), True


def split_condition(
    where: Expression, shape: Shape, exact: Container[int] = ()
) -> tuple[list[range | Values], Sequence[Expression]]:
    """The positions of each mode that conditions on that mode alone allow, and the conditions that remain to be tested.

    Many positions with gaps between them are listed only for the `exact` modes. Any other gets a range around them.
    """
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
            most = inf if mode in exact else _FEW_POSITIONS
            allowed[mode], settled = positions_where(connect(False, *own), span, most)
            rest += [] if settled else own
    return allowed, rest
