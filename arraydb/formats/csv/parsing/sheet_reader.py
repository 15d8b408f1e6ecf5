"""`Sheet`, which reads the body of one CSV file as Arrow strings, in stretches of whole lines."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, TextIO

import numpy as np

from arraydb_operators.runtime.run import Run
from arraydb_operators.runtime.threads import Out
from arraydb_storage import DataError

from ....options import shown
from ...files.source import Source
from ...options import ReadOptions
from ..layout.detection import find_layout
from ..layout.footer import end_of_last_row, find_log
from ..layout.paired_columns import first_unpaired, scan_labels
from ..layout.records import SkippedLines, ends_inside_quotes, lines_of, lines_to_closing_quote, records
from .fields import TextFields, split_fields
from .parallel_batches import fetched_in_parallel

_LONGEST_LOG = 1 << 21
"""In characters. More lines that do not look like rows are read as rows all the same, and refused if they are not."""
_GROWTH = 16
"""The most memory that one character needs, as text, fields and values together."""


class _Stretch(NamedTuple):
    data: bytes
    """Whole records, in UTF-8."""
    above: int
    """The number of lines before the stretch."""


class Sheet:
    """One CSV file and its detected layout."""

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
        self.log: SkippedLines | None = None
        """The lines that were passed over below the values. They are known once the file has been read."""

    def stretches(self, function: Callable[[TextFields], Out], run: Run) -> Iterator[Out]:
        """Yield `function` of the fields of each stretch of lines.

        Blank rows and spaces outside quotes are dropped first.

        Arrow's own streaming reader is not used, since it reads ahead on other threads, outside the memory limit.
        """
        # Short stretches reuse the heap's memory and stay in the cache, but each costs some time for every column.
        usual = min(1 << 22, max(1 << 20, self.layout.width << 16), run.chunk_cells)
        size = max(1 << 12, usual, min(self.layout.width << 8, 4 * run.chunk_cells))

        def apply(stretch: _Stretch) -> list[Out] | DataError:
            try:
                fields = self._fields(stretch)
            except DataError as error:  # The fault to name is the first in the file, not the first that a thread met.
                return error
            return [function(fields)] if fields.rows else []

        with self.source.text(self._encoding) as file:
            for result in fetched_in_parallel(apply, self._cut(file, size, run), _GROWTH * size, run):
                if isinstance(result, DataError):
                    raise result
                yield from result

    def _cut(self, file: TextIO, size: int, run: Run) -> Iterator[_Stretch]:
        """Cut the lines of values into stretches.

        Lines that may be a log are held back until a row or the end of the file follows.
        """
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
            self.log = SkippedLines.of(find_log(tail, above, layout), layout.delimiter)
            rows = _first_lines(waiting, self.log.first - 1 - above) if self.log else waiting
            yield _Stretch(rows.encode(), above)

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

    def _fields(self, stretch: _Stretch) -> TextFields:
        fields = split_fields(stretch.data, stretch.above, self.layout)
        if not self.layout.scans:
            return fields
        if unpaired := first_unpaired(list(map(fields.column, range(self.layout.width)))):
            at, label = unpaired
            rows = records(lines_of(stretch.data.decode()), self.layout.delimiter, stretch.above)
            row = next(each for each in rows if each.fields[at] == label != each.fields[0])
            raise DataError(
                f"each scan has a pair of columns, but line {row.first} has the labels {shown(row.fields[0])} and "
                f"{shown(label)}, so the scans are not on one grid; give matrix false to read the columns as they are"
            )
        return fields.pick(np.array([0, *range(1, self.layout.width, 2)]), np.arange(fields.rows))

    def line_of(self, value: str, columns: slice | None) -> int:
        """Return the first line that has a value in some columns, or the header's line if `columns` is `None`."""
        if columns is not None:
            with self.source.text(self._encoding) as file:
                lines = islice(file, self.layout.skipped, None)
                for record in records(lines, self.layout.delimiter, self.layout.skipped):
                    fields = [record.fields[0], *record.fields[1::2]] if self.layout.scans else record.fields
                    if value.strip() in map(str.strip, fields[columns]):
                        return record.first
        return self.layout.header.last if self.layout.header else self.layout.skipped


def _first_lines(text: str, count: int) -> str:
    return "".join(islice(lines_of(text), max(0, count)))


def _count_line_ends(data: bytes) -> int:
    characters = np.frombuffer(data, np.uint8)
    feeds = int(np.count_nonzero(characters == ord("\n")))
    returns = int(np.count_nonzero(characters == ord("\r"))) if b"\r" in data else 0
    # Usually all the lines end alike, and the slower search for pairs is not needed.
    return max(feeds, returns) if feeds == returns or not (feeds and returns) else feeds + returns - data.count(b"\r\n")
