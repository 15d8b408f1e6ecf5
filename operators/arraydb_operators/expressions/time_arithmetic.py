"""Arithmetic on times and durations. A result outside its type's range is an error."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from arraydb_storage import QueryError
from arraydb_storage.schema.types import (
    CALENDARS,
    DTYPES,
    DURATIONS,
    NUMBERS,
    TIMES,
    Type,
    has_nanoseconds,
    timestamp_type,
    zone_of,
)
from arraydb_storage.schema.values import Values

from . import durations
from .calendars import DAY, Fields, join, microseconds, month_length, month_number, split, year_and_month
from .casts import cast, exactly, strict, unified
from .nodes import Constant, Expression
from .numbers import Builder
from .times import MICROSECONDS, MONTHS, as_time, unit_of, with_clock
from .zones import from_local, to_local

OPERATORS = ("+", "-", "*", "/", "neg", "abs")


def arithmetic(name: str, *operands: Expression) -> Expression:
    """One of the `OPERATORS`, with a time or a duration among its operands."""
    if len(operands) == 1:
        if operands[0].type not in DURATIONS:
            raise QueryError(f"{name} takes numbers or durations, not {operands[0].type}")
        return strict(name, operands[0].type, np.negative if name == "neg" else np.abs, *operands)
    left, right = _resolved(name, *operands), _resolved(name, *operands[::-1])
    match _kind(left), name, _kind(right):
        case "time", "-", "time":
            return _time_between(left, right)
        case "time", "+" | "-", "duration":
            return _add_duration(name, left, right)
        case "duration", "+", "time":
            return _add_duration(name, right, left)
        case "time", "+" | "-", "number" if left.type == "date" and "int" in right.type:
            return _add_days(name, left, right)
        case "number", "+", "time" if right.type == "date" and "int" in left.type:
            return _add_days(name, right, left)
        case "duration", "+" | "-", "duration":
            left, right = unified(name, (left, right))
            return _add_counts(name, left.type, left, right)
        case "duration", "/", "duration":
            return strict(name, "float64", _ratio, *unified(name, (left, right)), undefined=lambda *_: None)
        case "duration", "*" | "/", "number":
            return _scaled(name, left, right)
        case "number", "*", "duration":
            return _scaled(name, right, left)
    raise QueryError(f"{left.type} {name} {right.type} is not supported; use an INTERVAL or date_diff")


def _kind(operand: Expression) -> str:
    kinds = {"time": TIMES, "duration": DURATIONS, "number": NUMBERS}
    return next((kind for kind, types in kinds.items() if operand.type in types), operand.type)


def _resolved(name: str, operand: Expression, other: Expression) -> Expression:
    """Give a bare NULL or a text constant the type that it stands for beside the other operand."""
    if operand.type == "null":
        return cast(operand, "interval" if name in "+-" else "float64")
    if isinstance(operand, Constant) and isinstance(operand.value, str):
        if other.type in TIMES and durations.parse(operand.value, "interval") is not None:
            return cast(operand, "interval")
        if other.type in DURATIONS or name == "-":
            return cast(operand, other.type)
    return operand


def _counts(values: Values) -> Values:
    return values.view(np.int64)


def _ratio(left: Values, right: Values) -> Any:
    return _counts(left) / _counts(right)


def _add_counts(name: str, type: Type, left: Expression, right: Expression) -> Expression:
    """Add or subtract operands that count in the same unit as `type`."""
    function = np.add if name == "+" else np.subtract

    def compute(first: Values, second: Values) -> Values:
        return np.asarray(function(_counts(first), _counts(second))).view(DTYPES[type])

    def overflows(result: Values, first: Values, second: Values) -> Any:
        roughly = function(_counts(first), _counts(second), dtype=float)
        return np.isnat(result) | (np.abs(_counts(result) - roughly) > 2.0**62)

    fault = f"{{}} {name} {{}} is outside the range of {type}"
    return strict(name, type, compute, left, right, undefined=overflows, fault=fault)


def _time_between(end: Expression, start: Expression) -> Expression:
    """Two dates are a whole number of days apart, and other times a duration."""
    end, start = unified("-", (end, start))
    if end.type == "date":
        return strict("-", "int64", lambda last, first: _counts(last) - _counts(first), end, start)
    return _add_counts("-", "interval_ns" if has_nanoseconds(end.type) else "interval", end, start)


def _add_duration(name: str, time: Expression, duration: Expression) -> Expression:
    """A duration is elapsed time, whatever the clocks of a zone do meanwhile."""
    time = with_clock(time)
    if time.type in CALENDARS:
        duration = exactly(duration, "interval", f", as a {time.type} needs")
    elif has_nanoseconds(time.type) or has_nanoseconds(duration.type):
        time, duration = cast(time, timestamp_type(zone_of(time.type), True)), cast(duration, "interval_ns")
    return _add_counts(name, time.type, time, duration)


def _scaled(name: str, duration: Expression, factor: Expression) -> Expression:
    """A duration times or over a number, rounded to the duration's unit."""
    function = np.multiply if name == "*" else np.divide

    def compute(lengths: Values, factors: Values) -> Values:
        counts = _counts(lengths)
        # A double rounds large counts, so whole factors work on the integers.
        whole = (factors == np.rint(factors)) & (factors != 0) & (np.abs(factors) < 2.0**62)
        integers = np.where(whole, factors, 1).astype(np.int64)
        if name == "*":
            exact = counts * integers
        else:
            quotient, remainder = np.divmod(counts, integers)
            exact = quotient + np.rint(quotient % 2 + remainder / integers).astype(np.int64) - quotient % 2
        return np.where(whole, exact, np.rint(function(counts, factors)).astype(np.int64)).view(lengths.dtype)

    def overflows(_: Values, lengths: Values, factors: Values) -> Any:
        return ~(np.abs(function(_counts(lengths), factors, dtype=float)) < 2.0**63)

    fault = f"{{}} {name} {{}} is outside the range of {duration.type}"
    return strict(name, duration.type, compute, duration, factor, undefined=overflows, fault=fault)


