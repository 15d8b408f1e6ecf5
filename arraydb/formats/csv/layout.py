"""Finding the separator, the header and the first row of values from the first lines of a file."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple, TextIO

from arraydb_storage import DataError

from ...options import shown
from ..options import ReadOptions
from .appearance import VALUES, appearance, is_remark, is_unit, is_value
from .body import Body, describe_body, first_rows
from .delimiters import DELIMITERS, likeliest_delimiter, usual_length
from .first_row import Verdict, judge_first_row
from .notes import find_notes, units_of
from .paired import scan_names
from .records import Passage, Record, records

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 1 << 17
_FEWEST_LINES, _MOST_CHARACTERS = 12, 1 << 21
_LOGGER_FORMAT, _LOGGER_NOTES = "TOA5", 2
"""A Campbell logger's file names its format on line 1, and has lines of units and of statistics below its header."""


class Layout(NamedTuple):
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
    titles: Passage | None
    """The lines above the header that no option accounts for."""
    notes: Passage | None
    """The lines below the header that no option accounts for."""

    @property
    def width(self) -> int:
        return self.body.width


def find_layout(file: TextIO, options: ReadOptions, *, matrix: bool) -> Layout:
    delimiter, sample = _read_sample(file, options)
    is_logger = sample[0].fields[0] == _LOGGER_FORMAT and len(sample) > 1
    fields = len(sample[1].fields) if is_logger else usual_length(sample)[0]
    width = max(each.extent for each in sample[is_logger:] if len(each.fields) == fields)
    if options.skip is not None:
        start = 0
    else:
        start = 1 if is_logger else _first_after_titles(sample, fields, width, options, matrix=matrix)
    start, header = _find_header(sample, start, width, options, delimiter, matrix=matrix)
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
    passages = Passage.of(titles, delimiter), Passage.of(notes, delimiter) if options.notes is None else None
    return Layout(delimiter, matrix, header, skipped, fields, body, units, scans, *passages)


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


def _first_after_titles(
    sample: Sequence[Record], fields: int, width: int, options: ReadOptions, *, matrix: bool
) -> int:
    def is_title(record: Record) -> bool:
        if matrix and scan_names(record, width):
            return False
        if len(record.fields) != fields:
            return record.extent < width or record.fields[0].startswith("#")
        mostly_blank = record.extent < width and 2 * sum(map(bool, record.fields)) <= width
        return mostly_blank and options.header is not False  # A first row of values may well be so.

    start = next((at for at, record in enumerate(sample) if not is_title(record)), 0)
    return start if options.header is False else _first_after_settings(sample, start, width)


def _first_after_settings(sample: Sequence[Record], start: int, width: int) -> int:
    """Settings such as `Operator,Ada` have as many fields as the rows of a single spectrum that follow them."""
    pairs = (at for at, each in enumerate(sample) if each.extent == 2 and all(map(is_value, each.fields[:2])))
    first_row = next(pairs, start) if width == 2 else start
    if first_row < start + 2 or any(is_value(each.fields[0]) for each in sample[start:first_row] if each.extent == 2):
        return start
    if len(sample[first_row - 1].fields) == 1:  # A word such as XYDATA announces the values.
        return first_row
    header = first_row - 1
    if all(map(is_unit, sample[header].fields[:width])) and sample[header - 1].extent == width:
        header -= not is_remark(sample[header - 1].fields[0]) and sample[header].first == sample[header - 1].last + 1
    if header == start or sample[header].extent != width or any(map(is_value, sample[header].fields)):
        return start
    before = sample[header - 1]
    is_double_spaced = sample[first_row].first > sample[first_row - 1].last + 1
    after_blank = sample[header].first > before.last + 1 and not is_double_spaced
    return header if after_blank or before.extent == 1 or before.fields[0].endswith((":", "=")) else start


