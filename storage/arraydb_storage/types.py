"""The types of values, and the NumPy type that holds each."""

from typing import Any

import numpy as np

Type = str

NUMBERS = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64")
"""All that a stored attribute can be. Labels and the columns of a query can also be text or times."""

CALENDARS = {"timestamp_360_day": (30,) * 12, "timestamp_noleap": (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)}
"""The lengths of the months. These times count microseconds from 1970-01-01 of their own calendar."""

TIMES = ("date", "timestamp", "timestamp_ns", *CALENDARS)

DTYPES: dict[Type, np.dtype[Any]] = {
    **{name: np.dtype(name) for name in NUMBERS},
    **dict.fromkeys(TIMES, np.dtype("M8[us]")),
    "date": np.dtype("M8[D]"),
    "timestamp_ns": np.dtype("M8[ns]"),
    "text": np.dtype(object),
}
