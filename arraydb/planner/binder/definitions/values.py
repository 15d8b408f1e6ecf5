"""The values of parameters and options as JSON data, which keeps their types and all their digits.

`None`, booleans, numbers, text and lists are themselves. Any other value is an object whose one key names its type.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from arraydb_operators.expressions.python_values import NanosecondValue, is_missing, with_nanoseconds
from arraydb_operators.expressions.zones import tzinfo_of, zone_name

from ....options import shown
from ..parameters import plain_number


class NotKeptError(Exception):
    """A definition would need something that the database does not keep. The message says what."""


class _CalendarTime:
    """Stands in for a cftime datetime."""

    def __init__(self, calendar: str, text: str) -> None:
        self.calendar, self._text = calendar, text

    def __str__(self) -> str:
        return self._text


def encoded(value: Any, inner: Callable[[Any], Any]) -> Any:
    """`inner` encodes the items of a list or a mapping."""
    value = plain_number(value) if isinstance(value, Decimal | Fraction) else value
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _encoded_array(value, inner)
    if isinstance(value, list | tuple | set | range):
        items = list(map(inner, value))
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, Mapping):
        return {"mapping": [[inner(key), inner(each)] for key, each in value.items()]}
    if is_missing(value):
        return None
    for kind in (str, int, float):
        if isinstance(value, kind):
            return str.__str__(value) if kind is str else kind(value)
    return _encoded_time(with_nanoseconds(value), inner)


def _encoded_array(value: Any, inner: Callable[[Any], Any]) -> Any:
    if value.dtype.names or np.ma.is_masked(value):
        raise NotKeptError("an array in memory")
    if value.dtype.kind in "OT":
        return {"objects": [list(value.shape), list(map(inner, value.ravel().tolist()))]}
    data = [value.dtype.str, list(value.shape), b64encode(value.tobytes()).decode()]
    return {"scalar" if isinstance(value, np.generic) else "array": data}


def _encoded_time(value: Any, inner: Callable[[Any], Any]) -> Any:
    if isinstance(value, NanosecondValue):
        return {"nanoseconds": list(map(inner, vars(value).values()))}
    if isinstance(value, np.generic):
        return _encoded_array(value, inner)
    if isinstance(value, datetime):
        return {"datetime": [value.isoformat(), value.tzinfo and zone_name(value.tzinfo)]}
    if isinstance(value, date):
        return {"date": [value.isoformat()]}
    if isinstance(value, timedelta):
        return {"interval": [value.days, value.seconds, value.microseconds]}
    if hasattr(value, "calendar") and not hasattr(value, "shape"):
        return {"calendar_time": [value.calendar, str(value)]}
    raise NotKeptError(f"the value {shown(value)}")


def decoded(data: Any, inner: Callable[[Any], Any]) -> Any:
    """The inverse of `encoded`."""
    if isinstance(data, list):
        return list(map(inner, data))
    if not isinstance(data, dict):
        return data
    ((kind, parts),) = data.items()
    match kind, parts:
        case "tuple", _:
            return tuple(map(inner, parts))
        case "mapping", _:
            return {inner(key): inner(each) for key, each in parts}
        case "objects", [shape, items]:
            return np.fromiter(map(inner, items), object, len(items)).reshape(shape)
        case "array" | "scalar", [dtype, shape, text]:
            values = np.frombuffer(b64decode(text), dtype).reshape(shape).copy()  # It refuses to make objects.
            return values[()] if kind == "scalar" else values
        case "nanoseconds", _:
            return NanosecondValue(*map(inner, parts))
        case "datetime", [text, zone]:
            time = datetime.fromisoformat(text)
            return time.astimezone(tzinfo_of(zone)) if zone else time
        case "date", [text]:
            return date.fromisoformat(text)
        case "interval", _:
            return timedelta(*parts)
        case "calendar_time", [calendar, text]:
            return _CalendarTime(calendar, text)
    raise ValueError(f"a value of the unknown kind {kind!r}")
