"""A file's fields as Arrow's text, a stretch of lines at a time."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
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
from .footer import end_of_last_row, find_log
from .layout import find_layout
from .numerals import any_contains
from .paired import first_unpaired, scan_labels
from .parallel_batches import in_parallel_batches
from .records import Record, ends_inside_quotes, lines_of, lines_to_closing_quote, records

_LONGEST_LOG = 1 << 21
"""In characters. More lines that do not look like rows are read as rows all the same, and refused if they are not."""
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
    def __init__(self, source: Source, options: ReadOptions, *, matrix: bool) -> None:
        self.source, self._encoding, self._footer = source, options.encoding, options.footer
        with source.text(options.encoding) as file:
            self.layout = layout = find_layout(file, options, matrix=matrix)
        self.header = layout.header.fields[: layout.width] if layout.header else None
        """A field for each column that `stretches` gives."""
        self.units = layout.units
        if layout.scans:
            self.header, self.units = ["", *scan_labels(layout.scans)], [layout.units[0], *layout.units[1::2]]
        self.width = len(self.units)
        self.log: Sequence[Record] = ()
        """The lines that were passed over below the values. They are known once the file has been read."""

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
            for result in in_parallel_batches(apply, self._cut(file, size, run), _GROWTH * size, run):
                if isinstance(result, DataError):
                    raise result
                yield from result

    def _cut(self, file: TextIO, size: int, run: Run) -> Iterator[_Stretch]:
        """Cut the lines of values into stretches. Lines that may be a log wait until a row or the end follows them."""
        layout, above, waiting = self.layout, self.layout.skipped, ""
        last_line = self._count_lines() - self._footer if self._footer else None
        deque(islice(file, above), 0)
        while text := self._whole_records(file, size, above, run):
            end = len(text) if self._footer is not None else end_of_last_row(text, layout)
            if not end and len(waiting) < _LONGEST_LOG:
                waiting += text
                continue
            data, waiting = (waiting + text[:end]).encode(), text[end:]
            count = _count_line_ends(data)
            if last_line is not None and above + count >= last_line:
                yield _Stretch(_first_lines(data.decode(), last_line - above).encode(), above)
                return
            yield _Stretch(data, above)
            above += count
        if tail := list(records(lines_of(waiting), layout.delimiter, above)):
            self.log = find_log(tail, above, layout)
            yield _Stretch(
                (_first_lines(waiting, self.log[0].first - 1 - above) if self.log else waiting).encode(), above
            )

    def _count_lines(self) -> int:
        with self.source.text(self._encoding) as file:
            return sum(1 for _ in file)

    def _whole_records(self, file: TextIO, size: int, above: int, run: Run) -> str:
        text, delimiter = file.read(size) + file.readline(), self.layout.delimiter
        # Finding a quote is far faster than counting them, and counting is far faster than parsing.
        if '"' not in text or text.count('"') % 2 == 0 or not ends_inside_quotes(text, delimiter):
            return text
        parts, room = [text], max(_LONGEST_LOG, run.reservation.pool.capacity // _GROWTH)
        for line in lines_to_closing_quote(iter(file.readline, ""), delimiter):
            parts.append(line)
            if (room := room - len(line)) < 0:
                break
        if len(parts) == 1 or ends_inside_quotes('"' + parts[-1], delimiter):
            opening = deque(records(lines_of(text), delimiter, above), 1)
            raise DataError(
                f"a quote that opens on line {opening[0].first if opening else above + 1} is not closed"
                + (" within what memory_limit allows; correct it, or raise the limit" if room < 0 else "; correct it")
            )
        return "".join(parts)

    def _columns(self, stretch: _Stretch) -> list[pa.Array]:
        columns = self._parse_with_arrow(stretch.data) or self._parse_slowly(stretch)
        if pc.any(pc.equal(columns[0], "")).as_py():
            filled = reduce(pc.or_, (pc.not_equal(each, "") for each in columns))
            columns = [each.filter(filled) for each in columns]
        if not self.layout.scans:
            return columns
        if unpaired := first_unpaired(columns):
            at, label = unpaired
            rows = records(lines_of(stretch.data.decode()), self.layout.delimiter, stretch.above)
            row = next(each for each in rows if each.fields[at] == label != each.fields[0])
            raise DataError(
                f"each scan has a pair of columns, but line {row.first} has the labels {shown(row.fields[0])} and "
                f"{shown(label)}, so the scans are not on one grid; give matrix false to read the columns as they are"
            )
        return [columns[0], *columns[1::2]]

    def _parse_with_arrow(self, data: bytes) -> list[pa.Array] | None:
        """Return `None` for the stretches that only `_parse_slowly` reads correctly."""
        layout = self.layout
        if layout.fields < layout.width:
            return None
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
        if not len(table) or any(pc.any(pc.not_equal(each, "")).as_py() for each in table.columns[layout.width :]):
            return None
        columns = list(table.combine_chunks().to_batches()[0].columns[: layout.width])
        if data.isascii() and not any(each in data for each in _SPACES if chr(each) != layout.delimiter):
            return columns
        return _trimmed(columns, data, layout.delimiter)

    def _parse_slowly(self, stretch: _Stretch) -> list[pa.Array]:
        """For rows of uneven length, which Arrow refuses without saying where they are."""
        width, rows = self.layout.width, []
        for record in records(lines_of(stretch.data.decode()), self.layout.delimiter, stretch.above):
            if not record.extent <= width <= len(record.fields):
                raise DataError(
                    f"line {record.first}, {shown(self.layout.delimiter.join(record.fields))}, has "
                    f"{len(record.fields)} fields instead of {width}; correct or remove it, give delimiter, or pass "
                    "over lines with skip (above the header), notes (below it) or footer (at the end)"
                )
            rows.append(record.fields)
        return [pa.array([row[at] for row in rows], pa.string()) for at in range(width)]

    def line_of(self, value: str, columns: slice | None) -> int:
        """Where a value first stands in some columns or, without any, in the header. Only an error needs to know."""
        if columns is not None:
            with self.source.text(self._encoding) as file:
                lines = islice(file, self.layout.skipped, None)
                for record in records(lines, self.layout.delimiter, self.layout.skipped):
                    fields = [record.fields[0], *record.fields[1::2]] if self.layout.scans else record.fields
                    if value.strip() in map(str.strip, fields[columns]):
                        return record.first
        return self.layout.header.last if self.layout.header else self.layout.skipped


def _trimmed(columns: list[pa.Array], data: bytes, delimiter: str) -> list[pa.Array] | None:
    """Take off the spaces that stand outside quotes, or return `None` if Arrow's fields do not show which those are.

    After an apostrophe, spaces are meant. A matrix has so many columns that they are best treated as one.
    """
    fields, rows = pa.concat_arrays(columns), len(columns[0])
    trimmed = pc.utf8_trim_whitespace(fields)
    if trimmed.equals(fields):
        return columns
    if b'"' in data:
        space, edge = rf"[^\PZ{re.escape(delimiter)}]|[{_controls(delimiter)}]", rf"[\r\n{re.escape(delimiter)}]"
        if not _contains(data, rf"(^|{edge})({space})|({space})({edge}|$)"):
            return columns
        if _contains(data, rf'"({space})|({space})"') or any_contains(fields, r"^[\r\n]|[\r\n]$"):
            return None
    fields = pc.if_else(
        pc.starts_with(pc.utf8_ltrim_whitespace(fields), "'"), pc.utf8_ltrim_whitespace(fields), trimmed
    )
    return [fields.slice(at * rows, rows) for at in range(len(columns))]


def _controls(delimiter: str) -> str:
    """The control characters that count as spaces."""
    return "\t\v\f\x1c\x1d\x1e\x1f\x85".replace(delimiter, "")


def _contains(data: bytes, pattern: str) -> bool:
    return any_contains(pa.array([data], pa.string()), pattern)


def _first_lines(text: str, count: int) -> str:
    return "".join(islice(lines_of(text), max(0, count)))


def _count_line_ends(data: bytes) -> int:
    characters = np.frombuffer(data, np.uint8)
    feeds = characters == ord("\n")
    if b"\r" not in data:
        return int(np.count_nonzero(feeds))
    lone_returns = (characters[:-1] == ord("\r")) & ~feeds[1:]
    return int(np.count_nonzero(feeds) + np.count_nonzero(lone_returns)) + data.endswith(b"\r")
