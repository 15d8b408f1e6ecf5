"""Parsing and writing dates and times in the spellings that people use."""

import re
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arraydb_operators.expressions import calendars, zones
from arraydb_operators.relational.tables.arrow import from_arrow
from arraydb_storage import DataError, Vector
from arraydb_storage.schema.types import DTYPES, Type, has_nanoseconds
from arraydb_storage.schema.values import Values

from .numbers import any_contains

_MONTHS = "january february march april may june july august september october november december"
_NAME = "|".join([*_MONTHS.split(), "sept", *(name[:3] for name in _MONTHS.split())])
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?P<half>[ap]m)? ?"
    r"(?P<zone>z|utc|(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?(?::(?P<seconds>\d\d))?)?)?"
)
_OFFSET = r"(?i)(?::\d\d[\d.,]* ?(?:[ap]m)? ?(?P<offset>z|utc|[-+][\d:]+))?$"
_YEAR = r"(?P<year>\d{4})"
SPELLINGS = {
    "year first": rf"(?P<year>\d{{4,6}}|-\d{{3,6}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_CLOCK}",
    "dotted": rf"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}{_CLOCK}",
    "day and name": rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month>{_NAME})[.,]?[- /]?{_YEAR}{_CLOCK}",
    "name and day": rf"(?P<month>{_NAME})\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ]{_YEAR}{_CLOCK}",
    "day first": rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_YEAR}{_CLOCK}",
    "month first": rf"(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/]{_YEAR}{_CLOCK}",
}
KINDS = {
    **{name: pattern for name, pattern in SPELLINGS.items() if name not in ("day first", "month first")},
    "day first": rf"(1[3-9]|[23]\d)[-/]\d\d?[-/]\d{{4}}{_CLOCK}",
    "month first": rf"\d\d?[-/](1[3-9]|[23]\d)[-/]\d{{4}}{_CLOCK}",
    "either first": SPELLINGS["day first"],
    "short year": rf"(\d\d?/\d\d?/|\d\d[-.]\d\d[-.]|\d\d?[- ]({_NAME})[- ])\d\d{_CLOCK}",
}
"""The kinds of date, by what a value reveals about its spelling. The first pattern that matches counts."""


def parse(texts: pa.Array, spellings: list[str], type: Type) -> tuple[Values, Values]:
    """Return the times, and which of them are times of that type at all.

    A time that names its offset becomes an instant in UTC. One that does not is read in the type's zone, if it has one.
    """
    times, valid = np.zeros(len(texts), DTYPES[type]), np.zeros(len(texts), bool)
    for spelling in spellings:
        found = pc.extract_regex(pc.utf8_lower(texts), f"^{SPELLINGS[spelling]}$")
        where = found.is_valid().to_numpy(zero_copy_only=False)
        if where.any():
            times[where], valid[where] = _times(found.drop_null(), type, named="name" in spelling)
    return times, valid


def to_times(texts: pa.Array, spellings: list[str], type: Type) -> Vector:
    coded = pc.dictionary_encode(texts)
    times, valid = parse(coded.dictionary, spellings, type)
    if not valid.all():
        raise DataError(f"'{coded.dictionary[int(valid.argmin())]}' is not a valid {type}")
    numbers, null = from_arrow(coded.indices, "int64")
    return Vector(np.append(times, np.zeros(1, times.dtype))[numbers], null)


def _times(found: pa.StructArray, type: Type, *, named: bool) -> tuple[Values, Values]:
    def number(name: str) -> Values:
        return np.asarray(pc.utf8_lpad(found.field(name), 1, "0").cast(pa.int64()))

    def equals(name: str, text: str) -> Values:
        return np.asarray(pc.equal(found.field(name), text))

    if named:
        short = pa.array([name[:3] for name in _MONTHS.split()])
        month = np.asarray(pc.index_in(pc.utf8_slice_codeunits(found.field("month"), 0, 3), short), np.int64) + 1
    else:
        month = number("month")
    year, day, hour, minute, second = map(number, ("year", "day", "hour", "minute", "second"))
    valid = calendars.is_date(year, month, day, type)
    valid &= (hour * 3600 + minute * 60 + second <= 86_400) & (minute < 60) & (second < 60)
    valid &= (number("hours") < 24) & (number("minutes") < 60)
    if has_nanoseconds(type):
        valid &= (year > 1677) & (year < 2262)
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "pm"))
    offset = (number("hours") * 60 + number("minutes")) * 60 + number("seconds")
    second = second - np.where(equals("sign", "-"), -offset, offset)
    nanosecond = np.asarray(pc.utf8_rpad(found.field("fraction"), 9, "0").cast(pa.int64()))
    microsecond = ((hour * 60 + minute) * 60 + second) * 10**6 + nanosecond // 1000
    times = calendars.join(calendars.Fields(np.where(valid, year, 1970), month, day, microsecond), type)
    if has_nanoseconds(type):
        times = times + (nanosecond % 1000).astype("m8[ns]")
    return np.where(equals("zone", ""), zones.from_local(times, type), times), valid


def first_of_each_offset(texts: pa.Array) -> dict[str, str]:
    """The first of the times with each offset from UTC, which is spelled "+09:00", or "UTC", or "" if it has none.

    >>> list(first_of_each_offset(pa.array(["2024-01-01", "2024-01-01T09:00+0900", "2024-01-01 00:00Z"])))
    ['', '+09:00', 'UTC']
    """
    if not any_contains(texts, r"(?i)(z|utc|:.*[-+][\d:]+)$"):  # Searching is far faster than extracting.
        return {"": texts[0].as_py()}
    endings = pc.extract_regex(texts, _OFFSET).field("offset")
    found: dict[str, str] = {}
    for ending in endings.unique().to_pylist():
        digits = re.sub(r"\D", "", ending or "").ljust(4, "0")
        offset = "" if not ending else f"{ending[0]}{digits[:2]}:{digits[2:4]}" if int(digits) else "UTC"
        found.setdefault(offset, texts[pc.index(endings, ending).as_py()].as_py())
    return found


def respelled(text: str, dateformat: str) -> str | None:
    """Convert a time in `dateformat` to ISO format. Return `None` if the text does not fit that format."""
    try:
        time = datetime.strptime(text, dateformat)
    except ValueError:
        return None
    return time.isoformat()


def from_times(vector: Vector, type: Type) -> pa.Array:
    """Convert times to text, with the year first."""
    values = vector.values if vector.null is None else np.where(vector.null, np.zeros(1, DTYPES[type]), vector.values)
    times, numbers = np.unique(values, return_inverse=True)
    return pa.array(calendars.to_text(times, type), pa.string()).take(pa.array(numbers, mask=vector.null))
