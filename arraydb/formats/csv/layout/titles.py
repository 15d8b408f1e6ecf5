"""Recognising the lines above a table: titles, comments and an instrument's settings."""

from collections.abc import Sequence

from arraydb_storage import DataError

from ....options import shown
from ...options import ReadOptions
from ..spellings.appearance import VALUES, appearance, is_remark, is_unit, is_value
from .paired_columns import scan_names
from .records import Record


def first_after_titles(sample: Sequence[Record], fields: int, width: int, options: ReadOptions, *, matrix: bool) -> int:
    """The position in `sample` of the first record that is no title. A usual row has so many `fields`."""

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
    if width != 2:
        return start
    first_row = next((at for at in range(start, len(sample)) if _is_pair_of_values(sample[at])), start)
    above, rows = sample[start:first_row], sample[first_row : first_row + 2]
    if len(above) < 2 or not all(is_value(each.fields[0]) for each in rows):
        return start
    settings = [each for each in above if each.extent == 2 and not all(map(is_unit, each.fields[:2]))]
    if any(is_value(each.fields[0]) for each in settings):
        return start
    if len(settings) > 1 and ends_in_a_heading(above):  # A word such as XYDATA announces the values.
        return first_row
    header = len(above) - (2 if _is_header_with_units(above[-2], above[-1]) else 1)
    if not header or above[header].extent != 2 or any(map(is_value, above[header].fields)):
        return start
    before = above[header - 1]
    after_blank = above[header].first > before.last + 1 and rows[0].first == above[-1].last + 1
    after_heading = len(settings) > 1 and ends_in_a_heading(above[:header])
    return start + header if after_blank or after_heading or before.fields[0].endswith((":", "=")) else start


def _is_pair_of_values(record: Record) -> bool:
    return record.extent == 2 and all(map(is_value, record.fields[:2]))


def _is_header_with_units(header: Record, units: Record) -> bool:
    adjacent = units.first == header.last + 1
    return adjacent and header.extent == 2 and not is_remark(header.fields[0]) and all(map(is_unit, units.fields[:2]))


def ends_in_a_heading(titles: Sequence[Record]) -> bool:
    """Whether the last title is text with no delimiter in it, such as `Data Points`."""
    return bool(titles) and len(titles[-1].fields) == 1 and appearance(titles[-1].fields[0]) == "text"


def check_titles(titles: Sequence[Record], delimiter: str, *, set_apart: bool) -> None:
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
