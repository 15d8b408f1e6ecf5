"""Dates and their parts, in the Gregorian calendar and in the other calendars of the CF conventions.

As in cftime, the Julian and the standard calendar have no year 0: the year before 1 is -1. A month number counts months
from January 1970, and has no such gap.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arraydb_storage.schema.types import DTYPES, Type, has_nanoseconds, zone_of
from arraydb_storage.schema.values import Values

from . import zones
from .durations import clock_text

DAY = 86_400_000_000
MAX_YEAR = 290_000
"""A little beyond this year, the microseconds since 1970 overflow."""
GREGORIAN_START = np.datetime64("1582-10-15", "us")
"""The day that follows 4 October 1582 in the standard calendar."""

_COMMON_YEAR = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_LEAP_YEAR = (31, 29, *_COMMON_YEAR[2:])
_MONTH_STARTS = {
    "timestamp_360_day": np.cumsum([0, *(30,) * 12]),
    "timestamp_noleap": np.cumsum([0, *_COMMON_YEAR]),
    "timestamp_all_leap": np.cumsum([0, *_LEAP_YEAR]),
    "timestamp_julian": np.cumsum([0, *_COMMON_YEAR, *_COMMON_YEAR, *_LEAP_YEAR, *_COMMON_YEAR]),
}
"""For each calendar that repeats after a few years: the day on which each month of the cycle from 1970 begins."""
_WITHOUT_YEAR_ZERO = ("timestamp_julian", "timestamp_standard")
_JULIAN_LAG = 13
"""The Julian 1970-01-01 is so many days after the Gregorian one."""
_FIRST_GREGORIAN_DAY = GREGORIAN_START.astype(np.int64) // DAY
_TIME = re.compile(
    r"\s*(-?\d{1,6})[-/](\d\d?)[-/](\d\d?)(?:[T ]\s*(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,9}))?)?)?"
    r"(?P<zone>Z|\s?(?P<sign>[-+])(?P<hours>[01]\d|2[0-3])(?::?(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?)?)?\s*"
)


class Fields(NamedTuple):
    year: Values
    month: Values
    day: Values
    microsecond: Values
    """The microsecond of the day."""


def microseconds(times: Values) -> Values:
    return times.astype("M8[us]", copy=False).view(np.int64)


def month_number(year: Values, month: Values, type: Type) -> Values:
    if type in _WITHOUT_YEAR_ZERO:
        year = year + (year < 0)
    return np.asarray((year - 1970) * 12 + month - 1)


def year_and_month(months: Values, type: Type) -> tuple[Values, Values]:
    """The inverse of `month_number`."""
    year = months // 12 + 1970
    return year - (year <= 0) if type in _WITHOUT_YEAR_ZERO else year, months % 12 + 1


def _day_number(months: Values, day: Values | int, type: Type) -> Values:
    """Days since 1970-01-01, from a month number and a day of that month."""
    if type == "timestamp_standard":
        gregorian, julian = _day_number(months, day, "timestamp"), _day_number(months, day, "timestamp_julian")
        return np.where(gregorian >= _FIRST_GREGORIAN_DAY, gregorian, julian + _JULIAN_LAG)
    if (starts := _MONTH_STARTS.get(type)) is not None:
        cycles, month = np.divmod(months, len(starts) - 1)
        return np.asarray(cycles * starts[-1] + starts[month] + day - 1)
    return np.asarray(np.asarray(months, np.int64).view("M8[M]").astype("M8[D]").view(np.int64) + day - 1)


def _month_and_day(days: Values, type: Type) -> tuple[Values, Values]:
    """The inverse of `_day_number`."""
    if type == "timestamp_standard":
        gregorian, julian = _month_and_day(days, "timestamp"), _month_and_day(days - _JULIAN_LAG, "timestamp_julian")
        months, day = np.where(days >= _FIRST_GREGORIAN_DAY, gregorian, julian)
        return months, day
    if (starts := _MONTH_STARTS.get(type)) is not None:
        cycles, day_of_cycle = np.divmod(days, starts[-1])
        months = cycles * (len(starts) - 1) + np.searchsorted(starts, day_of_cycle, "right") - 1
    else:
        months = np.asarray(days).view("M8[D]").astype("M8[M]").view(np.int64)
    return months, days - _day_number(months, 1, type) + 1


def split(times: Values, type: Type) -> Fields:
    """The zone of the type is not applied; `zones.to_local` does that."""
    days, microsecond = np.divmod(microseconds(times), DAY)
    months, day = _month_and_day(days, type)
    return Fields(*year_and_month(months, type), day, microsecond)


def month_length(year: Values, month: Values, type: Type) -> Values:
    """The number of the month's last day."""
    months = month_number(year, month, type)
    return np.asarray(_month_and_day(_day_number(months + 1, 1, type) - 1, type)[1])


