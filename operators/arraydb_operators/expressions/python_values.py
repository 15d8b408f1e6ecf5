"""Python's values as vectors, and back. A value that would change on the way is refused."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from arraydb_storage import DataError, Vector
from arraydb_storage.schema.types import CALENDARS, DTYPES, NUMBERS, Type, has_nanoseconds, timestamp_type, zone_of
from arraydb_storage.schema.values import Values, cast_exactly, check_unicode

from . import calendars, durations
from .casts import to_text
from .zones import to_local, tzinfo_of, zone_name

EXACT_IN_A_DOUBLE = 1 << 53
"""A float64 holds every integer up to this size."""
_FIRST_TIME, _LAST_TIME = np.datetime64(datetime.min), np.datetime64(datetime.max)


@dataclass(frozen=True)
class NanosecondValue:
    """A time or a duration that is too fine for `datetime`. It stands for pandas' own on the way to a server."""

    value: np.datetime64 | np.timedelta64
    zone: str | None


def to_python(vector: Vector, type: Type) -> list[Any]:
    """The values of a column as a program gets them. NULL is `None`, and a time that Python cannot hold is text."""
    values, null = vector.values, vector.nulls()
    if values.dtype.kind in "Mm":
        values = values if null is None else np.where(null, np.zeros((), values.dtype), values)
        values = to_text(values, type) if type in CALENDARS else _time_objects(values, type)
    found: list[Any] = (
        values if null is None or not null.any() else np.where(null, np.array(None), values.astype(object))
    ).tolist()
    return found


def _time_objects(values: Values, type: Type) -> Values:
    """`date`, `datetime` or `timedelta` objects. Nanoseconds need pandas' subclasses, and without pandas text."""
    is_time, zone = values.dtype.kind == "M", zone_of(type)
    coarse = values.astype(f"{values.dtype.kind}8[us]") if has_nanoseconds(type) else values
    too_fine, as_text = coarse != values, np.zeros(values.shape, bool)
    if is_time:
        for times in (coarse, to_local(coarse, type)) if zone else (coarse,):
            as_text |= (times < _FIRST_TIME) | (times > _LAST_TIME)
    objects = np.where(as_text, np.zeros((), coarse.dtype), coarse).astype(object)
    rules = tzinfo_of(zone) if zone else None
    if rules:
        objects = np.array([each.replace(tzinfo=UTC).astimezone(rules) for each in objects], object)
    if too_fine.any() and find_spec("pandas"):
        pandas, counts = import_module("pandas"), values[too_fine].view(np.int64).tolist()
        objects[too_fine] = [pandas.Timestamp(each, tz=rules) if is_time else pandas.Timedelta(each) for each in counts]
    else:
        as_text |= too_fine
    if as_text.any():
        objects[as_text] = to_text(values[as_text], type)
    return objects


def beside_nan(values: Values) -> Values:
    """Numbers as float64, so that NaN can stand for the NULLs among them."""
    try:
        return cast_exactly(values, DTYPES["float64"])
    except DataError as error:
        raise DataError(
            f"{error}, which NumPy needs for the NULLs or empty cells beside it; "
            "use to_pandas, to_arrow or fetchall, or replace the NULLs with coalesce"
        ) from None


def vector_of(given: Any) -> tuple[Vector, Type]:
    """From a list or a NumPy array. `None`, NaT, NA and masked values are NULL. No values at all are taken as text."""
    if not isinstance(given, Iterable) or (isinstance(given, np.ndarray) and given.ndim != 1):
        raise _not_a_list(given)
    if isinstance(given, np.ndarray) and given.dtype != object:
        null = np.ma.getmaskarray(given)
        values, type = _from_array(np.asarray(given))
    else:
        items = list(given)
        null = np.fromiter(map(is_missing, items), bool, len(items))
        known = next((item for item, missing in zip(items, null, strict=True) if not missing), "")
        values, type = _from_objects([known if missing else item for item, missing in zip(items, null, strict=True)])
    if values.dtype.kind in "Mm":
        null = null | np.isnat(values)
    if not null.any():
        return Vector(values), type
    return (Vector(np.where(null, np.nan, values)) if values.dtype.kind == "f" else Vector(values, null)), type


