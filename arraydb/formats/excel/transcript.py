"""Spelling the cells of a worksheet as lines of CSV, one for each row, from which the same values are read back."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, time, timedelta
from functools import lru_cache
from typing import Any

from arraydb_operators.expressions.durations import clock_text
from arraydb_storage import DataError

from ..csv.spellings.appearance import is_value
from ..options import ReadOptions
from ..spreadsheet_escaping import NULL, guarded
from .survey import Cell, Survey, Worksheet, cell_name

_NEEDS_QUOTES = re.compile(r'[",\r\n]|^[\s\ufeff]|\s$')
_EXACT = float(1 << 53)


class Transcript:
    def __init__(self, cells: Any, worksheet: Worksheet, survey: Survey, options: ReadOptions) -> None:
        """`cells` is calamine's sheet."""
        self._cells, self._worksheet, self._survey, self._options = cells, worksheet, survey, options
        self._left = cells.start[1] if cells.start else 0
        self._height = cells.end[0] + 1 if cells.end else 0
        self._midnights = set[Cell]()
        self.merged = 0
        """How many merged ranges had their value repeated."""

    def lines(self) -> Iterator[bytes]:
        for cell in self._survey.uncalculated:
            if cell is None or self._is_read(cell[0]):
                raise self._error(
                    cell,
                    "holds a formula that has never been calculated; open the workbook in Excel, or recalculate it "
                    "in LibreOffice, and save it",
                )
        if None in self._survey.long_integers:
            raise self._error(None, "holds an integer of over 15 digits, which may be rounded; store it as text")
        starting, active = defaultdict(list), list[tuple[int, int, int, str]]()
        for (top, left), (bottom, right) in self._cells.merged_cell_ranges:
            starting[top].append((left - self._left, right - self._left, bottom))
        # calamine's rows begin at the top of the sheet, and at its first column that is in use.
        rows = self._cells.iter_rows(preserve_errors=True, empty_as_none=True) if self._height else ()
        for row, values in enumerate(rows):
            fields = [
                repr(value) if type(value) is float and value % 1 else self._field(value, (row, column))
                for column, value in enumerate(values, self._left)
            ]
            for left, right, bottom in starting.pop(row, ()):
                if 0 <= left < len(fields) and fields[left]:
                    is_title = right > left and isinstance(values[left], str) and sum(map(bool, fields)) == 1
                    if not is_title or any(row <= each[2] for each in active):
                        active.append((left, min(right + 1, len(fields)), bottom, fields[left]))
                        self.merged += 1
            for start, stop, _, field in (active := [each for each in active if row <= each[2]]):
                fields[start:stop] = [field] * (stop - start)
            yield (",".join(fields) + "\n" if any(fields) else "\n").encode()
        for cell in self._worksheet.negative_cells() if self._midnights else ():
            if cell in self._midnights:
                raise self._error(cell, "holds a time before Excel's first date; store it as text")

    def _field(self, value: Any, cell: Cell) -> str:
        if value is None:
            return ""
        if isinstance(value, str):
            # The values of a matrix must be numbers, so there they are read even if they are stored as text.
            is_literal = value not in self._options.missing and not (self._options.matrix and cell[1] > self._left)
            return _text(value, is_literal)
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, int | float):
            return str(int(value)) if abs(value) < _EXACT else self._survey.long_integers.get(cell, repr(value))
        if isinstance(value, timedelta):
            rest = value % timedelta(1) // timedelta(microseconds=1)
            return f"{value.days} days {'+' * (value.days < 0)}{clock_text(1000 * rest)}"
        if isinstance(value, date | time):
            if value == time() and self._is_read(cell[0]):
                self._midnights.add(cell)
            return value.isoformat()
        if value.value == "#N/A" or value.value in self._options.missing or not self._is_read(cell[0]):
            return NULL
        raise self._error(
            cell, f"holds the error {value.value}; correct it, or read it as NULL with missing '{value.value}'"
        )

    def _is_read(self, row: int) -> bool:
        footer = self._options.footer
        return row >= (self._options.skip or 0) and not (footer and row >= self._height - footer)

    def _error(self, cell: Cell | None, complaint: str) -> DataError:
        return DataError(f"{f'cell {cell_name(cell)}' if cell else 'a cell'} of sheet '{self._cells.name}' {complaint}")


@lru_cache(1 << 12)
def _text(text: str, is_literal: bool) -> str:
    """With `is_literal`, text that looks like a number or a date is escaped, so that it stays text."""
    if text.startswith("'") or text == NULL or (is_literal and is_value(text)):
        text = guarded(text, typed=True)
    if not text.strip():
        return ""
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
