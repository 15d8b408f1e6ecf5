"""Printing a result as CSV. Values are spelled as Python spells them, and text is guarded against spreadsheets.

COPY TO has its own spelling, in `formats/csv/writing.py`, because its files must read back with the same types.
"""

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache, partial
from typing import Any, TextIO

from arraydb_operators.expressions.python_values import duration_text, to_python
from arraydb_storage import Vector
from arraydb_storage.schema.types import Type, zone_of

from ...api.result import Result
from ...formats.spreadsheet_escaping import guarded
from ...runtime.printable import printable

_BULK_ROWS = 20_000
"""From this many rows on, Arrow spells the numbers and joins the fields. It is faster, but takes 0.3 s to import."""
_NEEDS_QUOTES = re.compile('[,"\r\n]')


def write_csv(result: Result, out: TextIO) -> None:
    # A blank line would not count as a row, so a lone NULL is written as empty quotes.
    field = partial(_field, null='""' if len(result.columns) == 1 else "", for_terminal=out.isatty())
    print(*map(field, result.columns), sep=",", file=out)
    types = result.types
    for columns in result.column_batches():
        if len(columns[0].values) >= _BULK_ROWS:
            out.write(_bulk_lines(columns, types, field))
        else:
            rows = zip(*map(to_python, columns, types), strict=True)
            out.writelines(",".join(map(field, row)) + "\n" for row in rows)


def _field(value: Any, *, null: str, for_terminal: bool) -> str:
    if not isinstance(value, str):
        return null if value is None else duration_text(value) if isinstance(value, timedelta) else str(value)
    text = printable(guarded(value)) if for_terminal else guarded(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _bulk_lines(columns: Sequence[Vector], types: Sequence[Type], field: Callable[[Any], str]) -> str:
    import pyarrow  # Deferred for start-up time.

    from ...formats.csv.writing import joined_lines, spelled  # Deferred for start-up time.

    fields = []
    for column, type in zip(columns, types, strict=True):
        if column.values.dtype.kind in "iuf":
            fields.append(spelled(*column).fill_null(field(None)))
        else:
            # Python takes the two passes of a clock through a repeated hour for equal, so those are not cached.
            spell = field if zone_of(type) else cache(field)
            fields.append(pyarrow.array(map(spell, to_python(column, type)), pyarrow.string()))
    return str(joined_lines(fields, ","), "utf-8")
