"""Functions of dates and times, in any calendar. The parts of a time with a zone are those on its clocks."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from arraydb_storage import QueryError
from arraydb_storage.errors import suggest
from arraydb_storage.schema.types import CALENDARS, DTYPES, DURATIONS, TIMES, Type, zone_of
from arraydb_storage.schema.values import Values

from .calendars import DAY, Fields, is_date, join, microseconds, month_number, split, year_and_month
from .casts import cast, strict, unified
from .nodes import Constant, Expression
from .numbers import Builder
from .texts import constant_text
from .zones import from_local, offset_text, to_local, utc_offsets

MONTHS = {"decade": 120, "year": 12, "quarter": 3, "month": 1}
MICROSECONDS = {
    "week": 7 * DAY, "day": DAY, "hour": DAY // 24, "minute": 60 * 10**6, "second": 10**6, "millisecond": 1000,
    "microsecond": 1,
}  # fmt: skip
UNITS = (*MONTHS, *MICROSECONDS)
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
    "hour": lambda times, _: microseconds(times) // MICROSECONDS["hour"] % 24,
    "minute": lambda times, _: microseconds(times) // MICROSECONDS["minute"] % 60,
    "second": lambda times, _: microseconds(times) // 10**6 % 60,
    "epoch": lambda times, _: microseconds(times) / 1e6,
    "dayofyear": _day_of_year,
    **_WEEKLY,
}
_DURATION_PARTS = {"day": 1 << 62, "hour": 24, "minute": 60, "second": 60}
"""The parts that a duration has, and the value at which each starts again from 0."""


def as_time(name: str, operand: Expression, part: str = "") -> Expression:
    if operand.type == "null" or (operand.type == "text" and isinstance(operand, Constant)):
        return cast(operand, "timestamp")
    if operand.type not in TIMES:
        raise QueryError(f"{name} takes a date or a timestamp, not {operand.type}")
    if part in _WEEKLY and operand.type in CALENDARS:
        raise QueryError(f"a {operand.type} has no weeks")
    return operand


def unit_of(name: str, operand: Expression, choices: Any = UNITS) -> str:
    text = constant_text(name, operand).lower()
    text = {"dow": "dayofweek", "doy": "dayofyear"}.get(text, text.removesuffix("s"))
    if text not in choices:
        raise QueryError(f"{name} knows no '{text}'{suggest(text, choices)}")
    return text


def _part(name: str, operand: Expression) -> Expression:
    if operand.type in DURATIONS:
        return _duration_part(name, operand)
    time = as_time(name, operand, name)
    if name == "epoch":
        return strict(name, "float64", lambda times: _PARTS[name](times, time.type), time)
    return strict(name, "int64", lambda times: _PARTS[name](to_local(times, time.type), time.type), time)


def _whole_units(durations: Values, unit: str) -> Any:
    """How many whole units each duration has, rounded towards zero."""
    return np.sign(durations.view(np.int64)) * (np.abs(durations) // np.timedelta64(MICROSECONDS[unit], "us"))


def _duration_part(name: str, duration: Expression) -> Expression:
    if name == "epoch":
        return strict(name, "float64", lambda durations: durations / np.timedelta64(1, "s"), duration)
    if name not in _DURATION_PARTS:
        raise QueryError(f"a duration has no {name}; use {', '.join(_DURATION_PARTS)} or epoch")
    return strict(name, "int64", lambda values: np.fmod(_whole_units(values, name), _DURATION_PARTS[name]), duration)


def _count(times: Values, type: Type, unit: str) -> Any:
    """How many whole units lie between a fixed origin and each time."""
    if unit in MONTHS:
        fields = split(times, type)
        return month_number(fields.year, fields.month, type) // MONTHS[unit]
    return (microseconds(times) - (_MONDAY if unit == "week" else 0)) // MICROSECONDS[unit]


def _truncate(times: Values, type: Type, unit: str) -> Values:
    count, zero = np.asarray(_count(times, type, unit)), np.asarray(0)
    if unit in MONTHS:
        return join(Fields(*year_and_month(count * MONTHS[unit], type), zero + 1, zero), type)
    start = np.asarray(count * MICROSECONDS[unit] + (_MONDAY if unit == "week" else 0))
    return start.view("M8[us]").astype(DTYPES[type])


def _is_shorter_than_a_day(unit: str) -> bool:
    return MICROSECONDS.get(unit, DAY) < DAY


def _start_of_unit(times: Values, type: Type, unit: str) -> Values:
    """Truncate in the type's zone. An hour that the clocks repeat stays two hours."""
    local = to_local(times, type)
    start = _truncate(local, type, unit)
    if zone_of(type) and _is_shorter_than_a_day(unit):
        return np.asarray(times - (local - start))
    return from_local(start, type)


