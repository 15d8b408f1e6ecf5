"""The types of values, and the NumPy type that holds each."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

Type = str

NUMBERS = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64")
"""The types that a tensor can have. Attributes, labels and columns can also be text, times or durations."""

CALENDARS = ("timestamp_360_day", "timestamp_noleap", "timestamp_all_leap", "timestamp_julian", "timestamp_standard")
"""Times in the CF calendars other than the proleptic Gregorian one.

They count microseconds from 1970-01-01 of their own calendar. `timestamp_standard` is Julian before 15 October 1582.
"""

DURATIONS = ("interval", "interval_ns")

_UNZONED_TIMES = ("date", "timestamp", "timestamp_ns", *CALENDARS)
_ZONED = re.compile(r"timestamptz(?:_ns)?\[([^\[\]]+)\]")


def zone_of(type: Type) -> str | None:
    """The time zone of a type, or `None` if it has none. The values of a type with a zone are instants in UTC.

    >>> zone_of("timestamptz[Asia/Tokyo]")
    'Asia/Tokyo'
    """
    found = _ZONED.fullmatch(type)
    return found[1] if found else None


def timestamp_type(zone: str | None, nanoseconds: bool = False) -> Type:
    """The type of timestamps in a zone, or in none.

    >>> timestamp_type("+09:00", nanoseconds=True), timestamp_type(None)
    ('timestamptz_ns[+09:00]', 'timestamp')
    """
    unit = "_ns" if nanoseconds else ""
    return f"timestamp{unit}" if zone is None else f"timestamptz{unit}[{zone}]"


def has_nanoseconds(type: Type) -> bool:
    return type.partition("[")[0].endswith("_ns")


def _is_zoned(type: object) -> bool:
    return isinstance(type, str) and zone_of(type) is not None


class _Times(Collection[Type]):
    """Contains every type of date or time. Iterating gives only those without a zone, as the zones are countless."""

    def __contains__(self, type: object) -> bool:
        return type in _UNZONED_TIMES or _is_zoned(type)

    def __iter__(self) -> Iterator[Type]:
        return iter(_UNZONED_TIMES)

    def __len__(self) -> int:
        return len(_UNZONED_TIMES)


class _Dtypes(dict[Type, np.dtype[Any]]):
    """Also answers for the types with a zone, which it does not list."""

    def __contains__(self, type: object) -> bool:
        return super().__contains__(type) or _is_zoned(type)

    def __missing__(self, type: Type) -> np.dtype[Any]:
        if not _is_zoned(type):
            raise KeyError(type)
        return self[timestamp_type(None, has_nanoseconds(type))]


TIMES: Collection[Type] = _Times()

DTYPES: dict[Type, np.dtype[Any]] = _Dtypes(
    {
        **{name: np.dtype(name) for name in NUMBERS},
        **dict.fromkeys(TIMES, np.dtype("M8[us]")),
        "date": np.dtype("M8[D]"),
        "timestamp_ns": np.dtype("M8[ns]"),
        "interval": np.dtype("m8[us]"),
        "interval_ns": np.dtype("m8[ns]"),
        "text": np.dtype(object),
    }
)
