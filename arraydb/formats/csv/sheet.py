"""A file's fields as Arrow's text, a stretch of lines at a time."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import islice
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from arraydb_operators.run import Run
from arraydb_operators.threads import Out
from arraydb_storage import DataError

from ...options import shown
from ..options import ReadOptions
from ..source import Source
from .layout import find_layout, records
from .waves import in_waves

_LONGEST_QUOTE = 1 << 17
"""In characters. A quote that stays open for longer is taken to be part of a value, as in 5" disk."""
_SPACES = b' \t\v\f\x1c\x1d\x1e\x1f"'
"""In ASCII without these no field has a stray space. Quotes can hold a line end."""
_GROWTH = 16
"""The bytes that a character takes at most, as text, fields and values together."""


class _Stretch(NamedTuple):
    data: bytes
    """Whole records, in UTF-8."""
    above: int
    """The lines before it."""


class Sheet:
    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.source, self._encoding = source, options.encoding
        with source.text(options.encoding) as file:
            self.layout = find_layout(file, options)
        header, width = self.layout.header, self.layout.width
        self.header = header.fields[:width] if header else None

    def stretches(self, function: Callable[[list[pa.Array]], Out], run: Run) -> Iterator[Out]:
        """What `function` makes of the columns of each stretch, without blank rows and stray spaces.

        Arrow's own streaming reader is not used, since it reads ahead on other threads, outside the memory limit.
        """
        size = max(1 << 12, min(1 << 22, run.chunk_cells), min(self.layout.width << 8, 4 * run.chunk_cells))

        def apply(stretch: _Stretch) -> list[Out] | DataError:
            try:
                columns = self._columns(stretch)
            except DataError as error:  # The fault to name is the first in the file, not the first that a thread met.
                return error
            return [function(columns)] if len(columns[0]) else []

        with self.source.text(self._encoding) as file:
            for result in in_waves(apply, _stretches(file, self.layout.skipped, size), _GROWTH * size, run):
                if isinstance(result, DataError):
                    raise result
                yield from result

    def _columns(self, stretch: _Stretch) -> list[pa.Array]:
        data, columns = stretch.data, self._parse(stretch)
        if not data.isascii() or any(each in data for each in _SPACES if chr(each) != self.layout.delimiter):
            columns = _trimmed(columns)
        if pc.any(pc.equal(columns[0], "")).as_py():
            filled = reduce(pc.or_, (pc.not_equal(each, "") for each in columns))
            return [each.filter(filled) for each in columns]
        return columns

    def _parse(self, stretch: _Stretch) -> list[pa.Array]:
        layout, data = self.layout, stretch.data
        if layout.padded or layout.fields < layout.width:
            return self._parse_slowly(stretch)
        names = list(map(str, range(layout.fields)))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return self._parse_slowly(stretch)
        if not len(table) or any(pc.any(pc.not_equal(each, "")).as_py() for each in table.columns[layout.width :]):
            return self._parse_slowly(stretch)
        return list(table.combine_chunks().to_batches()[0].columns[: layout.width])

    def _parse_slowly(self, stretch: _Stretch) -> list[pa.Array]:
        """For rows of uneven length, which Arrow refuses without saying where they are."""
        width, rows = self.layout.width, []
        for record in records(io.StringIO(stretch.data.decode(), newline=""), self.layout.delimiter, stretch.above):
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


def _stretches(file: TextIO, above: int, size: int) -> Iterator[_Stretch]:
    deque(islice(file, above), 0)
    while data := _whole_records(file, size).encode():
        yield _Stretch(data, above)
        above += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) or data.count(b"\r")


def _whole_records(file: TextIO, size: int) -> str:
    lines = [file.read(size) + file.readline()]
    quotes, extra = lines[0].count('"') if '"' in lines[0] else 0, 0  # Finding is far faster than counting.
    while quotes % 2 and extra < _LONGEST_QUOTE and (line := file.readline()):
        lines.append(line)
        quotes, extra = quotes + line.count('"'), extra + len(line)
    return "".join(lines)
