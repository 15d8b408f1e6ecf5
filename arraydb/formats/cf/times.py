"""Decoding and encoding CF times and durations, which are counts of a unit such as "days since 2000-01-01".

xarray reads the units. Applying them is one multiplication and one addition, which are done here, because xarray
makes an object for each time of a model calendar, and leaves 1/24 of a day a few nanoseconds short of the hour.
"""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from arraydb_operators.expressions.calendars import DAY, GREGORIAN_START
from arraydb_storage import DataError, Labels, Vector
from arraydb_storage.schema.types import CALENDARS, DTYPES, DURATIONS, Type, has_nanoseconds
from arraydb_storage.schema.values import Values

from ..extras import optional
from ..labelling import calendar_name, calendar_type, to_labels

_SINCE = re.compile(r"\s*(\w+)\s+since\s+(-?\d.*)", re.IGNORECASE)
_NANOSECONDS = {"days": DAY * 1000, "hours": 3600 * 10**9, "seconds": 10**9, "microseconds": 1000, "nanoseconds": 1}
_NOT_A_TIME = np.iinfo(np.int64).min


@contextmanager
def with_way_out() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{error}; give decode_times false to read the numbers") from error


def is_time(attrs: Mapping[str, Any]) -> bool:
    return isinstance(units := attrs.get("units"), str) and _SINCE.match(units) is not None


def is_duration(attrs: Mapping[str, Any]) -> bool:
    """Return whether a variable holds durations. As in xarray, it needs the attribute `dtype` as well as time units.

    As in xarray, that takes the attribute `dtype` as well as units of time.
    """
    return str(attrs.get("dtype")).startswith("timedelta64") and isinstance(attrs.get("units"), str)


