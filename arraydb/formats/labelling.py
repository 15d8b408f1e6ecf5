"""Other libraries' coordinates as labels, and back."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

import numpy as np

from arraydb_operators.scalar import calendars
from arraydb_storage import DataError, Dimension, Labels
from arraydb_storage.schema import type_name
from arraydb_storage.types import CALENDARS, DTYPES, TIMES, Type
from arraydb_storage.values import Values

from .extras import optional

REAL_TIMES = [type for type in TIMES if type not in CALENDARS]
"""From the coarsest to the finest."""
_TYPES = {
    **dict.fromkeys(("standard", "gregorian", "proleptic_gregorian"), "timestamp"),
    **dict.fromkeys(("noleap", "365_day"), "timestamp_noleap"),
    "360_day": "timestamp_360_day",
}


def calendar_type(calendar: str) -> Type:
    if calendar.lower() not in _TYPES:
        raise DataError(f"the calendar '{calendar}' is not supported, only {', '.join(_TYPES)}")
    return _TYPES[calendar.lower()]


def calendar_name(type: Type) -> str:
    return type.removeprefix("timestamp_") if type in CALENDARS else "proleptic_gregorian"


def labelled(name: str, length: int, labels: Sequence[Labels]) -> Dimension:
    """Labels that only repeat the coordinates are left out."""
    kept = [each for each in labels if each.name or not counts_from(each.values, 0)]
    return Dimension(name, length, labels=tuple(kept))


def counts_from(values: Values, start: int) -> bool:
    return values.dtype.kind in "iu" and np.array_equal(values, np.arange(start, start + len(values)))


def to_labels(name: str, values: Values) -> Labels:
    """Durations become seconds, and objects that are not times become text."""
    kind = values.dtype.kind
    if kind == "O" and len(values):
        if all(hasattr(each, "calendar") for each in values):
            return from_cftime(name, values)
        if all(isinstance(each, date) and not getattr(each, "tzinfo", None) for each in values):
            return to_labels(name, values.astype("M8[us]" if any(isinstance(x, datetime) for x in values) else "M8[D]"))
    if kind == "M":
        if np.isnat(values).any():
            raise DataError("a time that is missing cannot be a label")
        exact = (values.astype("M8[us]") == values).all()
        type = "date" if values.dtype == DTYPES["date"] else "timestamp" if exact else "timestamp_ns"
        return Labels(name, type, values.astype(DTYPES[type]))
    if kind == "m":
        return Labels(name, "float64", values / np.timedelta64(1, "s"))
    if kind in "OSUT":
        texts = [each.decode() if isinstance(each, bytes) else str(each) for each in values.tolist()]
        return Labels(name, "text", np.array(texts, object))
    return Labels(name, type_name(values.dtype), values.astype(type_name(values.dtype)))


def from_cftime(name: str, times: Values) -> Labels:
    type = calendar_type(times[0].calendar)
    rows = [(t.year, t.month, t.day, ((t.hour * 60 + t.minute) * 60 + t.second) * 10**6 + t.microsecond) for t in times]
    return Labels(name, type, calendars.join(calendars.Fields(*np.array(rows, np.int64).T), type))


def to_coordinate(labels: Labels) -> Any:
    """As xarray holds them."""
    if labels.type in CALENDARS:
        counts, units = calendars.microseconds(labels.values), "microseconds since 1970-01-01"
        return optional("cftime", "formats").num2date(counts, units, calendar_name(labels.type))
    return labels.values.astype("M8[s]") if labels.type == "date" else labels.values
