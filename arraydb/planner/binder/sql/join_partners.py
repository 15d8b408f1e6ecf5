"""Pairing the positions of two dimensions that a join equates.

A short dimension gets a list of its partners. A long one gets a formula, which is evaluated a block at a time.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np

from arraydb_operators.expressions.casts import cast, common_type
from arraydb_operators.expressions.chunk_skipping import in_batches, positions_where, regular, values_at
from arraydb_operators.expressions.logic import compare
from arraydb_operators.expressions.nodes import Along, Constant, Expression, Strict
from arraydb_operators.relational.joins.lookup import Link, Mapped
from arraydb_storage import DataError, Dimension, Labels, LimitError, Vector
from arraydb_storage.schema.values import Values

from ....labels.matching import distinct, finder, has_repeats, matched, report_near_misses, searched
from ....runtime.settings import Settings
from ...logical.plans import Plan

Pair = tuple[Expression, Expression]
"""Formulas of the left side and of the right, which are to be equal."""
_Find = Callable[[Values], Values]
"""Gives the position at which a key has each value, or -1."""
_FITTING_INT64 = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32")
MAX_SCANNED = 1 << 26
"""The planner does not evaluate a key at each position of a dimension that is longer than this."""


def can_look_up(left: Plan, right: Plan, pair: Pair, settings: Settings) -> bool:
    """Whether `link` can find the partners: the right key must not repeat, and a long one must be in order."""
    (ours, theirs), own, other = pair, _dimension(left, pair[0]), _dimension(right, pair[1])
    if (line := _linear(theirs)) and ours.type in _FITTING_INT64:
        return _bounds(*line, other.length) is not None
    type = common_type(f"matching '{other.name}'", pair)
    if not _can_list(other, settings):
        return _direction(cast(theirs, type), other) in ("rises", "falls")
    offered = Labels("", type, _known_values(cast(theirs, type), other)[1])
    if not has_repeats(offered.values):
        return True
    return _can_list(own, settings) and not has_repeats(searched(offered, cast(ours, type).along(own.length).values))


def link(left: Plan, right: Plan, pair: Pair, settings: Settings) -> Link:
    """Find the partner on the right for each position on the left."""
    (ours, theirs), own, other = pair, _dimension(left, pair[0]), _dimension(right, pair[1])
    assert ours.only_mode is not None
    match _linear(ours), _linear(theirs):
        case (start, 1), (first, 1):
            return Link(ours.only_mode, start - first)
    if (line := _linear(theirs)) and ours.type in _FITTING_INT64:
        key, find = cast(ours, "int64"), _solver(*line, other.length)
    elif _can_list(own, settings) and _can_list(other, settings):
        return Link(ours.only_mode, _listed_partners(pair, own, other))
    else:
        type = common_type(f"matching '{other.name}'", pair)
        key, find = cast(ours, type), _finder(cast(theirs, type), other, settings)
    partner = Mapped("int64", partial(_partners, find), operands=(key,))
    return Link(ours.only_mode, partner.along(own.length).values if _can_list(own, settings) else partner)


def partnered(left: Plan, right: Plan, pair: Pair, settings: Settings) -> tuple[range | Values, bool]:
    """Return the left positions that have a partner, and True.

    If they are too many to list, return a range around them, and False.
    """
    (ours, theirs), own, other = pair, _dimension(left, pair[0]), _dimension(right, pair[1])
    if own.length > other.length and _linear(ours) and _can_list(other, settings):
        places = link(right, left, (theirs, ours), settings).places
        if isinstance(places, np.ndarray):
            return regular(distinct(places[places >= 0])), True
    places = link(left, right, pair, settings).places
    if isinstance(places, int):
        return range(own.length)[max(0, -places) : max(0, other.length - places)], True
    if isinstance(places, np.ndarray):
        return regular(np.flatnonzero(places >= 0)), True
    if own.length > MAX_SCANNED:
        return range(own.length), False
    return positions_where(has_partner(places), range(own.length), settings.listed_positions)


def has_partner(partner: Expression) -> Expression:
    return compare(">=", partner, Constant("int64", 0))


def _dimension(side: Plan, key: Expression) -> Dimension:
    assert key.only_mode is not None
    return side.schema.dimensions[key.only_mode]


def _can_list(dimension: Dimension, settings: Settings) -> bool:
    """Whether a value for each position fits in memory. A dimension with labels has one already."""
    return bool(dimension.labels) or dimension.length <= settings.listed_positions


def _linear(key: Expression) -> tuple[int, int] | None:
    """The first value and the step of a key that is evenly spaced, such as `i`, `i + 1` or `9 - 2 * i`."""
    line = _line(key)
    return line if line and line[1] else None


def _line(key: Expression) -> tuple[int, int] | None:
    match key:
        case Along(labels=None):
            return key.start, 1
        case Constant("int64", value) if value is not None:
            return int(value), 0
        case Strict("int64", "+" | "-" | "*", operands=(left, right)) if (a := _line(left)) and (b := _line(right)):
            if key.name == "*":
                return None if a[1] and b[1] else (a[0] * b[0], a[0] * b[1] + a[1] * b[0])
            sign = 1 if key.name == "+" else -1
            return a[0] + sign * b[0], a[1] + sign * b[1]
    return None


def _partners(find: _Find, key: Vector) -> Values:
    places, null = find(key.values), key.nulls()
    return places if null is None else np.where(null, -1, places)


def _listed_partners(pair: Pair, own: Dimension, other: Dimension) -> Values:
    """List each position's partner.

    Labels match if they mean the same, but the values of formulas must be equal, as in SQL.
    """
    ours, theirs = pair
    usable, offered = _known_values(theirs, other)
    asked = Labels.of("", ours.type, ours.along(own.length), _metadata(ours))
    known = Labels("", theirs.type, offered, metadata=_metadata(theirs))
    exactly = not (isinstance(ours, Along) and isinstance(theirs, Along))
    return np.asarray(np.append(usable, -1)[matched(asked, known, other.name, exactly=exactly)])


def _metadata(key: Expression) -> Mapping[str, Any]:
    return key.labels.metadata if isinstance(key, Along) and key.labels else {}


def report_unmatched(left: Plan, pair: Pair) -> None:
    """Give a notice if the join leaves out labels that nearly match."""
    ours, theirs = (each.labels if isinstance(each, Along) else None for each in pair)
    if ours and theirs and ours != theirs:
        report_near_misses(ours, theirs, _dimension(left, pair[0]).name)


def _known_values(key: Expression, dimension: Dimension) -> tuple[Values, Values]:
    """The positions at which a key is not NULL, and its values there."""
    offered = key.along(dimension.length)
    usable = np.arange(dimension.length) if (null := offered.nulls()) is None else np.flatnonzero(~null)
    return usable, offered.values[usable]


def _bounds(first: int, step: int, length: int) -> tuple[int, int] | None:
    """The least and the greatest value of an evenly spaced key, or `None` if they do not fit int64."""
    low, high = sorted((first, first + step * max(0, length - 1)))
    return (low, high) if low >= -(1 << 63) and high < 1 << 63 else None


def _solver(first: int, step: int, length: int) -> _Find:
    if (bounds := _bounds(first, step, length)) is None:
        raise DataError("a key of this join overflows int64; cast an operand to double")
    low, high = bounds

    def solve(values: Values) -> Values:
        # The distance from the first value may pass int64, but fits uint64.
        distance = (values - first if step > 0 else first - values).astype(np.uint64)
        places = distance // np.uint64(abs(step))
        exists = (values >= low) & (values <= high) & (places * np.uint64(abs(step)) == distance) & (length > 0)
        return np.where(exists, places.astype(np.int64), -1)

    return solve


def _finder(key: Expression, dimension: Dimension, settings: Settings) -> _Find:
    if _can_list(dimension, settings):
        usable, offered = _known_values(key, dimension)
        places, find = np.append(usable, -1), finder(offered, dimension.name)
        return lambda values: places[find(values)]
    if (direction := _direction(key, dimension)) == "repeats":
        raise DataError(f"the labels of '{dimension.name}' repeat, so that they cannot be matched")
    if direction is None:
        raise LimitError(
            f"this join would list the {dimension.length:,} positions of '{dimension.name}', and memory_limit has room "
            f"for {settings.listed_positions:,}; raise it, or join on a formula that always rises or always falls"
        )
    return partial(_bisect, key, dimension.length, direction == "rises")


def _direction(key: Expression, dimension: Dimension) -> Literal["rises", "falls", "repeats"] | None:
    """How the key of a long dimension runs. Only one that always rises or always falls can be searched."""
    if dimension.length > MAX_SCANNED:
        return None
    directions = set()
    for positions in in_batches(range(dimension.length - 1)):
        vector = values_at(key, np.append(positions, positions[-1] + 1))
        before, after = vector.values[:-1], vector.values[1:]
        if (null := vector.nulls()) is not None and null.any():
            return None
        if (before == after).any():
            return "repeats"
        directions |= {bool((rises := before < after).any()), bool(rises.all())}
        if len(directions) > 1:
            return None
    return "rises" if directions.pop() else "falls"


def _bisect(key: Expression, length: int, ascends: bool, values: Values) -> Values:
    wanted = values.ravel()
    places = np.zeros(wanted.shape, np.int64)
    for bit in reversed(range(length.bit_length())):
        further = np.minimum(places + (1 << bit), length - 1)
        found = values_at(key, further).values
        places = np.where(found <= wanted if ascends else found >= wanted, further, places)
    return np.where(values_at(key, places).values == wanted, places, -1).reshape(values.shape)