def is_date(year: Values, month: Values, day: Values, type: Type) -> Values:
    """Whether the calendar has each of these days."""
    found = split(join(Fields(year, month, day, np.asarray(0)), type, "M8[us]"), type)
    return np.asarray((np.abs(year) < MAX_YEAR) & (found.year == year) & (found.month == month) & (found.day == day))


def join(fields: Fields, type: Type, dtype: str | None = None) -> Values:
    """The inverse of `split`. A day past the month's end runs on into the next month."""
    days = _day_number(month_number(fields.year, fields.month, type), fields.day, type)
    return np.asarray(days * DAY + fields.microsecond, np.int64).view("M8[us]").astype(dtype or DTYPES[type])


def parse(text: str, type: Type) -> Values | None:
    """Year first, as in 2001-02-30 12:00:00.5. `None` if it is not a time of this calendar.

    Only a type with a zone accepts an offset other than zero. It reads text without an offset in its own zone.
    """
    if not (found := _TIME.fullmatch(text)):
        return None
    year, month, day, hour, minute, second = (np.asarray(int(part or 0)) for part in found.groups()[:6])
    nanosecond = int((found[7] or "").ljust(9, "0"))
    offset = int(found["hours"] or 0) * 3600 + int(found["minutes"] or 0) * 60 + int(found["seconds"] or 0)
    if not (is_date(year, month, day, type) and hour < 24 and max(minute, second) < 60):
        return None
    if (has_nanoseconds(type) and not 1677 < year < 2262) or (offset and not zone_of(type)):
        return None
    time = join(Fields(year, month, day, ((hour * 60 + minute) * 60 + second) * 10**6 + nanosecond // 1000), type)
    if has_nanoseconds(type):
        time = np.asarray(time + np.timedelta64(nanosecond % 1000, "ns"))
    if offset:
        return np.asarray(time - np.timedelta64(-offset if found["sign"] == "-" else offset, "s"))
    return time if found["zone"] else zones.from_local(time, type)


def to_text(times: Values, type: Type) -> Values:
    """As `parse` reads them, with no more decimals than they need. A time with a zone ends in its offset from UTC."""
    flat, places = np.unique(times.ravel(), return_inverse=True)
    if zone := zone_of(type):
        offsets = zones.utc_offsets(flat, zone)
        flat, suffixes = flat + offsets, _written(offsets.view(np.int64), zones.offset_text)
    fields = split(flat, type)
    nanoseconds = fields.microsecond * 1000 + (flat.view(np.int64) % 1000 if has_nanoseconds(type) else 0)
    texts = _written(fields.year, "{:04}".format) + _written(fields.month, "-{:02}".format)
    texts += _written(fields.day, "-{:02}".format)
    if type != "date":
        texts += _written(nanoseconds, lambda count: f" {clock_text(count)}")
    return np.asarray((texts + suffixes if zone else texts)[places].reshape(times.shape))


def _written(numbers: Values, write: Callable[[int], str]) -> Values:
    """Each distinct number is written only once."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return np.array(list(map(write, distinct.tolist())), object)[places]
