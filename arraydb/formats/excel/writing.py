"""Exporting a table or a matrix as a workbook of one sheet, a row at a time, with XlsxWriter."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, LimitError, QueryError, Vector
from arraydb_storage.schema.types import DURATIONS, TIMES, Type

from ...options import shown
from ..contents import Gridded, LongForm
from ..csv.spellings.dates import from_times
from ..extras import optional
from ..files.atomic_write import replacing
from ..matrix_export import check_matrix, corner_name, matrix_rows
from ..options import WriteOptions

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 1 << 20, 1 << 14, 32_767
_EPOCH = np.datetime64("1899-12-30")
_FIRST_DAY, _DAY_AFTER_LAST = np.datetime64("1900-03-01"), np.datetime64("10000-01-01")
"""Excel takes 1900 for a leap year, so programs disagree about earlier dates."""
_DAY_MILLISECONDS = 86_400_000
_TIME = "yyyy-mm-dd hh:mm:ss"
_FORMATS = {"date": "yyyy-mm-dd", "timestamp": _TIME, "timestamp_ns": _TIME, **dict.fromkeys(DURATIONS, "[h]:mm:ss")}

_Row = Sequence[Any]
"""Python values, with `None` for NULL."""


class _Number(float):
    """XlsxWriter formats a number with 16 digits, and a float64 may need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self).removesuffix(".0")


def write(path: str, content: Gridded | LongForm, options: WriteOptions, run: Run) -> None:
    xlsxwriter, has_header = optional("xlsxwriter", "formats"), options.header is not False
    if not path.lower().endswith(".xlsx") and not options.format:
        raise QueryError("workbooks are written as .xlsx; use that suffix")
    if isinstance(content, Gridded):
        check_matrix(content, path)
        _check_size(*(length + has_header for length in content.array.shape))
        rows = _matrix(content, has_header, run)
    else:
        _check_size(0, len(content.names))
        rows = _table(content, has_header, run)
    with replacing(path) as temporary, tempfile.TemporaryDirectory(dir=os.path.dirname(temporary), prefix=".") as parts:
        book = xlsxwriter.Workbook(temporary, {"constant_memory": True, "tmpdir": parts, "use_zip64": True})
        try:
            sheet = book.add_worksheet(options.sheet)
        except xlsxwriter.exceptions.InvalidWorksheetName as error:
            raise QueryError(f"{shown(options.sheet)} cannot be the name of a sheet: {error}") from None
        formats = {type: book.add_format({"num_format": pattern}) for type, pattern in _FORMATS.items()}
        with sheet.row_data_fh:  # Otherwise only a workbook that is finished closes this file.
            for row, (types, values) in enumerate(rows):
                _check_size(row + 1, 0)
                _write_row(sheet, row, types, values, formats)
            book.close()


def _write_row(sheet: Any, row: int, types: Sequence[Type], values: _Row, formats: dict[str, Any]) -> None:
    for column, (type, value) in enumerate(zip(types, values, strict=True)):
        if isinstance(value, str):
            sheet.write_string(row, column, value)  # Unlike `write`, this never makes a formula or a link.
        elif isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif value is not None:
            sheet.write_number(row, column, _Number(value), formats.get(type))
        if row < 2 and type in TIMES:  # Excel shows #### for a date that is wider than its column.
            sheet.set_column(column, column, len(_FORMATS.get(type, _TIME)) + 2)
    if all(value is None for value in values):  # A blank row would be skipped when it is read.
        sheet.write_formula(row, 0, "=NA()", None, "#N/A")


def _check_size(rows: int, columns: int) -> None:
    if rows > _MOST_ROWS or columns > _MOST_COLUMNS:
        raise LimitError(
            f"a sheet holds at most {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns, and this has more "
            f"{'rows' if rows > _MOST_ROWS else 'columns'}; take a part, or use .csv or .parquet"
        )


def _table(rows: LongForm, has_header: bool, run: Run) -> Iterator[tuple[Sequence[Type], _Row]]:
    types = rows.table.types
    if has_header:
        yield ["text"] * len(types), _cells(Vector(np.array(rows.names, object)), "text", "the header")
    for batch in rows.table.batches(range(len(types)), run):
        columns = [_cells(batch.vectors[at], types[at], name) for at, name in enumerate(rows.names)]
        for values in zip(*columns, strict=True):
            run.check()
            yield types, values


def _matrix(gridded: Gridded, has_header: bool, run: Run) -> Iterator[tuple[Sequence[Type], _Row]]:
    (attribute,), (down, across) = gridded.schema.attributes, gridded.schema.dimensions
    width, types = across.length, [down.meaning.type] * has_header + [attribute.type] * across.length
    labels, heads = (_cells(each.meaning.vector, each.meaning.type, each.name) for each in (down, across))
    if has_header:
        yield ["text", *[across.meaning.type] * width], [corner_name(gridded.schema) or None, *heads]
    for rows, vector in matrix_rows(gridded, run):
        values = _cells(vector, attribute.type, attribute.name)
        for at, row in enumerate(rows):
            yield types, [labels[row]] * has_header + values[at * width : (at + 1) * width]


def _cells(vector: Vector, type: Type, name: str) -> list[Any]:
    """Convert values to what a cell holds, with times as days. Refuse a value that this would change."""
    if type in TIMES and type not in _FORMATS:  # Excel has no zones, and one calendar.
        return list(from_times(vector, type).to_pylist())
    values, null = vector.values, vector.nulls()
    cells, unfit, cause = values, np.zeros(len(values), bool), ""
    if type == "text":
        unfit, cause = np.array([len(x) > _LONGEST_TEXT for x in values]), f"over {_LONGEST_TEXT:,} characters"
    elif values.dtype.kind in "Mm":
        rounded = values.astype(f"{values.dtype.kind}8[ms]")
        unfit, cause = rounded != values, "times finer than a millisecond"
        if values.dtype.kind == "M":
            unfit |= (rounded < _FIRST_DAY) | (rounded >= _DAY_AFTER_LAST)
            cause, rounded = f"{cause}, or outside March 1900 to 9999", rounded - _EPOCH
        cells = rounded.astype(np.int64) / _DAY_MILLISECONDS
    elif values.dtype.kind == "f":
        unfit, cause = np.isinf(values), "infinities"
    elif values.dtype.itemsize == 8:
        unfit, cause = np.abs(values.astype(np.float64)) >= 1e15, "integers of over 15 digits"
    if (unfit := unfit if null is None else unfit & ~null).any():
        raise DataError(
            f"'{name}' has the value {shown(values[unfit.argmax()])}, and Excel cannot hold {cause}; "
            f"{'' if type == 'text' else 'cast it to text, or '}use .csv or .parquet"
        )
    return list((cells if null is None else np.where(null, np.array(None), cells)).tolist())