def with_clock(time: Expression) -> Expression:
    return cast(time, "timestamp") if time.type == "date" else time


def _date_trunc(given: Expression, operand: Expression) -> Expression:
    unit = unit_of("date_trunc", given)
    if operand.type in DURATIONS and unit in MICROSECONDS:
        length = np.timedelta64(MICROSECONDS[unit], "us")
        return strict(f"date_trunc {unit}", operand.type, lambda values: _whole_units(values, unit) * length, operand)
    time = with_clock(as_time("date_trunc", operand, unit))
    return strict(f"date_trunc {unit}", time.type, lambda times: _start_of_unit(times, time.type, unit), time)


def _date_diff(given: Expression, *operands: Expression) -> Expression:
    unit = unit_of("date_diff", given)
    first, last = (as_time("date_diff", each) for each in unified("date_diff", operands))

    def difference(start: Values, end: Values) -> Any:
        counted = "day" if unit == "week" else unit
        if zone_of(first.type):
            move = partial(_start_of_unit, unit=unit) if _is_shorter_than_a_day(unit) else to_local
            start, end = move(start, first.type), move(end, first.type)
        crossed = _count(end, first.type, counted) - _count(start, first.type, counted)
        return np.sign(crossed) * (np.abs(crossed) // 7) if unit == "week" else crossed

    return strict(f"date_diff {unit}", "int64", difference, first, last)


def _make_date(*operands: Expression) -> Expression:
    def make(year: Values, month: Values, day: Values) -> Values:
        return join(Fields(year, month, day, np.asarray(0)), "date")

    def invalid(_: Values, year: Values, month: Values, day: Values) -> Any:
        return ~is_date(year, month, day, "date")

    whole = [cast(each, "int64") for each in operands]
    return strict("make_date", "date", make, *whole, undefined=invalid, fault="{}-{}-{} is not a date")


_CODES = {"Y": "year", "m": "month", "d": "day", "H": "hour", "M": "minute", "S": "second", "j": "dayofyear"}


def _strftime(operand: Expression, given: Expression) -> Expression:
    time, pattern = as_time("strftime", operand), constant_text("strftime", given)
    pieces, zone = re.split(r"%(.?)", pattern), zone_of(time.type)
    if unknown := set(pieces[1::2]) - {*_CODES, "%", *("z" if zone else "")}:
        raise QueryError(f"strftime does not support %{unknown.pop()}; use {', '.join(f'%{code}' for code in _CODES)}")

    def write(times: Values) -> Values:
        texts, local = np.full(times.shape, pieces[0], object), to_local(times, time.type)
        for code, rest in zip(pieces[1::2], pieces[2::2], strict=True):
            if code in _CODES:
                width = {"Y": 4, "j": 3}.get(code, 2)
                texts += np.strings.mod(f"%0{width}d", _PARTS[_CODES[code]](local, time.type))
            elif code == "z" and zone:
                texts += np.vectorize(offset_text, [object])(utc_offsets(times, zone).view(np.int64))
            else:
                texts += "%"
            texts += rest
        return texts

    return strict(f"strftime {pattern}", "text", write, time)


FUNCTIONS: dict[str, tuple[int, int, Builder]] = {
    **{name: (1, 1, lambda operand, name=name: _part(name, operand)) for name in _PARTS},
    "date_part": (2, 2, lambda given, operand: _part(unit_of("date_part", given, _PARTS), operand)),
    "date_trunc": (2, 2, _date_trunc),
    "date_diff": (3, 3, _date_diff),
    "make_date": (3, 3, _make_date),
    "strftime": (2, 2, _strftime),
}
FUNCTIONS |= {name.replace("_", ""): FUNCTIONS[name] for name in ("date_part", "date_trunc", "date_diff")}
FUNCTIONS["dayofmonth"] = FUNCTIONS["day"]
