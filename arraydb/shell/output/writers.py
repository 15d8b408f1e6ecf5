"""Results as text. CSV and JSON stream every row; a table shows the first ones."""

import csv
import json
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from io import StringIO
from math import isinf
from typing import Any, TextIO

from arraydb_operators.expressions.python_values import duration_text, to_python
from arraydb_storage import Vector
from arraydb_storage.schema.types import Type

from ...api.display.text import cell_text
from ...api.result import Result
from ...formats.spreadsheet import as_text
from ...runtime.printable import printable

_BULK_ROWS = 20_000
"""Fewer are not worth importing Arrow for."""


def write_table(result: Result, out: TextIO) -> None:
    print(result.to_text(), file=out)


def write_csv(result: Result, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    field = _printable_field if out.isatty() else _field  # A file or a pipe gets the data as it is.
    writer.writerow(map(field, result.columns))
    types = result.types
    for columns in result.column_batches():
        if len(columns[0].values) < _BULK_ROWS:
            writer.writerows(map(field, row) for row in zip(*map(to_python, columns, types), strict=True))
        else:
            out.write(_csv_lines(columns, types, field))


def _csv_lines(columns: Sequence[Vector], types: Sequence[Type], field: Callable[[Any], Any]) -> str:
    """Arrow spells the numbers, and each other value is spelled once."""
    import pyarrow

    from ...formats.csv.writing import joined_lines, spelled

    @cache
    def other(value: Any) -> str | None:
        csv.writer(line := StringIO(), lineterminator="\n").writerow([field(value), None])
        return line.getvalue().removesuffix(",\n") or None

    fields = [
        spelled(*each)
        if each.values.dtype.kind in "iuf"
        else pyarrow.array(map(other, to_python(each, type)), pyarrow.string())
        for each, type in zip(columns, types, strict=True)
    ]
    return str(joined_lines(fields if fields[1:] else [fields[0].fill_null('""')], ","), "utf-8")


def _field(value: Any) -> Any:
    return duration_text(value) if isinstance(value, timedelta) else as_text(value)


def _printable_field(value: Any) -> Any:
    return printable(as_text(value)) if isinstance(value, str) else _field(value)


def write_json(result: Result, out: TextIO) -> None:
    """An array of objects. JSON has no infinity, so that is written as text."""
    out.write("[")
    encode = json.JSONEncoder(default=cell_text).encode
    for at, row in enumerate(result):
        values = [str(value) if isinstance(value, float) and isinf(value) else value for value in row]
        out.write(("," if at else "") + "\n" + encode(dict(zip(result.columns, values, strict=True))))
    out.write("\n]\n")


WRITERS: dict[str, Callable[[Result, TextIO], None]] = {
    "table": write_table,  # In a terminal, screen.py draws it instead.
    "rows": write_table,
    "csv": write_csv,
    "json": write_json,
}
