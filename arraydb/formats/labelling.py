"""Converting NumPy, cftime and xarray coordinates to our labels, and back."""

from datetime import date, datetime
from typing import Any

import numpy as np

from arraydb_operators.expressions import calendars
from arraydb_operators.expressions.python_values import beside_null
from arraydb_operators.expressions.zones import tzinfo_of
from arraydb_storage import DataError, Labels, Vector
from arraydb_storage.schema.definition import type_name
from arraydb_storage.schema.types import CALENDARS, DTYPES, Type, zone_of
from arraydb_storage.schema.values import Values

from .extras import optional

CALENDAR_TYPES = {
    **dict.fromkeys(("standard", "gregorian"), "timestamp_standard"),
    "proleptic_gregorian": "timestamp",
    **dict.fromkeys(("noleap", "365_day"), "timestamp_noleap"),
    **dict.fromkeys(("all_leap", "366_day"), "timestamp_all_leap"),
    "360_day": "timestamp_360_day",
    "julian": "timestamp_julian",
}
"""The type that holds every time of each CF calendar."""


def calendar_type(calendar: str) -> Type:
    """Return the type for a calendar's times since 1582, when the standard calendar became the Gregorian one."""
    if (type := CALENDAR_TYPES.get(calendar.strip().lower())) is None:
        raise DataError(f"the calendar '{calendar}' is not supported, only {', '.join(CALENDAR_TYPES)}")
    return "timestamp" if type == "timestamp_standard" else type


def calendar_name(type: Type) -> str:
    return type.removeprefix("timestamp_") if type in CALENDARS else "proleptic_gregorian"


def to_labels(name: str, values: Values) -> Labels:
    """Convert a NumPy array of any shape.

    Objects that are not times become text, and NaT, NaN and `None` become NULL.
    """
    kind = values.dtype.kind
    if kind in "Mm":
        micro = values.astype(f"{kind}8[us]")
        unit = "" if np.array_equal(micro, values, equal_nan=True) else "_ns"
        type = "date" if values.dtype == DTYPES["date"] else ("timestamp" if kind == "M" else "interval") + unit
        return Labels.of(name, type, Vector(values.astype(DTYPES[type]), np.isnat(values)))
    if kind not in "OSUT":
        return Labels(name, type_name(values.dtype), values.astype(type_name(values.dtype)))
    items = values.ravel().tolist()
    if any(isinstance(each, np.ndarray) for each in items):
        raise DataError("each of its entries is a list, and a label is one value")
    null = np.array([each is None or each != each for each in items], bool)
    known = _from_objects(name, [each for each, absent in zip(items, null, strict=True) if not absent])
    found = known.take(np.where(null, -1, np.cumsum(~null) - 1))
    return found.with_values(Vector(found.values.reshape(values.shape), null.reshape(values.shape)))


def _from_objects(name: str, items: list[Any]) -> Labels:
    if items and all(hasattr(each, "calendar") for each in items):
        return _from_cftime(name, items)
    if items and all(isinstance(each, date) and not getattr(each, "tzinfo", None) for each in items):
        return to_labels(name, np.array(items, "M8[us]" if any(isinstance(x, datetime) for x in items) else "M8[D]"))
    return Labels(name, "text", np.array([x.decode() if isinstance(x, bytes) else str(x) for x in items], object))


def _from_cftime(name: str, times: list[Any]) -> Labels:
    """Times of the standard calendar are plain timestamps, unless some are from before it became Gregorian."""
    type = CALENDAR_TYPES.get(times[0].calendar) or calendar_type(times[0].calendar)
    rows = [(t.year, t.month, t.day, ((t.hour * 60 + t.minute) * 60 + t.second) * 10**6 + t.microsecond) for t in times]
    values = calendars.join(calendars.Fields(*np.array(rows, np.int64).T), type)
    is_gregorian = type == "timestamp_standard" and (values >= calendars.GREGORIAN_START).all()
    return Labels(name, "timestamp" if is_gregorian else type, values)


def to_coordinate(labels: Labels) -> Any:
    """Convert labels to the values of an xarray coordinate, with NaN, NaT or `None` for NULL."""
    values, null = labels.vector
    if labels.type in CALENDARS:
        counts = calendars.microseconds(values) if null is None else np.where(null, 0, calendars.microseconds(values))
        num2date = optional("cftime", "formats").num2date
        values = np.asarray(num2date(counts, "microseconds since 1970-01-01", calendar_name(labels.type)), object)
    elif (zone := zone_of(labels.type)) and values.ndim == 1:
        return optional("pandas", "formats").DatetimeIndex(values, tz="UTC").tz_convert(tzinfo_of(zone))
    if null is None or values.dtype.kind in "Mm":
        return values.astype("M8[s]") if labels.type == "date" else values
    return beside_null(Vector(values, null))
