"""Inferring a column's type from every value in it, and converting its text to that type."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from arraydb_operators.relational.tables.arrow import from_arrow
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, Vector
from arraydb_storage.schema.types import Type

from ...options import ReadOptions
from ...spreadsheet_escaping import MISSING, NULL, unguarded
from ..parsing.fields import TextFields
from ..parsing.sheet_reader import Sheet
from ..parsing.value_location import LocatedValue
from ..spellings import dates, durations
from ..spellings import numbers as numerals
from ..spellings.numbers import any_contains, match
from .decimal_marks import OTHER_MARK, DecimalProof, check_mark, gather_proofs, infer_mark
from .times import TimeEvidence

_KINDS = {**numerals.KINDS, "bool": "true|false", **dates.KINDS, "duration": durations.PATTERN}
_INTEGERS = ("code", "integer", "long", "spaced", ". grouped", ", grouped")
_FEW = 256


class ColumnDigest(NamedTuple):
    """The values of a stretch that matter for inferring the column's type."""

    values: pa.Array
    """Representative values, which have every kind of spelling that the stretch has."""
    unshown: int = 0
    """How many further numbers the representatives stand for."""


class ColumnParser:
    """Parses one column in three steps: `see` examines all its values, `settle` chooses the type, and `convert` parses
    them.
    """

    def __init__(self, options: ReadOptions, *, as_text: bool = False) -> None:
        self._options, self.seen = options, dict[str, LocatedValue]()
        """The first value of each kind."""
        self.marked: dict[Sheet, dict[str, LocatedValue]] = defaultdict(dict)
        """For each file, the first number of each kind that has a point or a comma."""
        self._as_text = as_text
        self._blanks = _blank_spellings(options.missing)
        self._formatted: bool | None = None if options.dateformat else False
        self._faults: dict[str, LocatedValue] = {}
        self._lowest = self._highest = 0
        self._typed_lead = 0
        """Roughly how many more numbers and dates than other texts were seen, up to the first stretch that held other
        text.
        """
        self._times = TimeEvidence(options)
        self._nanoseconds = self._fractions = self._began_formatted = self._blank = False
        self._padded = False
        """Whether some value has spaces around it, inside quotes. Only text keeps them."""
        self.type: Type = "float64"
        self._convert: Callable[[pa.Array], Vector] | None = None
        """The converter, or `None` for numbers, whose conversion depends on each file's decimal mark."""
        self._marks, self._spellings = dict[Sheet, str](), list[str]()

    def digest(self, texts: pa.Array) -> ColumnDigest:
        """Reduce a stretch to its representative values. This changes no state, so several threads may call it."""
        if self._needs_no_more:
            return ColumnDigest(texts[:0])
        if self._formatted is False and self.is_numeric and len(texts) > _FEW:
            # A number that stands for NULL must not be the example of its shape.
            texts = self._without_nulls(texts, words=False).fill_null("") if self._options.missing else texts
            if (found := numerals.examples(texts)) is not None:
                return ColumnDigest(found, 0 if self._without_nulls(found).null_count else len(texts) - len(found))
        return ColumnDigest(texts.unique())

    @property
    def _needs_no_more(self) -> bool:
        return self._as_text or (self._formatted is False and "text" in self.seen)

    def see(self, digest: ColumnDigest, sheet: Sheet | None = None, columns: slice | None = None) -> None:
        if self._needs_no_more:
            return
        trimmed = pc.utf8_trim_whitespace(digest.values)
        self._padded |= not trimmed.equals(digest.values)
        left = self._without_nulls(trimmed).drop_null()
        self._blank |= len(left) < len(digest.values)
        count = len(left)
        if self._formatted is not False and count:
            self._began_formatted |= self._respelled(left[0].as_py()) is not None
            respelled = list(takewhile(bool, map(self._respelled, left.to_pylist())))
            unfit = left[len(respelled)].as_py() if len(respelled) < count else None
            self._formatted = unfit is None
            if unfit is None:
                self._times.see_offsets(pa.array(respelled), sheet, columns)
            else:
                self._faults["unformatted"] = LocatedValue(unfit, sheet, columns)
        for kind, pattern in _KINDS.items():
            if not len(left):
                break
            if len(found := left.filter(matched := match(left, pattern))):
                located = LocatedValue(found[0].as_py(), sheet, columns)
                self.seen.setdefault(kind, located)
                if sheet and kind[0] in ".,":
                    self.marked[sheet].setdefault(kind, located)
                self._note(kind, found, sheet, columns)
                left = left.filter(pc.invert(matched))
        self._typed_lead += digest.unshown + count - 2 * len(left)
        if len(left):
            self.seen.setdefault("text", LocatedValue(left[0].as_py(), sheet, columns))

    def _note(self, kind: str, found: pa.Array, sheet: Sheet | None, columns: slice | None) -> None:
        if kind in _INTEGERS:
            self._note_integers(found, sheet, columns)
        if kind.endswith("grouped"):
            self._fractions |= any_contains(found, f"[{kind[0]}]")
        elif kind in dates.KINDS:
            self._times.see(kind, found, sheet, columns, formatted=bool(self._formatted))
        elif kind == "duration":
            self._nanoseconds |= any_contains(found, r"\.\d{6}0*[1-9]")

    def _note_integers(self, found: pa.Array, sheet: Sheet | None, columns: slice | None) -> None:
        if not self._lowest and any_contains(found, "^[-\N{MINUS SIGN}].*[1-9]"):
            self._lowest = -1
        if len(large := numerals.large_integers(found)):
            numbers = list(map(numerals.to_integer, large.to_pylist()))
            self._lowest, self._highest = min(self._lowest, *numbers), max(self._highest, *numbers)
            if "rounded" not in self._faults and (rounded := numerals.first_rounded(large)):
                self._faults["rounded"] = LocatedValue(rounded, sheet, columns)

    @property
    def is_numeric(self) -> bool:
        return self.seen.keys() <= numerals.KINDS.keys() and not (self._formatted or self._as_text)

    @property
    def is_text(self) -> bool:
        """Whether the column is text.

        Numbers with a leading zero or too many digits are codes, which a numeric type would change.
        """
        if self.is_numeric:
            return "code" in self.seen or (self._integer_type() is None and self.seen.keys() <= {"integer", "long"})
        is_typed = (
            self._formatted or self.seen.keys() <= dates.KINDS.keys() or set(self.seen) in ({"bool"}, {"duration"})
        )
        return self._as_text or not is_typed

    def settle(self, proofs: Mapping[Sheet, DecimalProof]) -> None:
        if self._began_formatted and not self._formatted and not self.is_numeric:
            raise self._unformatted()
        if self.is_text:
            self.type, self._convert = "text", self._to_text
            if "text" in self.seen and self._typed_lead > 0:
                self.seen["text"].notice(
                    "stands among numbers or dates, which are therefore all read as text; if it is not a value, give "
                    "missing, or pass over its line with notes or footer"
                )
        elif self.is_numeric:
            self._settle_numbers(proofs)
        elif "bool" in self.seen:
            self.type, self._convert = "bool", self._to_bools
        elif "duration" in self.seen and not self._formatted:
            self.type, self._convert = "interval_ns" if self._nanoseconds else "interval", self._to_durations
        else:
            self._settle_dates()

    def settle_as_values(self, proofs: Mapping[Sheet, DecimalProof]) -> None:
        """Choose the type of a matrix's values, which must be numbers or booleans."""
        if self.seen.keys() == {"bool"}:
            self.settle(proofs)
        elif wrong := [each for kind, each in self.seen.items() if kind not in numerals.KINDS]:
            raise wrong[0].error(
                "is not a number; if it stands for NULL, name it with the option missing, or pass over its line with "
                "notes or footer"
            )
        else:
            self._settle_numbers(proofs)

    def _integer_type(self) -> Type | None:
        if self._lowest >= -(1 << 63) and self._highest < 1 << 63:
            return "int64"
        return "uint64" if self._lowest >= 0 and self._highest < 1 << 64 else None

    def _settle_numbers(self, proofs: Mapping[Sheet, DecimalProof]) -> None:
        floats = self._fractions or not self.seen or "float" in self.seen
        groups = any(kind.endswith("grouped") for kind in self.seen)
        for sheet, seen in self.marked.items():
            mark = self._options.decimal or infer_mark(
                seen, proofs[sheet], sheet.layout.delimiter, groups_thousands=groups
            )
            check_mark(seen, mark)
            self._marks[sheet] = mark
            floats |= mark in seen or f"{mark} unsure" in seen
        self.type = "float64" if floats else self._integer_type() or "float64"
        if self.type == "float64" and "rounded" in self._faults:
            raise self._faults["rounded"].error(
                "is an integer that a float64 would round, and no integer type holds all the values beside it; "
                "write it with a decimal mark to have it rounded or, in a file of rows, name its column in text_columns"
            )

    def _settle_dates(self) -> None:
        if self._formatted:
            self._spellings = ["year first"]
        else:
            self._check_dates()
            self._spellings = [kind for kind in dates.SPELLINGS if kind in self.seen]
        self._convert, self.type = self._to_times, self._times.settle(formatted=bool(self._formatted))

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

    def _unformatted(self) -> DataError:
        return self._faults["unformatted"].error(f"does not fit dateformat '{self._options.dateformat}'")

    def convert(self, texts: pa.Array, sheet: Sheet) -> Vector:
        if self._padded and self.type != "text":
            texts = pc.utf8_trim_whitespace(texts)
        return self._convert(texts) if self._convert else self._to_numbers(texts, self._marks.get(sheet, "."))

    def _without_nulls(self, texts: pa.Array, *, words: bool = True) -> pa.Array:
        null = pc.is_in(texts, self._blanks)
        return pc.if_else(pc.or_(null, match(texts, MISSING)) if words else null, None, texts)

    def _respelled(self, text: str) -> str | None:
        return dates.respelled(text, self._options.dateformat or "")

    def _to_text(self, texts: pa.Array) -> Vector:
        texts = self._without_nulls(texts, words=False)
        return from_arrow(map_distinct(texts, unguarded) if any_contains(texts, "^'") else texts, "text")

    def _to_bools(self, texts: pa.Array) -> Vector:
        return from_arrow(pc.equal(pc.utf8_lower(self._without_nulls(texts)), "true"), "bool")

    def _to_numbers(self, texts: pa.Array, mark: str) -> Vector:
        if mark == ".":
            with suppress(pa.ArrowInvalid):  # Most numbers are spelled as Arrow reads them.
                return from_arrow(self._without_nulls(texts, words=False) if self._blank else texts, self.type)
        texts = pc.replace_substring_regex(self._without_nulls(texts), rf"^\+|[{numerals.GAPS}{OTHER_MARK[mark]}]", "")
        texts = pc.replace_substring(pc.replace_substring(texts, ",", "."), "\N{MINUS SIGN}", "-")
        return from_arrow(texts, self.type)

    def _to_durations(self, texts: pa.Array) -> Vector:
        return durations.to_durations(self._without_nulls(texts), self.type)

    def _to_times(self, texts: pa.Array) -> Vector:
        texts = self._without_nulls(texts)
        return dates.to_times(
            map_distinct(texts, self._respelled) if self._formatted else texts, self._spellings, self.type
        )


