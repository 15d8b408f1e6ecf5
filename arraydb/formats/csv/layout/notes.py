"""Recognising the lines between a header and the values: units, and remarks such as `Normalized by 2.5`."""

import re
from collections.abc import Sequence
from itertools import takewhile

from arraydb_storage import DataError

from ....options import shown
from ..spellings.appearance import (
    VALUES,
    appearance,
    is_comment,
    is_remark,
    is_unit,
    is_value,
    means_no_measurement,
    unit_in,
)
from .records import Record
from .value_rows import Body

_NUMERIC_UNIT = re.compile(r"1|1e-0?\d|0\.0*1")
"""The CF conventions' units for ratios, such as 1e-3 for salinity."""


def find_notes(below: Sequence[Record], body: Body, *, matrix: bool) -> list[Record]:
    """Return the records at the start of `below` that cannot be rows of values."""
    count = 0
    for at, record in enumerate(below):
        if _is_remark_line(record, body, matrix=matrix) or _is_units_line(record, body, matrix=matrix):
            count = at + 1
        elif not _may_name_columns(record, body):
            break
    notes = list(below[:count])
    if count < len(below) and _has_only_words_for_values(below[count], body):
        # The columns hold words as well as numbers, so those that look like units may be data too.
        notes = list(takewhile(lambda each: _is_remark_line(each, body, matrix=matrix), notes))
    if matrix and len(notes) < len(below):
        _check_first_label(below[len(notes)], body, below[0].first)
    return notes


def units_of(notes: Sequence[Record], body: Body) -> list[str]:
    """Each column's unit, or "", from the note that names the most units."""

    def count_units(note: Record) -> int:
        return sum(_names_unit(field.strip()) for field in note.fields)

    candidates = [note for note in notes if _may_hold_units(note, body)]
    if not candidates or not count_units(best := max(candidates, key=count_units)):
        return [""] * body.width
    fields = [*best.fields, *[""] * body.width][: body.width]
    return ["" if appearance(field) == "missing" else unit_in(field) for field in fields]


def _may_hold_units(note: Record, body: Body) -> bool:
    return note.extent <= body.width and (note.extent > 1 or is_unit(note.fields[0]))


def _names_unit(field: str) -> bool:
    return is_unit(field) or unit_in(field) != field


def _has_only_words_for_values(record: Record, body: Body) -> bool:
    looks = {appearance(field) for field, kind in zip(record.fields, body.columns, strict=False) if kind in VALUES}
    return looks - {"missing"} == {"text"}


def _may_name_columns(record: Record, body: Body) -> bool:
    """A second line of names is a note if a line of units follows it."""
    fields = record.fields[: body.width]
    has_only_words = all(appearance(each) == "text" and not means_no_measurement(each) for each in fields)
    return body.width > 1 and body.has_values_first and not any(body.has_words) and has_only_words


def _is_remark_line(record: Record, body: Body, *, matrix: bool) -> bool:
    first = record.fields[0]
    if first.startswith("#") and not record.quoted and not body.fits(record):
        return True
    if appearance(first) != "text":
        return False
    if not body.fits(record):
        # A row that was cut short may look like this too, unless it begins as no row does.
        is_setting = record.extent == 2 and first.endswith((":", "="))
        stands_out = body.has_values_first or (is_remark(first) and not first.istitle())
        return is_setting or (stands_out and not any(map(is_value, record.fields)) and not first[0].isdigit())
    if record.extent > 1:
        return False
    if body.width == 1:
        return False
    only_values_first = body.has_values_first and not body.has_words[0]
    return (is_comment(first) and not record.quoted) or (only_values_first and (matrix or is_remark(first)))


def _is_units_line(record: Record, body: Body, *, matrix: bool) -> bool:
    if record.extent > body.width:
        return False
    pairs = [(field.strip(), kind) for field, kind in zip(record.fields, body.columns, strict=False)]
    above_values = [field for field, kind in pairs if kind in VALUES and appearance(field) != "missing"]
    words = [field for field in above_values if not is_value(field)]
    numbers = [field for field in above_values if is_value(field)]
    if not words or any(map(means_no_measurement, words)) or not all(map(_NUMERIC_UNIT.fullmatch, numbers)):
        return False
    word_for_time = any(kind == "time" and field in words for field, kind in pairs)
    mixed = zip(pairs, body.has_words, strict=False)
    has_words_below = any(field in words and kind in VALUES and has_words for (field, kind), has_words in mixed)
    if has_words_below and not (matrix or word_for_time):
        return False
    units = {word for word in words if _names_unit(word)}
    # A lone letter is as likely to be a grade or a size as to be a unit.
    has_clear_unit = len(units) > 1 or any(len(unit) > 1 or not unit.isalpha() for unit in units)
    if numbers:
        return has_clear_unit and (word_for_time or len(units) > 1)
    if has_clear_unit:
        return True
    # Other words are passed over only where the row would have no time, label or name to go by.
    has_name = any(kind not in VALUES and appearance(field) != "missing" for field, kind in pairs)
    lacks_key = not record.fields[0] and (matrix or bool(units) or (body.columns[0] == "time" and len(words) > 1))
    return not has_name and (lacks_key or ((word_for_time or matrix) and len(words) > 1) or len(set(words)) > 2)


def _check_first_label(record: Record, body: Body, top: int) -> None:
    """Keeping such a line would turn every label into text, and passing over it might lose values."""
    if body.has_values_first and appearance(record.fields[0]) == "text":
        raise DataError(
            f"line {record.first} begins with {shown(record.fields[0])} where the rows below have numbers or dates; "
            f"give notes {record.last - top + 1} if it is a note, or notes {record.first - top} if it holds values"
        )
