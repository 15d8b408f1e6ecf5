"""Describing a file's rows of values from the first few of them: their width, and what each column looks like."""

from collections.abc import Sequence
from typing import NamedTuple

from ..spellings.appearance import VALUES, Appearance, appearance, is_value, usual_appearance
from .records import Record

_ROWS = 12


class Body(NamedTuple):
    width: int
    """The number of columns, without blank ones at the end."""
    columns: list[Appearance]
    has_words: list[bool]
    """Whether each column holds some text, as a column of numbers with the odd `n.d.` does."""
    double_spaced: bool
    """Whether blank lines stand between rows, so that one more does not mark the end of the values."""

    @property
    def has_values_first(self) -> bool:
        """Whether the first column holds numbers or times, so that a line which begins with a word stands out."""
        return self.columns[0] in VALUES

    def fits(self, record: Record) -> bool:
        """Whether the record has a field for each column, and no more."""
        return record.extent <= self.width <= len(record.fields)

    def count_values(self, record: Record) -> int:
        """How many of the record's fields are values in columns of values."""
        return sum(is_value(field) for field, kind in zip(record.fields, self.columns, strict=False) if kind != "text")


def first_rows(records: Sequence[Record], width: int) -> list[Record]:
    """Return the first few rows, from the first to the last that holds a value.

    Stop at a blank line that may begin a log.
    """
    rows: list[Record] = []
    without_values: list[Record] = []
    for record in records:
        if len(rows) >= _ROWS or (rows and _is_set_apart(record, rows[-1], (without_values or rows)[-1])):
            break
        if record.extent <= width <= len(record.fields):
            if any(map(is_value, record.fields)):
                rows += [*without_values, record]
                without_values = []
            elif rows:
                without_values.append(record)
    return rows


def _is_set_apart(record: Record, last_row: Record, before: Record) -> bool:
    return record.first > before.last + 1 and appearance(record.fields[0]) == "text" and is_value(last_row.fields[0])


def describe_body(rows: Sequence[Record], width: int) -> Body:
    looks = [[appearance(row.fields[at]) for row in rows] for at in range(width)]
    double_spaced = len(rows) > 1 and rows[1].first > rows[0].last + 1
    return Body(width, list(map(usual_appearance, looks)), ["text" in each for each in looks], double_spaced)
