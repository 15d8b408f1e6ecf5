"""Values and tables as plain text."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any

from arraydb_operators.expressions.python_values import duration_text

from ...runtime.printable import printable

TABLE_ROWS = 100
_MIDNIGHT = " 00:00:00"


def cell_text(value: Any, digits: int = 8) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, timedelta):
        return duration_text(value)
    return "NULL" if value is None else f"{value:.{digits}g}" if isinstance(value, float) else printable(str(value))


def without_midnight(labels: Sequence[str]) -> list[str]:
    """Shorten times to dates, if all of them are at midnight."""
    dated = all(each.endswith(_MIDNIGHT) for each in labels if ":" in each)
    return [each.removesuffix(_MIDNIGHT) if dated else each for each in labels]


def table_lines(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """The header and the first rows, in aligned columns."""
    first = list(islice(rows, TABLE_ROWS + 1))
    cells = [list(map(cell_text, row)) for row in (columns, *first[:TABLE_ROWS])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = [str.ljust if isinstance(value, str) else str.rjust for value in (first or [columns])[0]]
    for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
        yield "  ".join(align(cell, width) for align, cell, width in zip(aligned, row, widths, strict=True)).rstrip()
    if len(first) > TABLE_ROWS:
        yield f"(the first {TABLE_ROWS} rows; the csv and json formats give them all)"
