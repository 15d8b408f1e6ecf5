"""A file's fields as Arrow's text, a stretch of lines at a time."""

import io
from collections import deque
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from arraydb_operators.run import Run
from arraydb_storage import DataError

from ...options import shown
from ..options import ReadOptions
from ..source import Source
from .layout import find_layout, records

_LONGEST_QUOTE = 1 << 17
"""In characters. A quote that stays open for longer is taken to be part of a value, as in 5" disk."""


class Sheet:
    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.source, self._encoding = source, options.encoding
        with source.text(options.encoding) as file:
            self.layout = find_layout(file, options)
        header, width = self.layout.header, self.layout.width
        self.header = header.fields[:width] if header else None

    def stretches(self, run: Run) -> Iterator[list[pa.Array]]:
        """The columns of the rows that are not blank, with stray spaces taken off.

        Arrow's own streaming reader is not used, since it reads ahead on other threads, outside the memory limit.
        """
        size = max(1 << 12, min(1 << 22, run.chunk_cells), min(self.layout.width << 8, 4 * run.chunk_cells))
        with self.source.text(self._encoding) as file:
            deque(islice(file, above := self.layout.skipped), 0)
            while text := _whole_records(file, size):
                run.check()
                columns = _trimmed(self._parse(text, above))
                above += text.count("\n") or text.count("\r")
                blank = pc.equal(columns[0], "")
                if pc.any(blank).as_py():
                    blank = reduce(pc.and_, (pc.equal(each, "") for each in columns))
                    columns = [each.filter(pc.invert(blank)) for each in columns]
                if len(columns[0]):
                    yield columns

    def _parse(self, text: str, above: int) -> list[pa.Array]:
        layout, data = self.layout, text.encode()
        if layout.padded or layout.fields < layout.width:
            return self._parse_slowly(text, above)
        names = list(map(str, range(layout.fields)))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return self._parse_slowly(text, above)
        if not len(table) or any(pc.any(pc.not_equal(each, "")).as_py() for each in table.columns[layout.width :]):
            return self._parse_slowly(text, above)
        return list(table.combine_chunks().to_batches()[0].columns[: layout.width])

    def _parse_slowly(self, text: str, above: int) -> list[pa.Array]:
        """For rows of uneven length, which Arrow refuses without saying where they are."""
        width, rows = self.layout.width, []
        for record in records(io.StringIO(text, newline=""), self.layout.delimiter, above):
            if not record.extent <= width <= len(record.fields):
                raise DataError(
                    f"line {record.first}, {shown(self.layout.delimiter.join(record.fields))}, has "
                    f"{len(record.fields)} fields instead of {width}; correct or remove it, or give delimiter or skip"
                )
            rows.append(record.fields)
        return [pa.array([row[at] for row in rows], pa.string()) for at in range(width)]

    def line_of(self, value: str, columns: slice | None) -> int:
        """Where a value first stands in some columns or, without any, in the header. Only an error needs to know."""
        if columns is not None:
            with self.source.text(self._encoding) as file:
                lines = islice(file, self.layout.skipped, None)
                for record in records(lines, self.layout.delimiter, self.layout.skipped):
                    if value in record.fields[columns]:
                        return record.first
        return self.layout.skipped


def _trimmed(columns: list[pa.Array]) -> list[pa.Array]:
    """After an apostrophe, spaces are meant. A matrix has so many columns that they are best treated as one."""
    fields, rows = pa.concat_arrays(columns), len(columns[0])
    trimmed = pc.utf8_trim_whitespace(fields)
    if trimmed.equals(fields):
        return columns
    fields = pc.if_else(pc.starts_with(fields, "'"), fields, trimmed)
    return [fields.slice(at * rows, rows) for at in range(len(columns))]


def _whole_records(file: TextIO, size: int) -> str:
    lines = [file.read(size) + file.readline()]
    quotes, extra = lines[0].count('"'), 0
    while quotes % 2 and extra < _LONGEST_QUOTE and (line := file.readline()):
        lines.append(line)
        quotes, extra = quotes + line.count('"'), extra + len(line)
    return "".join(lines)
