"""`find_layout`, which finds the delimiter, the header and the first row of values from the first lines of a file."""

import re
from itertools import islice
from typing import NamedTuple, TextIO

from arraydb_storage import DataError

from ...options import ReadOptions
from .delimiters import DELIMITERS, likeliest_delimiter, usual_length
from .header import find_header
from .notes import find_notes, units_of
from .paired_columns import scan_names
from .records import Record, SkippedLines, records
from .titles import first_after_titles
from .value_rows import Body, describe_body, first_rows

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 1 << 17
_FEWEST_LINES, _MOST_CHARACTERS = 12, 1 << 21
_LOGGER_FORMAT, _LOGGER_NOTES = "TOA5", 2
"""A Campbell logger's file names its format on line 1, and has lines of units and of statistics below its header."""


class CsvLayout(NamedTuple):
    delimiter: str
    matrix: bool
    header: Record | None
    skipped: int
    """The number of lines above the values."""
    fields: int
    """The number of fields in a usual row, blank or not."""
    body: Body
    units: list[str]
    """Each column's unit, or ""."""
    scans: list[str] | None
    """The names of the scans, if each has a pair of columns."""
    titles: SkippedLines | None
    """The lines above the header that no option accounts for."""
    notes: SkippedLines | None
    """The lines below the header that no option accounts for."""

    @property
    def width(self) -> int:
        return self.body.width


def find_layout(file: TextIO, options: ReadOptions, *, matrix: bool) -> CsvLayout:
    delimiter, sample = _read_sample(file, options)
    is_logger = sample[0].fields[0] == _LOGGER_FORMAT and len(sample) > 1
    fields = len(sample[1].fields) if is_logger else usual_length(sample)[0]
    width = max(each.extent for each in sample[is_logger:] if len(each.fields) == fields)
    if options.skip is not None:
        start = 0
    else:
        start = 1 if is_logger else first_after_titles(sample, fields, width, options, matrix=matrix)
    start, header = find_header(sample, start, width, options, delimiter, matrix=matrix)
    titles, below = sample[:start], sample[start + bool(header) :]
    scans = scan_names(header, width) if header and matrix else None
    if header and not scans:
        width = max(header.extent, min(width, len(header.fields)))
    skipped = header.last if header else below[0].first - 1
    count = _LOGGER_NOTES if is_logger and header and options.notes is None else options.notes
    notes = [each for each in below if each.first <= skipped + (count or 0)]
    body = describe_body(first_rows(below[len(notes) :], width), width)
    if count is None and header:
        notes = find_notes(below, body, matrix=matrix)
    skipped = notes[-1].last if notes and count is None else skipped + (count or 0)
    units = units_of(notes[:1] if is_logger else notes, body)
    passages = SkippedLines.of(titles, delimiter), SkippedLines.of(notes, delimiter) if options.notes is None else None
    return CsvLayout(delimiter, matrix, header, skipped, fields, body, units, scans, *passages)


def _read_sample(file: TextIO, options: ReadOptions) -> tuple[str, list[Record]]:
    """Return the delimiter and the first records."""
    above, lines, size = options.skip or 0, list[str](), 0
    for line in islice(file, above, above + _SAMPLE_LINES + (options.notes or 0)):
        lines.append(line)
        size += len(line)
        if len(lines) > (2 if size > _MOST_CHARACTERS else _FEWEST_LINES) and size > _SAMPLE_CHARACTERS:
            break
    else:
        if options.footer and not file.read(1):
            del lines[-options.footer :]
    if lines and "\0" in lines[0]:
        raise DataError(f"it is not {options.encoding} text; name its encoding, as in encoding 'utf-16-le'")
    delimiter = options.delimiter
    if lines and (declared := re.fullmatch(rf'"?sep=([{DELIMITERS}: ])"?\s*', lines[0])):  # Excel's own hint.
        delimiter, lines[0] = delimiter or declared[1], "\n"
    delimiter = delimiter or likeliest_delimiter(lines)
    if not (sample := list(records(lines, delimiter, above))):
        raise DataError("it is empty")
    return delimiter, sample