def beside_null(vector: Vector) -> Values:
    """Numbers with NaN for NULL if floats hold them exactly, and otherwise objects with `None`."""
    values, null = vector
    if null is None:
        return values
    is_exact = values.dtype.kind in "biu" and (np.abs(values.astype(float)) < 2**53).all()
    return np.where(null, np.nan, values) if is_exact else np.where(null, np.array(None), values.astype(object))


def unconverted(values: Any) -> Any:
    """Another library's vector as NumPy's or, where that would lose a zone or round an integer, as a list."""
    if isinstance(values, np.ndarray) or not hasattr(values, "__array__"):
        return values
    array = np.asarray(values)
    has_numpy_type = isinstance(getattr(values, "dtype", None), np.dtype)
    to_list = getattr(values, "to_pylist", None) or getattr(values, "to_list", None) or getattr(values, "tolist", None)
    may_have_changed = array.dtype.kind == "M" or (array.dtype == np.float64 and np.isnan(array).any())
    return to_list() if to_list and may_have_changed and not has_numpy_type else array


def is_missing(item: Any) -> bool:
    """pandas' NA and NaT are known by name, so that pandas need not be imported."""
    return item is None or item is np.ma.masked or type(item).__name__ in ("NAType", "NaTType")


def _from_array(given: Values) -> tuple[Values, Type]:
    kind = given.dtype.kind
    if kind in "Mm":
        return _from_numpy_times(given)
    type = "text" if kind in "UT" else "float32" if given.dtype == np.float16 else given.dtype.name
    if type not in DTYPES or given.ndim != 1:
        raise _not_a_list(given)
    values = given.astype(DTYPES[type])
    if type == "text":
        check_unicode("".join(values))
    return values, type


def _from_numpy_times(given: Values) -> tuple[Values, Type]:
    unit = np.datetime_data(given.dtype)[0]
    is_fine = unit in ("ns", "ps", "fs", "as")
    if given.dtype.kind == "M":
        type = "date" if unit in ("Y", "M", "W", "D") else timestamp_type(None, is_fine)
    elif unit in ("Y", "M"):
        raise DataError("months and years have no fixed length; give a duration in days or a smaller unit")
    else:
        type = "interval_ns" if is_fine else "interval"
    return cast_times_exactly(given, type), type


def cast_times_exactly(times: Values, type: Type) -> Values:
    """NumPy's times or durations in the unit of `type`. One that would be rounded or overflow is refused."""
    if times.dtype == DTYPES[type]:
        return times.copy()
    try:
        converted = times.astype(DTYPES[type])
        changed = converted.astype(times.dtype).view(np.int64) != times.view(np.int64)
    except OverflowError:
        raise DataError(f"a time or a duration is outside the range of {type}") from None
    if changed.any():
        raise DataError(f"{times[changed][0]} cannot be held as {type}")
    return converted


def _from_objects(items: list[Any]) -> tuple[Values, Type]:
    if all(isinstance(item, str) for item in items):
        check_unicode("".join(items))
        return np.array(items, object), "text"
    if hasattr(items[0], "calendar"):
        return _from_cftime(items)
    if all(isinstance(item, date | timedelta | np.datetime64 | np.timedelta64 | NanosecondValue) for item in items):
        return _from_times(items)
    try:
        values = exact_array(items)
    except DataError:
        raise
    except ValueError:
        raise _not_a_list(items) from None
    if values.dtype.name not in NUMBERS and values.dtype.kind != "f":
        raise _not_a_list(items)
    return _from_array(values)


