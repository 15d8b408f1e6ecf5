"""Functions of dates and times, in any calendar."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from arraydb_storage import QueryError
from arraydb_storage.errors import suggest
from arraydb_storage.types import CALENDARS, DTYPES, TIMES, Type
from arraydb_storage.values import Values

from .calendars import DAY, MAX_YEAR, Fields, join, microseconds, month_length, split
from .casts import cast, exactly, strict, unified
from .expressions import Constant, Expression
from .numbers import Builder
from .texts import constant_text

_MONTHS = {"decade": 120, "year": 12, "quarter": 3, "month": 1}
_MICROSECONDS = {
    "week": 7 * DAY, "day": DAY, "hour": DAY // 24, "minute": 60 * 10**6, "second": 10**6, "millisecond": 1000,
    "microsecond": 1,
}  # fmt: skip
UNITS = (*_MONTHS, *_MICROSECONDS)
_MONDAY = 4 * DAY


def _day_of_year(times: Values, type: Type) -> Any:
    return (microseconds(times) - microseconds(_truncate(times, type, "year"))) // DAY + 1


def _iso_week(times: Values, type: Type) -> Any:
    """A week belongs to the year of its Thursday."""
    return (_day_of_year(_truncate(times, type, "week") + np.timedelta64(3, "D"), type) - 1) // 7 + 1


_WEEKLY: dict[str, Callable[[Values, Type], Any]] = {
    "week": _iso_week,
    "dayofweek": lambda times, _: (microseconds(times) // DAY + 4) % 7,
    "isodow": lambda times, _: (microseconds(times) // DAY + 3) % 7 + 1,
}
_PARTS: dict[str, Callable[[Values, Type], Any]] = {
    "decade": lambda times, type: split(times, type).year // 10,
    "year": lambda times, type: split(times, type).year,
    "quarter": lambda times, type: (split(times, type).month + 2) // 3,
    "month": lambda times, type: split(times, type).month,
    "day": lambda times, type: split(times, type).day,
    "hour": lambda times, _: microseconds(times) // _MICROSECONDS["hour"] % 24,
    "minute": lambda times, _: microseconds(times) // _MICROSECONDS["minute"] % 60,
    "second": lambda times, _: microseconds(times) // 10**6 % 60,
    "epoch": lambda times, _: microseconds(times) / 1e6,
    "dayofyear": _day_of_year,
    **_WEEKLY,
}


def _time(name: str, operand: Expression, part: str = "") -> Expression:
    if operand.type == "null" or (operand.type == "text" and isinstance(operand, Constant)):
        return cast(operand, "timestamp")
    if operand.type not in TIMES:
        raise QueryError(f"{name} takes a date or a timestamp, not {operand.type}")
    if part in _WEEKLY and operand.type in CALENDARS:
        raise QueryError(f"a {operand.type} has no weeks")
    return operand


def _unit(name: str, operand: Expression, choices: Any = UNITS) -> str:
    text = constant_text(name, operand).lower()
    text = {"dow": "dayofweek", "doy": "dayofyear"}.get(text, text.removesuffix("s"))
    if text not in choices:
        raise QueryError(f"{name} knows no '{text}'{suggest(text, choices)}")
    return text


def _part(name: str, operand: Expression) -> Expression:
    time = _time(name, operand, name)
    return strict(name, "float64" if name == "epoch" else "int64", lambda times: _PARTS[name](times, time.type), time)


def _count(times: Values, type: Type, unit: str) -> Any:
    """How many whole units lie between a fixed origin and each time."""
    if unit in _MONTHS:
        fields = split(times, type)
        return (fields.year * 12 + fields.month - 1) // _MONTHS[unit]
    return (microseconds(times) - (_MONDAY if unit == "week" else 0)) // _MICROSECONDS[unit]


def _truncate(times: Values, type: Type, unit: str) -> Values:
    count, zero = np.asarray(_count(times, type, unit)), np.asarray(0)
    if unit in _MONTHS:
        return join(Fields(zero, count * _MONTHS[unit] + 1, zero + 1, zero), type)
    start = np.asarray(count * _MICROSECONDS[unit] + (_MONDAY if unit == "week" else 0))
    return start.view("M8[us]").astype(DTYPES[type])


def _with_clock(time: Expression) -> Expression:
    return cast(time, "timestamp") if time.type == "date" else time


def _date_trunc(given: Expression, operand: Expression) -> Expression:
    unit = _unit("date_trunc", given)
    time = _with_clock(_time("date_trunc", operand, unit))
    return strict(f"date_trunc {unit}", time.type, lambda times: _truncate(times, time.type, unit), time)


def _date_diff(given: Expression, *operands: Expression) -> Expression:
    unit = _unit("date_diff", given)
    first, last = (_time("date_diff", each) for each in unified("date_diff", operands))

    def difference(start: Values, end: Values) -> Any:
        counted = "day" if unit == "week" else unit
        crossed = _count(end, first.type, counted) - _count(start, first.type, counted)
        return np.sign(crossed) * (np.abs(crossed) // 7) if unit == "week" else crossed

    return strict(f"date_diff {unit}", "int64", difference, first, last)


def _add_interval(sign: int, operand: Expression, amount: Expression, given: Expression) -> Expression:
    """Months keep the day, or end at the last that the month has."""
    time, unit = _with_clock(_time("INTERVAL", operand)), _unit("INTERVAL", given)

    def add(times: Values, count: Values) -> Any:
        count = sign * count
        if unit in _MICROSECONDS:
            return times + np.asarray(count * _MICROSECONDS[unit]).view("m8[us]")
        year, month, day, microsecond = split(times, time.type)
        month = month + count * _MONTHS[unit]
        return join(Fields(year, month, np.minimum(day, month_length(year, month, time.type)), microsecond), time.type)

    return _shifted(
        f"add {sign} {unit}", add, time, amount, sign * (_MICROSECONDS.get(unit) or _MONTHS[unit] * 30.437 * DAY)
    )


def _shifted(
    name: str, function: Callable[[Values, Values], Any], time: Expression, amount: Expression, step: float
) -> Expression:
    """`step` is roughly the microseconds that an amount of 1 adds."""
    limit = 9.2e15 if time.type == "timestamp_ns" else 9e18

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

    count = exactly(cast(amount, "float64") if amount.type == "text" else amount, "int64", "; use a smaller unit")
    fault = f"{{}} moved by {{}} is outside the range of {time.type}"
    return strict(name, time.type, moved, time, count, undefined=outside, fault=fault)


def date_arithmetic(name: str, left: Expression, right: Expression) -> Expression:
    """`+` or `-` with a time on either side."""
    if name == "-" and left.type == right.type == "date":
        return _date_diff(Constant("text", "day"), right, left)
    if name == "+" and right.type == "date":
        left, right = right, left
    if left.type != "date" or "int" not in right.type:
        raise QueryError(f"{left.type} {name} {right.type} is not supported; use an INTERVAL or date_diff")
    function = np.add if name == "+" else np.subtract
    return _shifted(name, lambda dates, days: function(dates, days.astype("m8[D]")), left, right, function(0, DAY))


def _make_date(*operands: Expression) -> Expression:
    def make(year: Values, month: Values, day: Values) -> Values:
        return join(Fields(year, month, day, np.asarray(0)), "date")

    def invalid(_: Values, year: Values, month: Values, day: Values) -> Any:
        outside = (year <= -MAX_YEAR) | (year >= MAX_YEAR) | (month < 1) | (month > 12) | (day < 1)
        return outside | (day > month_length(year, month, "date"))

    whole = [cast(each, "int64") for each in operands]
    return strict("make_date", "date", make, *whole, undefined=invalid, fault="{}-{}-{} is not a date")


_CODES = {"Y": "year", "m": "month", "d": "day", "H": "hour", "M": "minute", "S": "second", "j": "dayofyear"}


def _strftime(operand: Expression, given: Expression) -> Expression:
    time, pattern = _time("strftime", operand), constant_text("strftime", given)
    pieces = re.split(r"%(.?)", pattern)
    if unknown := set(pieces[1::2]) - {*_CODES, "%"}:
        raise QueryError(f"strftime does not support %{unknown.pop()}; use {', '.join(f'%{code}' for code in _CODES)}")

    def write(times: Values) -> Values:
        texts = np.full(times.shape, pieces[0], object)
        for code, rest in zip(pieces[1::2], pieces[2::2], strict=True):
            width = {"Y": 4, "j": 3}.get(code, 2)
            texts += "%" if code == "%" else np.strings.mod(f"%0{width}d", _PARTS[_CODES[code]](times, time.type))
            texts += rest
        return texts

    return strict(f"strftime {pattern}", "text", write, time)


FUNCTIONS: dict[str, tuple[int, int, Builder]] = {
    **{name: (1, 1, lambda operand, name=name: _part(name, operand)) for name in _PARTS},
    "date_part": (2, 2, lambda given, operand: _part(_unit("date_part", given, _PARTS), operand)),
    "date_trunc": (2, 2, _date_trunc),
    "date_diff": (3, 3, _date_diff),
    "+ interval": (3, 3, partial(_add_interval, 1)),
    "- interval": (3, 3, partial(_add_interval, -1)),
    "make_date": (3, 3, _make_date),
    "strftime": (2, 2, _strftime),
}
FUNCTIONS |= {name.replace("_", ""): FUNCTIONS[name] for name in ("date_part", "date_trunc", "date_diff")}
FUNCTIONS["dayofmonth"] = FUNCTIONS["day"]