@dataclass(frozen=True)
class TimeScale:
    """A stored number n stands for the time `origin + n * step`, counted in the ticks of `type`."""

    type: Type
    origin: int
    step: int

    def decode(self, vector: Vector) -> Vector:
        numbers, null = vector.values, vector.nulls()
        if numbers.dtype == np.int64:  # xarray writes NaT so.
            null = (numbers == _NOT_A_TIME) | (False if null is None else null)
        numbers = numbers if null is None else np.where(null, 0, numbers)
        if not (np.abs(numbers.astype(np.float64) * self.step + self.origin) < 9.2e18).all():
            raise DataError("a time is out of range")
        whole = numbers.astype(np.int64)
        counts = whole * self.step + self.origin
        if numbers.dtype.kind == "f":
            counts = counts + np.rint((numbers.astype(np.float64) - whole) * self.step).astype(np.int64)
            # A float of days cannot hold most whole seconds exactly.
            second = 10**9 if has_nanoseconds(self.type) else 10**6
            off = (counts + second // 2) % second - second // 2
            error = np.spacing(np.abs(numbers.astype(np.float64))) * self.step
            counts = np.where(np.abs(off) <= error, counts - off, counts)
        return Vector(np.asarray(counts, np.int64).view(DTYPES[self.type]), null)

    def decode_exactly(self, vector: Vector) -> tuple[Vector, Type]:
        """Decode times, in nanoseconds if the floats are finer than microseconds and the times lie in that type's
        range.
        """
        times, null = self.decode(vector)
        if vector.values.dtype.kind != "f" or self.type not in ("timestamp", "interval"):
            return Vector(times, null), self.type
        counts = times.view(np.int64)
        numbers = np.where(False if null is None else null, 0, vector.values).astype(np.float64)
        lost = (counts % 10**6 != 0) & (self._numbers(times) != numbers)
        if not lost.any() or (np.abs(counts) > np.iinfo(np.int64).max // 1000 - 1).any():
            return Vector(times, null), self.type
        whole = numbers.astype(np.int64)
        beyond = np.rint((numbers - whole) * self.step * 1000).astype(np.int64)
        finer = np.where(lost, (whole * self.step + self.origin - counts) * 1000 + beyond, 0) + counts * 1000
        return Vector(np.asarray(finer).view(DTYPES[f"{self.type}_ns"]), null), f"{self.type}_ns"

    def encode(self, times: Values) -> Values | None:
        """Encode times as whole numbers, or else as floats. Returns `None` if neither decodes to the same times."""
        numbers = self._numbers(times)
        return numbers if (self.decode_exactly(Vector(numbers))[0].values == times).all() else None

    def _numbers(self, times: Values) -> Values:
        counted = times.astype(DTYPES[self.type])
        whole, rest = np.divmod(counted.view(np.int64) - self.origin, self.step)
        rest = rest + (times - counted) / np.timedelta64(1 if has_nanoseconds(self.type) else 1000, "ns")
        return np.asarray(whole + rest / self.step if rest.any() else whole)


def time_scale(attrs: Mapping[str, Any]) -> TimeScale:
    """Return the scale of a variable whose attributes satisfy `is_time` or `is_duration`."""
    units, calendar = attrs["units"], str(attrs.get("calendar", "standard")).strip().lower()
    if is_time(attrs):
        return _read_units(units, calendar)
    scale = _read_units(f"{units} since 1970-01-01", "proleptic_gregorian")
    return TimeScale(DURATIONS[has_nanoseconds(scale.type)], 0, scale.step)


@lru_cache(256)
def _read_units(units: str, calendar: str) -> TimeScale:
    xarray, type = optional("xarray", "formats"), calendar_type(calendar)
    attrs = {"units": _spelled_out(units), "calendar": calendar}
    try:
        with warnings.catch_warnings(action="ignore"):  # About the type that it chose, which is converted below.
            coder = xarray.coders.CFDatetimeCoder(time_unit="us")
            ends = to_labels("", coder.decode(xarray.Variable("x", [0, 1], attrs)).values)
    except (ValueError, OverflowError) as error:
        raise DataError(f"times in '{units}' of the calendar '{calendar}' cannot be read") from error
    origin, later = ends.values.view(np.int64).tolist()
    return TimeScale(ends.type if ends.type == "timestamp_ns" or type in CALENDARS else type, origin, later - origin)


def _spelled_out(units: str) -> str:
    """Complete the date in some units. cftime refuses a date without a day, and misreads an hour without minutes."""
    unit, epoch = next(_SINCE.finditer(units)).groups()
    epoch = re.sub(r"^(-?\d{1,4}-\d\d?)$", r"\1-01", re.sub(r"^(\d{4})$", r"\1-01", " ".join(epoch.split())))
    epoch = re.sub(r"^(-?\d+-\d\d?-\d\d?[ T]\d\d?)(?![\d:])", r"\1:00", epoch)
    return f"{unit.lower()} since {epoch}"


def is_julian_then(times: Vector, attrs: Mapping[str, Any]) -> bool:
    """Return whether some times are before 1582, where the standard calendar is Julian and `timestamp` is not."""
    if not is_time(attrs) or str(attrs.get("calendar", "standard")).strip().lower() not in ("standard", "gregorian"):
        return False
    early = times.values.astype("M8[us]") < GREGORIAN_START
    return bool((early if times.null is None else early & ~times.null).any())


def encode_times(sets: Sequence[Labels]) -> tuple[list[Vector], dict[str, str]]:
    """Encode times or durations and their bounds in one unit, and return the attributes that state the unit.

    The unit is the one that they were read in, if it holds them exactly. Otherwise it is the longest exact unit, since
    few programs know microseconds.
    """
    first = sets[0]
    times = [each.values if each.null is None else _with_blanks(each) for each in sets]
    stated = (
        {"dtype": f"timedelta64[{'ns' if has_nanoseconds(first.type) else 'us'}]"} if first.type in DURATIONS else {}
    )
    original = {key: first.metadata[key] for key in ("units", "calendar") if key in first.metadata} | stated
    with suppress(DataError):
        if (is_time(original) and not stated) or (stated and is_duration(original)):
            scale = time_scale(original)
            numbers = [scale.encode(each) for each in times]
            if _has_calendar(first, times, original) and all(each is not None for each in numbers):
                return [Vector(np.asarray(x), each.null) for x, each in zip(numbers, sets, strict=True)], original
    per_count = 1 if any(has_nanoseconds(each.type) for each in sets) else 1000
    counts = [each.astype(f"{each.dtype.kind}8[{'ns' if per_count == 1 else 'us'}]").view(np.int64) for each in times]
    unit, step = next(
        (unit, length // per_count)
        for unit, length in _NANOSECONDS.items()
        if not any((each % (length // per_count)).any() for each in counts)
    )
    since = {"units": f"{unit} since 1970-01-01 00:00:00", "calendar": calendar_name(first.type)}
    vectors = [Vector(np.asarray(x // step), each.null) for x, each in zip(counts, sets, strict=True)]
    return vectors, {"units": unit, **stated} if stated else since


def _with_blanks(labels: Labels) -> Values:
    return np.where(np.asarray(labels.null), np.zeros((), labels.values.dtype), labels.values)


def _has_calendar(labels: Labels, times: Sequence[Values], attrs: Mapping[str, Any]) -> bool:
    """Whether reading with these attributes would give the labels their calendar again."""
    if labels.type in DURATIONS:
        return True
    is_mixed = any(is_julian_then(Vector(each), attrs) for each in times)
    type = "timestamp_standard" if is_mixed else calendar_type(str(attrs.get("calendar", "standard")))
    return type == labels.type or not (type in CALENDARS or labels.type in CALENDARS)
