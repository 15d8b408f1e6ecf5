"""Settling a column's type from every value in it, and converting it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from arraydb_operators.run import Run
from arraydb_operators.tables.arrow import from_arrow
from arraydb_storage import DataError, Vector
from arraydb_storage.types import Type

from ..labelling import calendar_type
from ..options import ReadOptions
from ..spreadsheet import MISSING, NULL, unguarded
from . import dates, numerals
from .numerals import match
from .sheet import Sheet
from .sighting import Sighting, notice_total

_KINDS = {**numerals.KINDS, "bool": "true|false", **dates.KINDS}
_OTHER = {".": ",", ",": "."}
_FEW = 256


class Digest(NamedTuple):
    """What a column has to see of a stretch."""

    values: pa.Array
    """They show all that the others would."""
    unshown: int = 0
    """How many numbers they stand for, besides themselves."""


class Column:
    """It sees every value, is settled, and can then convert them."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self.seen = options, dict[str, Sighting]()
        """The first value of each kind."""
        self._blanks = pa.array(["", NULL, *options.missing])
        self._formatted: bool | None = None if options.dateformat else False
        self._faults: dict[str, Sighting] = {}
        self._lowest = self._highest = 0
        self._typed_lead = 0
        """By about how many numbers and dates outnumber other text, as far as the stretch with the first of that."""
        self._clock = self._nanoseconds = self._fractions = self._began_formatted = self._blank = False
        self.type: Type = "float64"
        self._convert: Callable[[pa.Array], Vector] = self._to_numbers
        self._mark, self._spellings = ".", list[str]()

    def digest(self, texts: pa.Array) -> Digest:
        """It changes nothing, so several threads may call it."""
        if self._formatted is False and "text" in self.seen:
            return Digest(texts[:0])
        if self._formatted is False and self.is_numeric and len(texts) > _FEW:
            # A number that stands for NULL must not be the example of its shape.
            texts = self._without_nulls(texts, words=False).fill_null("") if self._options.missing else texts
            if (found := numerals.examples(texts)) is not None:
                return Digest(found, 0 if self._without_nulls(found).null_count else len(texts) - len(found))
        return Digest(texts.unique())

    def see(self, digest: Digest, sheet: Sheet | None = None, columns: slice | None = None) -> None:
        if "text" in self.seen and self._formatted is False:
            return
        left = self._without_nulls(digest.values).drop_null()
        self._blank |= len(left) < len(digest.values)
        count = len(left)
        if self._formatted is not False and count:
            self._began_formatted |= self._respelled(left[0].as_py()) is not None
            unfit = next((each for each in left.to_pylist() if self._respelled(each) is None), None)
            self._formatted = unfit is None
            if unfit is not None:
                self._faults["unformatted"] = Sighting(unfit, sheet, columns)
        for kind, pattern in _KINDS.items():
            if not len(left):
                break
            if len(found := left.filter(matched := match(left, pattern))):
                self.seen.setdefault(kind, Sighting(found[0].as_py(), sheet, columns))
                self._note(kind, found, sheet, columns)
                left = left.filter(pc.invert(matched))
        self._typed_lead += digest.unshown + count - 2 * len(left)
        if len(left):
            self.seen.setdefault("text", Sighting(left[0].as_py(), sheet, columns))

    def _note(self, kind: str, found: pa.Array, sheet: Sheet | None, columns: slice | None) -> None:
        if kind == "long":
            numbers = [int(each[:30]) for each in found.to_pylist()]
            self._lowest, self._highest = min(self._lowest, *numbers), max(self._highest, *numbers)
        elif kind == "integer" and not self._lowest and _any(found, "-"):
            self._lowest = -1
        elif kind.endswith("grouped"):
            self._fractions |= _any(found, f"[{kind[0]}]")
        elif kind in dates.KINDS:
            self._clock |= _any(found, ":")
            self._nanoseconds |= _any(found, r":\d\d[.,]\d{6}0*[1-9]")
            if kind in dates.SPELLINGS and "impossible" not in self._faults:
                valid = dates.parse(found, [kind], calendar_type(self._options.calendar))[1]
                if not valid.all():
                    self._faults["impossible"] = Sighting(found[int(valid.argmin())].as_py(), sheet, columns)

    @property
    def is_numeric(self) -> bool:
        return self.seen.keys() <= numerals.KINDS.keys() and not self._formatted

    @property
    def is_text(self) -> bool:
        """Digits with a zero in front, or too many for an integer, are a code, which a number would change."""
        if self.is_numeric:
            return "code" in self.seen or (self._integer_type() is None and self.seen.keys() <= {"integer", "long"})
        return not (self._formatted or self.seen.keys() <= dates.KINDS.keys() or self.seen.keys() == {"bool"})

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some value proves."""
        return {mark for mark in ".," if self.is_numeric and self.seen.keys() & {mark, f"{mark} grouped"}}

    def settle(self, marks: set[str]) -> None:
        """`marks` are those that the file's columns prove between them."""
        if self._began_formatted and not self._formatted and not self.is_numeric:
            raise self._unformatted()
        if self.is_text:
            self.type, self._convert = "text", self._to_text
            if "text" in self.seen and self._typed_lead > 0:
                self.seen["text"].notice("stands among numbers or dates, which are therefore all read as text")
        elif self.is_numeric:
            self._settle_numbers(marks)
        elif "bool" in self.seen:
            self.type, self._convert = "bool", self._to_bools
        else:
            self._settle_dates()

    def settle_as_values(self, marks: set[str]) -> None:
        """For the body of a matrix, where there is no text."""
        if self.seen.keys() == {"bool"}:
            self.settle(marks)
        elif wrong := [each for kind, each in self.seen.items() if kind not in numerals.KINDS]:
            raise wrong[0].error("is not a number; if it stands for NULL, name it with the option missing")
        else:
            self._settle_numbers(marks)

    def _integer_type(self) -> Type | None:
        if self._lowest >= -(1 << 63) and self._highest < 1 << 63:
            return "int64"
        return "uint64" if self._lowest >= 0 and self._highest < 1 << 64 else None

    def _settle_numbers(self, marks: set[str]) -> None:
        self._mark = mark = self._options.decimal or self._infer_mark(marks)
        for kind in (_OTHER[mark], f"{_OTHER[mark]} grouped"):
            if kind in self.seen:
                raise self.seen[kind].error(f"does not have the decimal mark '{mark}'; correct it, or give decimal")
        floats = self._fractions or not self.seen or self.seen.keys() & {mark, f"{mark} unsure", "float"}
        self.type = "float64" if floats else self._integer_type() or "float64"

    def _infer_mark(self, marks: set[str]) -> str:
        seen, way_out = self.seen, "give decimal '.' or decimal ','"
        if grouped := [mark for mark in ".," if f"{mark} grouped" in seen]:
            return grouped[0]
        point, comma = (seen.get(mark) or seen.get(f"{mark} unsure") for mark in ".,")
        if point and comma:
            raise point.error(f"stands beside {point.beside(comma)}, so the decimal mark is unclear; {way_out}")
        sighting = point or comma
        if self.marks or sighting is None:
            return "," if comma else "."
        if point and "," not in marks and (marks or not point.sheet or point.sheet.layout.delimiter != ";"):
            return "."
        if len(marks) == 1 and comma:
            return next(iter(marks))
        raise sighting.error(f"could have a decimal mark or a separator of thousands; {way_out}")

    def _settle_dates(self) -> None:
        seen, dateformat, calendar = self.seen, self._options.dateformat, self._options.calendar
        if self._formatted:
            self._spellings, self._nanoseconds = ["year first"], False
            self._clock = any(f"%{letter}" in (dateformat or "") for letter in "HIMSXc")
        else:
            self._check_dates()
            self._spellings = [kind for kind in dates.SPELLINGS if kind in seen]
        self._convert, self.type = self._to_times, calendar_type(calendar)
        if self.type == "timestamp":
            self.type = "timestamp_ns" if self._nanoseconds else "timestamp" if self._clock else "date"

    def _check_dates(self) -> None:
        seen, way_out = self.seen, "give its spelling, as in dateformat '%d/%m/%Y' or dateformat '%m/%d/%Y'"
        if "unformatted" in self._faults and seen.keys() != {"year first"}:
            raise self._unformatted()
        if "short year" in seen:
            raise seen["short year"].error("has a year of two digits; give its spelling, as in dateformat '%d/%m/%y'")
        day, month = seen.get("day first"), seen.get("month first")
        if day and month:
            raise day.error(f"has the day first, but {day.beside(month)} has the month first; correct one")
        if "either first" in seen and not (day or month):
            raise seen["either first"].error(f"could have the day or the month first; {way_out}")
        if "impossible" in self._faults:
            raise self._faults["impossible"].error(
                f"is no time of the {self._options.calendar} calendar; correct it, or give calendar '360_day'"
            )

    def _unformatted(self) -> DataError:
        return self._faults["unformatted"].error(f"does not fit dateformat '{self._options.dateformat}'")

    def convert(self, texts: pa.Array) -> Vector:
        return self._convert(texts)

    def _without_nulls(self, texts: pa.Array, *, words: bool = True) -> pa.Array:
        null = pc.is_in(texts, self._blanks)
        return pc.if_else(pc.or_(null, match(texts, MISSING)) if words else null, None, texts)

    def _respelled(self, text: str) -> str | None:
        return dates.respelled(text, self._options.dateformat or "")

    def _to_text(self, texts: pa.Array) -> Vector:
        texts = self._without_nulls(texts, words=False)
        return from_arrow(map_distinct(texts, unguarded) if _any(texts, "^'") else texts, "text")

    def _to_bools(self, texts: pa.Array) -> Vector:
        return from_arrow(pc.equal(pc.utf8_lower(self._without_nulls(texts)), "true"), "bool")

    def _to_numbers(self, texts: pa.Array) -> Vector:
        if self._mark == ".":
            with suppress(pa.ArrowInvalid):  # Most numbers are spelled as Arrow reads them.
                return from_arrow(self._without_nulls(texts, words=False) if self._blank else texts, self.type)
        texts = pc.replace_substring_regex(
            self._without_nulls(texts), rf"^\+|[{numerals.GAPS}{_OTHER[self._mark]}]", ""
        )
        texts = pc.replace_substring(pc.replace_substring(texts, ",", "."), "\N{MINUS SIGN}", "-")
        return from_arrow(texts, self.type)

    def _to_times(self, texts: pa.Array) -> Vector:
        texts = self._without_nulls(texts)
        return dates.to_times(
            map_distinct(texts, self._respelled) if self._formatted else texts, self._spellings, self.type
        )


def survey(sheet: Sheet, columns: Sequence[tuple[Column, slice]], run: Run) -> None:
    """Show each column all of a file's values in its slice of the fields."""

    def digest(stretch: list[pa.Array]) -> tuple[list[Digest], str]:
        return [column.digest(_together(stretch[where])) for column, where in columns], stretch[0][-1].as_py()

    last = ""
    for digests, last in sheet.stretches(digest, run):  # noqa: B007
        for (column, where), each in zip(columns, digests, strict=True):
            column.see(each, sheet, where)
    notice_total(last, sheet)


def _together(columns: Sequence[pa.Array]) -> pa.Array:
    return columns[0] if len(columns) == 1 else pa.concat_arrays(columns)


def map_distinct(texts: pa.Array, function: Callable[[str], Any]) -> pa.Array:
    coded = pc.dictionary_encode(texts)
    return pa.array(list(map(function, coded.dictionary.to_pylist())), pa.string()).take(coded.indices)


def _any(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())