@lru_cache(1)
def _blank_spellings(missing: tuple[str, ...]) -> pa.Array:
    """The columns of a wide file share one array."""
    return pa.array(["", NULL, *missing])


def decimal_proofs(columns: Iterable[ColumnParser]) -> dict[Sheet, DecimalProof]:
    """The decimal marks that each file's columns of numbers prove between them."""
    return gather_proofs(column.marked for column in columns if column.is_numeric)


def kinds_among(texts: pa.Array) -> set[str]:
    """The kinds of value that a reader with no options would find, such as "integer" or "text"."""
    column = ColumnParser(ReadOptions())
    column.see(column.digest(texts))
    return set(column.seen)


def survey(sheet: Sheet, columns: Sequence[tuple[ColumnParser, slice]], run: Run) -> str:
    """Pass all of a file's values to the parser of their columns. Return the first field of the last row."""

    def digest(fields: TextFields) -> tuple[list[ColumnDigest], str]:
        return [column.digest(fields.columns(where)) for column, where in columns], fields.column(0)[-1].as_py()

    last = ""
    for digests, last in sheet.stretches(digest, run):  # noqa: B007
        for (column, where), each in zip(columns, digests, strict=True):
            column.see(each, sheet, where)
    return last


def map_distinct(texts: pa.Array, function: Callable[[str], Any]) -> pa.Array:
    coded = pc.dictionary_encode(texts)
    return pa.array(list(map(function, coded.dictionary.to_pylist())), pa.string()).take(coded.indices)