def _find_header(
    sample: Sequence[Record], start: int, width: int, options: ReadOptions, delimiter: str, *, matrix: bool
) -> tuple[int, Record | None]:
    """Return the number of titles and the header, given that `sample[start]` is the first record that is no title."""
    if options.header is False:
        _check_titles(sample[:start], delimiter, set_apart=width > 1 and _ends_in_a_word(sample[:start]))
        return start, None
    short = start - 1 if start else 0
    if start + (not start) < len(sample) and _lacks_corner(
        sample[short], sample[short + 1 :], width, delimiter, matrix
    ):
        _check_titles(sample[:short], delimiter, set_apart=True)
        return short, sample[short]._replace(fields=["", *sample[short].fields[: width - 1]])
    first = sample[start]
    verdict = "header" if options.header else _verdict(first, sample[start + 1 :], width)
    if start and verdict != "header" and 1 < (above := sample[start - 1]).extent == width - 1:
        raise DataError(
            f"line {above.first} has {above.extent} fields and the rows below it have {width}; "
            f"give skip {above.last} if it is a title, or add the field that it lacks"
        )
    only_numbers = all(map(is_value, first.fields[: first.extent]))
    if (verdict == "unclear" and (only_numbers or not matrix)) or (verdict == "values" and matrix):
        cause = "holds only numbers" if only_numbers else "looks like the rows below it"
        raise DataError(f"line {first.first} {cause}; give header false if they are values, or header true if not")
    set_apart = _ends_in_a_word(sample[:start]) if is_value(first.fields[0]) else verdict != "values"
    _check_titles(sample[:start], delimiter, set_apart=set_apart)
    return start, None if verdict == "values" else first


def _ends_in_a_word(titles: Sequence[Record]) -> bool:
    return bool(titles) and len(titles[-1].fields) == 1 and appearance(titles[-1].fields[0]) == "text"


def _verdict(first: Record, below: Sequence[Record], width: int) -> Verdict:
    width = max(first.extent, min(width, len(first.fields)))
    if not any(map(is_value, first.fields)):
        return "header"
    rows = first_rows(below, width)
    return judge_first_row(first, rows, describe_body(rows, width))


def _lacks_corner(header: Record, below: Sequence[Record], width: int, delimiter: str, matrix: bool) -> bool:
    """Whether `header` names every column but the first, which holds the rows' names. R writes tables so."""
    names, row = header.fields[: header.extent], below[0]
    if len(names) != width - 1 or len(header.fields) >= len(row.fields) or not all(names) or names[0].startswith("#"):
        return False
    if header.quoted and row.quoted and not any(map(is_value, row.fields)):
        return all(each.quoted for each in below) and row.fields[0] == "1"  # R numbers the rows that have no names.
    if header.quoted and row.quoted and is_value(row.fields[0]):
        return True
    if _verdict(row, below[1:], width) == "header" and len(below) > 1 and not _is_like_next(row, below[1]):
        return False
    if header.quoted and row.quoted:
        return True
    if width < 3 or len(set(map(appearance, names))) > 1 or not any(map(is_value, row.fields[1:])):
        return False
    # Among commas, rows with one field more than the header may hold numbers with a decimal comma.
    return matrix or (delimiter == "\t" and appearance(row.fields[0]) == "text")


def _is_like_next(row: Record, following: Record) -> bool:
    """Whether two rows have values in the same columns, and the first has a fraction, which few headers do."""
    looks = [(appearance(a), appearance(b)) for a, b in zip(row.fields, following.fields, strict=False)]
    has_fraction = any(is_value(field) and not field.isdigit() for field in row.fields[1:])
    return has_fraction and all(a == b or "missing" in (a, b) for a, b in looks)


def _check_titles(titles: Sequence[Record], delimiter: str, *, set_apart: bool) -> None:
    """Refuse to pass over a line that may be a row.

    Unless a header or a heading sets the titles apart from the values, that is any line but a remark.
    """
    for title in titles:
        looks = [appearance(field) for field in title.fields[: title.extent]]
        values = sum(look in VALUES for look in looks)
        if set_apart:
            may_be_row = values > 1 and looks[0] in VALUES and "text" not in looks
        else:
            may_be_row = not is_remark(title.fields[0]) and (values > 0 or len(title.fields) > 1)
        if may_be_row:
            raise DataError(
                f"line {title.first}, {shown(delimiter.join(title.fields))}, may be a title or a row of values; "
                f"give skip {titles[-1].last} if the table begins below line {titles[-1].last}, or skip 0 if not"
            )
