"""Times as CF holds them: numbers of a unit since an epoch, in a calendar."""

import re
from collections.abc import Callable
from datetime import timedelta

import numpy as np

from arraydb_operators.scalar.calendars import DAY, microseconds
from arraydb_storage import DataError, Labels
from arraydb_storage.types import CALENDARS, DTYPES, Type
from arraydb_storage.values import Values

from ..extras import optional
from ..labelling import calendar_name, calendar_type, from_cftime

_UNITS = re.compile(r"\s*(\w+)\s+since\s+(-?\d.*)", re.IGNORECASE)
_JULIAN_DAY_OF_1970 = 2_440_588
_GREGORIAN_START = np.datetime64("1582-10-15")
_STEPS = {"days": DAY, "hours": DAY // 24, "seconds": 10**6, "microseconds": 1}
_WAY_OUT = "give decode_times false to read the numbers"


def is_time(units: object) -> bool:
    return isinstance(units, str) and _UNITS.match(units) is not None


def time_decoder(units: str, calendar: str) -> tuple[Type, Callable[[Values], Values]]:
    """cftime reads the units. The rest is arithmetic, which makes no object for each time."""
    unit, since = next(_UNITS.finditer(units)).groups()
    in_ns = unit.lower() in ("nanoseconds", "nanosecond", "ns")
    fraction = re.search(r"(?<=:\d\d)\.(\d+)", since)
    extra_ns = int(fraction[1][:9].ljust(9, "0")) if fraction else 0
    whole_units = f"{'microseconds' if in_ns else unit} since {since.replace(fraction[0], '') if fraction else since}"
    cftime = optional("cftime", "formats")
    try:
        type = calendar_type(calendar)
        epoch, later = cftime.num2date([0, 1], whole_units, calendar.lower())
    except (ValueError, TypeError) as error:
        raise DataError(f"times in '{units}' cannot be read: {error}; {_WAY_OUT}") from error
    step = (later - epoch) // timedelta(microseconds=1)
    origin = int(microseconds(from_cftime("", np.array([epoch])).values)[0])
    if type not in CALENDARS:  # The epoch may be a Julian date.
        origin = (epoch.toordinal() - _JULIAN_DAY_OF_1970) * DAY + origin % DAY
    if in_ns and type not in CALENDARS:
        type, origin = "timestamp_ns", origin * 1000 + extra_ns
    else:
        origin += extra_ns // 1000
    mixed = calendar.lower() in ("standard", "gregorian")

    def decode(numbers: Values) -> Values:
        numbers = numbers // 1000 if in_ns and type in CALENDARS else numbers
        if not (np.abs(numbers.astype(np.float64) * step + origin) < 9.2e18).all():
            raise DataError(f"a time in '{units}' is out of range; {_WAY_OUT}")
        whole = numbers.astype(np.int64)
        counts = whole * step + origin
        if numbers.dtype.kind == "f":
            counts = counts + np.rint((numbers.astype(np.float64) - whole) * step).astype(np.int64)
            # A float of days cannot hold most whole seconds to the microsecond.
            off = (counts + 500_000) % 10**6 - 500_000
            counts = np.where(
                np.abs(off) <= np.spacing(np.abs(numbers.astype(np.float64))) * step, counts - off, counts
            )
        times = np.asarray(counts, np.int64).view(DTYPES[type])
        if mixed and type == "timestamp" and (times[numbers != 0] < _GREGORIAN_START).any():
            raise DataError(f"the calendar '{calendar}' is Julian before 1582, which is not supported; {_WAY_OUT}")
        return times

    return type, decode


def encode_times(labels: Labels) -> tuple[Values, dict[str, str]]:
    """In the longest unit that is exact, since few programs know microseconds."""
    if labels.type == "timestamp_ns" and (labels.values.view(np.int64) % 1000).any():
        unit, numbers = "nanoseconds", labels.values.view(np.int64)
    else:
        counts = microseconds(labels.values)
        unit = next(unit for unit, step in _STEPS.items() if not (counts % step).any())
        numbers = counts // _STEPS[unit]
    return numbers, {"units": f"{unit} since 1970-01-01 00:00:00", "calendar": calendar_name(labels.type)}