def _whole(amount: Expression) -> Expression:
    return exactly(cast(amount, "float64") if amount.type == "text" else amount, "int64", "; use a smaller unit")


def _interval(amount: Expression, given: Expression) -> Expression:
    """The duration that `INTERVAL amount unit` stands for."""
    unit = unit_of("INTERVAL", given)
    if unit in MONTHS:
        raise QueryError(f"a {unit} has no fixed length, so such an INTERVAL can only be added to or taken from a time")
    return _scaled("*", Constant("interval", np.timedelta64(MICROSECONDS[unit], "us")), _whole(amount))


def _add_interval(name: str, operand: Expression, amount: Expression, given: Expression) -> Expression:
    """Add or subtract `INTERVAL amount unit`.

    Months keep the day, or end at the last that the month has. Days and longer units keep the time on a zone's clocks.
    """
    if operand.type in DURATIONS:
        return arithmetic(name, operand, _interval(amount, given))
    time, unit = with_clock(as_time("INTERVAL", operand)), unit_of("INTERVAL", given)
    type, sign = time.type, 1 if name == "+" else -1
    step = MICROSECONDS.get(unit) or MONTHS[unit] * 30.437 * DAY

    def add(times: Values, count: Values) -> Any:
        if unit in MICROSECONDS:
            return times + np.asarray(sign * count * MICROSECONDS[unit]).view("m8[us]")
        year, month, day, microsecond = split(times, type)
        year, month = year_and_month(month_number(year, month, type) + sign * count * MONTHS[unit], type)
        moved = join(Fields(year, month, np.minimum(day, month_length(year, month, type)), microsecond), type)
        return moved + (times - times.astype("M8[us]")) if has_nanoseconds(type) else moved

    def add_on_clocks(times: Values, count: Values) -> Any:
        return np.where(count == 0, times, from_local(np.asarray(add(to_local(times, type), count)), type))

    function = add_on_clocks if zone_of(type) and step >= DAY else add
    return _shifted(f"add {sign} {unit}", function, time, amount, sign * step)


def _add_days(name: str, date: Expression, days: Expression) -> Expression:
    function = np.add if name == "+" else np.subtract
    return _shifted(name, lambda dates, count: function(dates, count.astype("m8[D]")), date, days, function(0, DAY))


def _shifted(
    name: str, function: Callable[[Values, Values], Any], time: Expression, amount: Expression, step: float
) -> Expression:
    """`step` is roughly the microseconds that an amount of 1 adds."""
    limit = 9.2e15 if has_nanoseconds(time.type) else 9e18

    def outside(_: Values, times: Values, count: Values) -> Any:
        return np.abs(microseconds(times) + count * float(step)) > limit

    def moved(times: Values, count: Values) -> Any:
        """NumPy may raise on an overflow, also in a cell that is NULL or filtered out."""
        wrong = outside(times, times, count)
        return (
            function(np.where(wrong, np.zeros((), times.dtype), times), np.where(wrong, 0, count))
            if wrong.any()
            else function(times, count)
        )

    fault = f"{{}} moved by {{}} is outside the range of {time.type}"
    return strict(name, time.type, moved, time, _whole(amount), undefined=outside, fault=fault)


FUNCTIONS: dict[str, tuple[int, int, Builder]] = {
    "an interval": (2, 2, _interval),
    "+ interval": (3, 3, partial(_add_interval, "+")),
    "- interval": (3, 3, partial(_add_interval, "-")),
}
