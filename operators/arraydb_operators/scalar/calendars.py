"""Dates and their parts, in the real calendar and in those of climate models."""

import re
from typing import NamedTuple

import numpy as np

from arraydb_storage.types import CALENDARS, DTYPES, Type
from arraydb_storage.values import Values

DAY = 86_400_000_000
MAX_YEAR = 290_000
"""A little beyond it, the microseconds since 1970 overflow."""
_TIME = re.compile(
    r"\s*(-?\d{1,6})[-/](\d\d?)[-/](\d\d?)(?:[T ]\s*(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,9}))?)?)?(?:Z|\+00(?::?00)?)?\s*"
)


class Fields(NamedTuple):
    year: Values
    month: Values
    day: Values
    microsecond: Values
    """Of the day."""


def microseconds(times: Values) -> Values:
    return times.astype("M8[us]", copy=False).view(np.int64)


def first_day(months: Values, type: Type) -> Values:
    """The day on which each month begins. Both count from January 1970."""
    if type not in CALENDARS:
        return np.asarray(months, np.int64).view("M8[M]").astype("M8[D]").view(np.int64)
    starts = np.cumsum([0, *CALENDARS[type]])
    return np.asarray(months // 12 * starts[-1] + starts[months % 12])


def split(times: Values, type: Type) -> Fields:
    days, microsecond = np.divmod(microseconds(times), DAY)
    if type in CALENDARS:
        starts = np.cumsum(CALENDARS[type])
        months = days // starts[-1] * 12 + np.searchsorted(starts, days % starts[-1], "right")
    else:
        months = times.astype("M8[M]").view(np.int64)
    return Fields(months // 12 + 1970, months % 12 + 1, days - first_day(months, type) + 1, microsecond)


def month_length(year: Values, month: Values, type: Type) -> Values:
    months = (year - 1970) * 12 + month - 1
    return np.asarray(first_day(months + 1, type) - first_day(months, type))


def join(fields: Fields, type: Type) -> Values:
    """A month past 12 runs on into the next year, and a day past the month's end into the next month."""
    days = first_day((fields.year - 1970) * 12 + fields.month - 1, type) + fields.day - 1
    return np.asarray(days * DAY + fields.microsecond, np.int64).view("M8[us]").astype(DTYPES[type])


def parse(text: str, type: Type) -> Values | None:
    """Year first, as in 2001-02-30 12:00:00.5. `None` if it is not a time of this calendar."""
    if not (found := _TIME.fullmatch(text)):
        return None
    year, month, day, hour, minute, second = (np.asarray(int(part or 0)) for part in found.groups()[:6])
    nanosecond = int((found[7] or "").ljust(9, "0"))
    if not (
        1 <= month <= 12 and 1 <= day <= month_length(year, month, type) and hour < 24 and max(minute, second) < 60
    ):
        return None
    if not (1677 < year < 2262 if type == "timestamp_ns" else abs(year) < MAX_YEAR):
        return None
    time = join(Fields(year, month, day, ((hour * 60 + minute) * 60 + second) * 10**6 + nanosecond // 1000), type)
    return np.asarray(time + np.timedelta64(nanosecond % 1000, "ns")) if type == "timestamp_ns" else time


def to_text(times: Values, type: Type) -> Values:
    """As `parse` reads them, with no more decimals than they need."""
    fields = split(times.ravel(), type)
    extra = times.ravel().view(np.int64) % 1000 if type == "timestamp_ns" else 0
    texts = []
    for year, month, day, nanosecond in np.stack([*fields[:3], fields.microsecond * 1000 + extra], 1).tolist():
        second, fraction = divmod(nanosecond, 10**9)
        clock = f" {second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}" + f".{fraction:09}".rstrip("0").rstrip(
            "."
        )
        texts.append(f"{year:04}-{month:02}-{day:02}{'' if type == 'date' else clock}")
    return np.array(texts, object).reshape(times.shape)
