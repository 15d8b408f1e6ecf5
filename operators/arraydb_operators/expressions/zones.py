"""Time zones: from instants in UTC to what a zone's clocks show, and back. The rules come from `zoneinfo`."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from arraydb_storage import DataError
from arraydb_storage.schema.types import Type, zone_of
from arraydb_storage.schema.values import Values

_FIXED_OFFSET = re.compile(r"([-+])([01]\d|2[0-3]):?([0-5]\d)?")
_EPOCH = datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)
_DAY_SECONDS = 86_400
_FIRST_SECOND, _LAST_SECOND = ((each - _EPOCH) // _SECOND for each in (datetime(1, 1, 3), datetime(9999, 12, 29)))
"""Python has no times outside these years, so the offset at the nearer end applies there."""


@cache
def tzinfo_of(zone: str) -> tzinfo:
    """Python's object for a zone, which is a name such as Asia/Tokyo or an offset such as +09:00."""
    if zone == "UTC":
        return UTC
    if found := _FIXED_OFFSET.fullmatch(zone):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return timezone(-offset if found[1] == "-" else offset)
    try:
        return ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise DataError(
            f"the time zone '{zone[:60]}' is not known; use a name such as Asia/Tokyo or an offset such as +09:00"
        ) from None


def zone_name(zone: tzinfo) -> str:
    """The name of a zone from `datetime`, `zoneinfo` or pytz. A zone with no name and no fixed offset is called UTC."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    offset = zone.utcoffset(None)
    return offset_text(offset // _SECOND) if offset and not offset % timedelta(minutes=1) else "UTC"


def offset_text(seconds: int) -> str:
    """An offset from UTC, as ISO 8601 writes it."""
    minutes, second = divmod(abs(seconds), 60)
    return f"{'-' if seconds < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}" + (f":{second:02}" if second else "")


def utc_offsets(instants: Values, zone: str) -> Values:
    """How far the zone's clocks are ahead of UTC at each instant."""
    return _offsets(instants, zone, lambda time, rules: time.replace(tzinfo=UTC).astimezone(rules))


def to_local(times: Values, type: Type) -> Values:
    """What the clocks of the type's zone show at each instant. Times without a zone are returned as they are."""
    zone = zone_of(type)
    return times if zone is None else np.asarray(times + utc_offsets(times, zone))


def from_local(times: Values, type: Type) -> Values:
    """The instants at which the clocks of the type's zone show these times. Without a zone, the times themselves.

    A time that the clocks show twice means the first. One that they skip is read with the offset before the change.
    """
    zone = zone_of(type)
    if zone is None:
        return times
    return np.asarray(times - _offsets(times, zone, lambda time, rules: time.replace(tzinfo=rules)))


def _offsets(times: Values, zone: str, localize: Callable[[datetime, tzinfo], datetime]) -> Values:
    """Look up the offset at both ends of each day, and single times only on the days when it changes."""
    rules = tzinfo_of(zone)
    if (fixed := rules.utcoffset(None)) is not None:
        return np.full(times.shape, fixed // _SECOND, "m8[s]")

    def look_up(seconds: Values) -> Values:
        found = (localize(_EPOCH + second * _SECOND, rules).utcoffset() for second in seconds.tolist())
        return np.array([(offset or timedelta()) // _SECOND for offset in found], np.int64)

    seconds = np.clip(times.ravel().astype("M8[s]").view(np.int64), _FIRST_SECOND, _LAST_SECOND)
    days, day_numbers = _distinct(seconds // _DAY_SECONDS)
    at_start, at_end = look_up(days * _DAY_SECONDS), look_up((days + 1) * _DAY_SECONDS)
    offsets, changing = at_start[day_numbers], (at_start != at_end)[day_numbers]
    distinct_seconds, second_numbers = _distinct(seconds[changing])
    offsets[changing] = look_up(distinct_seconds)[second_numbers]
    return offsets.view("m8[s]").reshape(times.shape)


def _distinct(numbers: Values) -> tuple[Values, Values]:
    """Values that include all the numbers, and the position of each number among them. A short range needs no sort."""
    if len(numbers) and (high := numbers.max()) - (low := numbers.min()) < len(numbers) // 16:
        return np.arange(low, high + 1), numbers - low
    return np.unique(numbers, return_inverse=True)
