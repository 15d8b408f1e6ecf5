"""Converting a parameter or an option so that it can be sent to a server.

Small values are sent whole, and others as plans.
"""

import os
from collections.abc import Mapping
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from arraydb_operators.expressions.python_values import NanosecondValue, is_missing, with_nanoseconds

from ...planner.binder.operands import COPIED_BYTES, as_array, as_step
from ...planner.binder.parameters import plain_number
from ...planner.binder.sources import resolved
from ...planner.logical.plans import Step
from ...runtime.engine import Engine
from ..protocol.codec import CalendarTime

_LIST_BYTES = 1 << 28
"""Vectors up to this size are sent whole, since they may be labels or the members of IN, which cannot be plans."""


def sendable(value: Any, engine: Engine, name: str = "the array") -> Any:
    value = plain_number(value) if isinstance(value, Decimal | Fraction) else value
    value = None if is_missing(value) else with_nanoseconds(value)
    if value is None or isinstance(
        value, bool | int | float | str | date | timedelta | range | np.generic | NanosecondValue
    ):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value := as_step(value), Step):
        return value
    if isinstance(value, list | tuple | set):
        items = [sendable(each, engine, name) for each in value]
        return tuple(items) if isinstance(value, tuple) else items
    if type(value) is dict and not any(hasattr(each, "shape") for each in value.values()):
        return {key: sendable(each, engine, name) for key, each in value.items()}
    if hasattr(value, "calendar") and not isinstance(value, Mapping) and not hasattr(value, "shape"):
        return CalendarTime(value.calendar, str(value))
    if type(value) is np.ndarray and not value.dtype.names:
        if value.dtype == object:
            return np.fromiter(sendable(value.ravel().tolist(), engine), object, value.size).reshape(value.shape)
        if value.dtype.kind not in "biuf" or value.nbytes <= (_LIST_BYTES if value.ndim == 1 else COPIED_BYTES):
            return value
    if getattr(value, "shape", None) == () and not isinstance(value, np.ndarray):
        return sendable(np.asarray(value), engine, name)  # Such as a mean from xarray, which a formula can use.
    if isinstance(plan := resolved(value, engine, name), Step):
        return plan
    if isinstance(value, np.ndarray) or not np.ndim(value):
        return as_array(value, name)
    return sendable(np.asarray(value), engine, name)
