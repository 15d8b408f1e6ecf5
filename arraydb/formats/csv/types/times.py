"""Inferring the type of a column of dates or times: its calendar, its precision and its zone."""

import pyarrow as pa

from arraydb_operators.expressions.calendars import GREGORIAN_START
from arraydb_storage import QueryError
from arraydb_storage.schema.types import Type, timestamp_type

from ...labelling import CALENDAR_TYPES
from ...options import ReadOptions
from ..parsing.sheet_reader import Sheet
from ..parsing.value_location import LocatedValue
from ..spellings import dates
from ..spellings.numbers import any_contains


class TimeEvidence:
    """What the times of one column have shown so far."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._calendar_type = CALENDAR_TYPES[options.calendar]
        self._has_clock = self._has_nanoseconds = self._has_julian_dates = False
        self._offsets: dict[str, LocatedValue] = {}
        self._impossible: LocatedValue | None = None

    def see(self, kind: str, texts: pa.Array, sheet: Sheet | None, columns: slice | None, *, formatted: bool) -> None:
        """All the texts are of one kind in `dates.KINDS`. If they are `formatted`, the option dateformat fits them."""
        self._has_clock |= any_contains(texts, ":")
        self._has_nanoseconds |= any_contains(texts, r":\d\d[.,]\d{6}0*[1-9]")
        if not formatted:
            self.see_offsets(texts, sheet, columns)
        if self._calendar_type == "timestamp_standard":
            times, valid = dates.parse(texts, list(dates.SPELLINGS), self._calendar_type)
            self._has_julian_dates |= bool((times[valid] < GREGORIAN_START).any())
        if kind in dates.SPELLINGS and not self._impossible:
            valid = dates.parse(texts, [kind], self._calendar_type)[1]
            if not valid.all():
                self._impossible = LocatedValue(texts[int(valid.argmin())].as_py(), sheet, columns)

    def see_offsets(self, texts: pa.Array, sheet: Sheet | None, columns: slice | None) -> None:
        for offset, text in dates.first_of_each_offset(texts).items():
            self._offsets.setdefault(offset, LocatedValue(text, sheet, columns))

    def settle(self, *, formatted: bool) -> Type:
        options = self._options
        if self._impossible and not formatted:
            raise self._impossible.error(
                f"is no time of the {options.calendar} calendar; correct it, or give its own, as in calendar '360_day'"
            )
        # Since 1582 the standard calendar is the one that timestamps are in.
        if self._has_julian_dates or self._calendar_type not in ("timestamp", "timestamp_standard"):
            self._refuse_zones()
            return self._calendar_type
        has_clock = any(f"%{x}" in (options.dateformat or "") for x in "HIMSXcz") if formatted else self._has_clock
        return timestamp_type(self._zone(), self._has_nanoseconds and not formatted) if has_clock else "date"

    def _refuse_zones(self) -> None:
        calendar = self._options.calendar
        if self._options.timezone:
            raise QueryError(f"times of the {calendar} calendar have no zone; leave out calendar or timezone")
        for offset, located in self._offsets.items():
            if offset not in ("", "UTC"):
                raise located.error(f"has an offset, which times of the {calendar} calendar cannot keep; remove it")

    def _zone(self) -> str | None:
        """Return the column's zone. If its offsets differ they do not identify one, so it is UTC."""
        if self._options.timezone or len(self._offsets) == 1:
            return self._options.timezone or next(iter(self._offsets)) or None
        if self._offsets.keys() - {"", "UTC"}:
            first, second, *_ = self._offsets.values()
            first.notice(
                f"and {first.beside(second)} differ in their offsets, so the column is in UTC, and so are its days and "
                "hours; name its zone, as in timezone 'Europe/Oslo'"
            )
        return None if "" in self._offsets or not self._offsets else "UTC"
