"""Finding the separator and the header from the first lines of a file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TextIO

from arraydb_storage import DataError

from ..options import ReadOptions

DELIMITERS = "\t;|,"
"""In order of preference: a comma is the likeliest to be part of a value."""
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 1 << 17
_QUOTED = re.compile(f'(?<![^{DELIMITERS} \r\n])"(?:[^"]|"")*+"')
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


class Record(NamedTuple):
    first: int
    """The number of its first line."""
    last: int
    fields: list[str]

    @property
    def extent(self) -> int:
        """The fields up to the last that is not blank."""
        return next((len(self.fields) - at for at, each in enumerate(reversed(self.fields)) if each), 0)


class Layout(NamedTuple):
    delimiter: str
    header: Record | None
    skipped: int
    """The lines above the values."""
    width: int
    """The columns, without blank ones at the end."""
    fields: int
    """In a usual row, blank or not."""
    padded: bool
    """Whether spaces stand before opening quotes, which Arrow's parser would not see as such."""


def records(lines: Iterable[str], delimiter: str, above: int = 0) -> Iterator[Record]:
    """Those that are not blank, with stray spaces taken off."""
    reader, last = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), above
    for fields in reader:
        trimmed = [each if each.startswith("'") else each.strip() for each in fields]
        record = Record(last + 1, last := above + reader.line_num, trimmed)
        if record.extent:
            yield record


def find_layout(file: TextIO, options: ReadOptions) -> Layout:
    above, lines, size = options.skip or 0, list[str](), 0
    for line in islice(file, above, above + _SAMPLE_LINES):
        lines.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS and len(lines) > 12:
            break
    if lines and "\0" in lines[0]:
        raise DataError(f"it is not {options.encoding} text; name its encoding, as in encoding 'utf-16-le'")
    delimiter = options.delimiter
    if lines and (declared := re.fullmatch(rf'"?sep=([{DELIMITERS}: ])"?\s*', lines[0])):  # Excel's own hint.
        delimiter, lines[0] = delimiter or declared[1], "\n"
    delimiter = delimiter or _likeliest_delimiter(lines)
    if not (sample := list(records(lines, delimiter, above))):
        raise DataError("it is empty")
    fields = _usual_length(sample)[0]
    width = max(each.extent for each in sample if len(each.fields) == fields)
    start = 0 if options.skip is not None else _first_after_titles(sample, fields, width, options)
    first, padded = sample[start], delimiter != " " and any(f'{delimiter} "' in line for line in lines)
    if options.header is False:
        return Layout(delimiter, None, first.first - 1, width, fields, padded)
    if options.header is None and all(NUMBER.fullmatch(each) for each in first.fields[: first.extent]):
        raise DataError(
            f"line {first.first} holds only numbers; give header false if they are values, or header true if not"
        )
    return Layout(delimiter, first, first.last, max(first.extent, min(width, len(first.fields))), fields, padded)


def _usual_length(sample: Sequence[Record]) -> tuple[int, int]:
    """The commonest number of fields, the larger on a tie, and how many records have it."""
    counts = Counter(len(each.fields) for each in sample if not each.fields[0].startswith("#") or len(sample) < 3)
    return max(counts.items(), key=lambda item: item[::-1], default=(len(sample[0].fields), 1))


def _likeliest_delimiter(lines: Sequence[str]) -> str:
    lines = list(io.StringIO(_QUOTED.sub("text", "".join(lines)), newline=""))

    def score(delimiter: str) -> tuple[bool, float]:
        try:
            sample = list(records(lines, delimiter))
        except csv.Error:  # A long line is one huge field to the wrong separator.
            return False, 0
        length, count = _usual_length(sample) if sample else (0, 0)
        return length > 1, count / max(1, len(sample))

    return max(DELIMITERS, key=score)


def _first_after_titles(sample: Sequence[Record], fields: int, width: int, options: ReadOptions) -> int:
    def is_title(record: Record) -> bool:
        if len(record.fields) != fields:
            return record.extent < width or record.fields[0].startswith("#")
        mostly_blank = record.extent < width and 2 * sum(map(bool, record.fields)) <= width
        return mostly_blank and options.header is not False  # A first row of values may well be so.

    start = next((at for at, record in enumerate(sample) if not is_title(record)), 0)
    above, first = sample[start - 1], sample[start]
    like_values = first.fields[0] and any(map(NUMBER.fullmatch, first.fields))
    if start and options.header is None and like_values and 1 < above.extent == width - 1:
        raise DataError(
            f"line {above.first} has {above.extent} fields and the rows below it have {width}; "
            f"give skip {above.last} if it is a title, or add the field that it lacks"
        )
    return start