def exact_array(items: Any) -> Values:
    """`np.asarray`, except that an integer in a list is never rounded to a float."""
    values = np.asarray(items)
    if not isinstance(items, list | tuple) or values.dtype != np.float64:
        return values
    if not (large := np.abs(values) >= EXACT_IN_A_DOUBLE).any():
        return values
    objects = np.array(items, object)
    if all(isinstance(each, int | np.integer) and each >= 0 for each in objects.flat):
        return objects.astype(np.uint64)
    for each in objects[large]:
        if isinstance(each, int | np.integer) and int(float(each)) != int(each):
            raise DataError(
                f"no type holds both {each} and the numbers beside it; convert them all to float to round it"
            )
    return values


def _from_cftime(items: Sequence[Any]) -> tuple[Values, Type]:
    """cftime's times. In the standard calendar they are plain timestamps unless one is Julian."""
    names = {getattr(item, "calendar", None) for item in items}
    type = "timestamp" if names == {"proleptic_gregorian"} else f"timestamp_{items[0].calendar}"
    if len(names) > 1 or type not in DTYPES:
        raise DataError("the values are not all times of one CF calendar")
    times = [calendars.parse(str(item), type) for item in items]
    if wrong := [item for item, time in zip(items, times, strict=True) if time is None]:
        raise DataError(f"'{wrong[0]}' cannot be held as {type}")
    values = np.array(times)
    return values, "timestamp" if type == "timestamp_standard" and values.min() >= calendars.GREGORIAN_START else type


def with_nanoseconds(item: Any) -> Any:
    """A pandas Timestamp or Timedelta that has nanoseconds becomes a `NanosecondValue`. Others stay as they are."""
    if isinstance(item, datetime) and getattr(item, "nanosecond", 0) != 0:
        return NanosecondValue(item.asm8, zone_name(item.tzinfo) if item.tzinfo else None)  # type: ignore[attr-defined]
    if isinstance(item, timedelta) and getattr(item, "nanoseconds", 0) != 0:
        return NanosecondValue(item.asm8, None)  # type: ignore[attr-defined]
    return item


def _to_numpy_time(item: Any) -> tuple[Any, str | None]:
    """NumPy's scalar for a time or a duration, and the name of its zone."""
    if isinstance(item := with_nanoseconds(item), NanosecondValue):
        return item.value, item.zone
    if isinstance(item, timedelta):
        microseconds = item // timedelta(microseconds=1)
        if abs(microseconds) >= 1 << 63:
            raise DataError(f"the duration {item} is outside the range of interval")
        return np.timedelta64(microseconds, "us"), None
    if isinstance(item, datetime) and item.tzinfo and (offset := item.utcoffset()) is not None:
        return np.datetime64(item.replace(tzinfo=None), "us") - np.timedelta64(offset), zone_name(item.tzinfo)
    return np.datetime64(item) if isinstance(item, date) else item, None


def _from_times(items: Sequence[Any]) -> tuple[Values, Type]:
    """Times in several zones take the zone of the first."""
    scalars, zones = zip(*map(_to_numpy_time, items), strict=True)
    if len({zone is None for zone in zones}) > 1:
        raise DataError("some of the times have a time zone and some have none; give a zone to all of them or to none")
    dtypes = {each.dtype for each in scalars}
    if len({dtype.kind for dtype in dtypes}) > 1:
        raise _not_a_list(items)
    types = {_from_numpy_times(np.zeros(0, dtype))[1] for dtype in dtypes}
    type = max(types, key=lambda each: (has_nanoseconds(each), each != "date"))
    values = np.empty(len(scalars), DTYPES[type])
    for dtype in dtypes:
        places = [at for at, each in enumerate(scalars) if each.dtype == dtype]
        values[places] = cast_times_exactly(np.array([scalars[at] for at in places]), type)
    return values, timestamp_type(zones[0], has_nanoseconds(type)) if zones[0] else type


def duration_text(duration: timedelta) -> str:
    """As a cast to text gives it."""
    values, type = _from_times([duration])
    return str(durations.to_text(values, type)[0])


def _not_a_list(given: Any) -> DataError:
    kinds = sorted({type(item).__name__ for item in given}) if isinstance(given, list) else []
    what = f"a list of {' and '.join(kinds)}" if kinds else f"this {type(given).__name__}"
    return DataError(f"{what} is not a list of numbers, of text or of times")
