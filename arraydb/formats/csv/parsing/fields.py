"""Splitting a stretch of lines into fields, by the fastest method that reads it correctly."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from arraydb_storage import DataError
from arraydb_storage.schema.values import Values

from ....options import shown
from ..layout.detection import CsvLayout
from ..layout.records import lines_of, records
from ..spellings.numbers import any_contains

_SPACES = b' \t\v\f\x1c\x1d\x1e\x1f"'
"""ASCII text without these characters has no spaces to trim. The quote is among them since it can enclose a line end.
"""
_MOST_ARROW_COLUMNS = 1000
"""Arrow's CSV parser takes about 10 kB for each column, however few the rows."""


class TextFields(NamedTuple):
    """The fields of some rows, in one array of strings."""

    texts: pa.Array
    """One column after another."""
    rows: int

    def columns(self, where: slice) -> pa.Array:
        """The fields of some adjacent columns, one column after another."""
        return self.texts[where.start * self.rows : where.stop and where.stop * self.rows]

    def column(self, at: int) -> pa.Array:
        return self.texts.slice(at * self.rows, self.rows)

    def pick(self, columns: Values, rows: Values) -> "TextFields":
        return TextFields(self.texts.take((columns[:, None] * self.rows + rows).ravel()), len(rows))


def split_fields(data: bytes, above: int, layout: CsvLayout) -> TextFields:
    """`data` holds whole records in UTF-8, below `above` lines. Blank rows and spaces outside quotes are dropped."""
    found = None
    if layout.fields >= layout.width:
        found = (_split_with_arrow if layout.fields <= _MOST_ARROW_COLUMNS else _split_unquoted)(data, layout)
    if found and (not data.isascii() or any(each in data for each in _SPACES if chr(each) != layout.delimiter)):
        found = _trimmed(found, data, layout.delimiter)
    found = found or _split_in_python(data, above, layout)
    if not pc.any(pc.equal(found.column(0), "")).as_py():
        return found
    filled = np.asarray(pc.not_equal(found.texts, "")).reshape(layout.width, found.rows).any(axis=0)
    return found if filled.all() else found.pick(np.arange(layout.width), np.flatnonzero(filled))


def _split_with_arrow(data: bytes, layout: CsvLayout) -> TextFields | None:
    """Return `None` if the rows differ in length."""
    names = list(map(str, range(layout.fields)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    chunks = [chunk for column in table.columns for chunk in column.chunks]
    return _without_spare_columns(TextFields(pa.concat_arrays(chunks), len(table)), layout) if len(table) else None


def _split_unquoted(data: bytes, layout: CsvLayout) -> TextFields | None:
    """Return `None` if the rows differ in length or have quotes."""
    if b'"' in data or not (lines := list(filter(None, data.splitlines()))):
        return None
    rows = pc.split_pattern(pa.array(lines, pa.string()), layout.delimiter)
    if (np.asarray(rows.value_lengths()) != layout.fields).any():
        return None
    return _without_spare_columns(_from_rows(rows.flatten(), layout.fields), layout)


def _split_in_python(data: bytes, above: int, layout: CsvLayout) -> TextFields:
    width, texts = layout.width, list[str]()
    for record in records(lines_of(data.decode()), layout.delimiter, above):
        if not layout.body.fits(record):
            raise DataError(
                f"line {record.first}, {shown(layout.delimiter.join(record.fields))}, has {len(record.fields)} fields "
                f"instead of {width}; correct or remove it, give delimiter, or pass over lines with skip (above the "
                "header), notes (below it) or footer (at the end)"
            )
        texts += record.fields[:width]
    return _from_rows(pa.array(texts, pa.string()), width)


def _from_rows(texts: pa.Array, width: int) -> TextFields:
    """`texts` holds one row after another."""
    by_column = np.arange(len(texts), dtype=np.int32).reshape(-1, width).T.ravel()
    return TextFields(texts.take(by_column), len(texts) // width)


def _without_spare_columns(fields: TextFields, layout: CsvLayout) -> TextFields | None:
    """Return `None` unless the columns beyond the table's width are blank."""
    if pc.any(pc.not_equal(fields.columns(slice(layout.width, None)), "")).as_py():
        return None
    return fields._replace(texts=fields.columns(slice(0, layout.width)))


def _trimmed(fields: TextFields, data: bytes, delimiter: str) -> TextFields | None:
    """Take off the spaces that stand outside quotes, or return `None` if the fields do not show which those are."""
    trimmed = pc.utf8_trim_whitespace(fields.texts)
    if trimmed.equals(fields.texts):
        return fields
    if b'"' in data:
        lines, separator = pa.array([data], pa.string()), re.escape(delimiter)
        controls = "\t\v\f\x1c\x1d\x1e\x1f\x85".replace(delimiter, "")
        space, edge = rf"[^\PZ{separator}]|[{controls}]", rf"[\r\n{separator}]"
        if not any_contains(lines, rf"(^|{edge})({space})|({space})({edge}|$)"):
            return fields
        if any_contains(lines, rf'"({space})|({space})"') or any_contains(fields.texts, r"^[\r\n]|[\r\n]$"):
            return None
    if b"'" in data:  # After an apostrophe, spaces belong to the text.
        trimmed = pc.if_else(pc.starts_with(trimmed, "'"), pc.utf8_ltrim_whitespace(fields.texts), trimmed)
    return fields._replace(texts=trimmed)
