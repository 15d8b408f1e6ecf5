"""Recognising a log below the values, such as the settings that an instrument appends to its export."""

import re
from collections.abc import Sequence

from arraydb_storage import DataError

from ....options import shown
from ..spellings.appearance import appearance, is_comment, is_remark, is_value
from .detection import CsvLayout
from .records import Record, lines_of, records
from .value_rows import Body

_BEGINS_WITH_A_NUMBER = re.compile(r"[-+.,<>]?\d")
_WORD = re.compile(
    r"(?<![^\W\d_])(?!jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|utc|nan)[^\W\d_]{3}", re.IGNORECASE
)
_MOST_ROWS_IN_A_LOG = 50
"""More consecutive lines that fit the columns and hold values are rows, whatever they begin with."""


def end_of_last_row(text: str, layout: CsvLayout) -> int:
    """The offset in `text` after the last record that is certainly a row. Usually only one line is looked at."""
    end, body = len(text), layout.body
    like_rows = list[int]()
    while end:
        start = _record_start(text, end)
        for record in records(lines_of(text[start:end]), layout.delimiter):
            if _is_row(record, body):
                return end
            like_rows = [*like_rows, end] if body.fits(record) and body.count_values(record) else []
            if len(like_rows) > _MOST_ROWS_IN_A_LOG:
                return like_rows[0]
        end = start
    return 0


def _record_start(text: str, end: int) -> int:
    start = last_line = _line_start(text, end)
    quotes = text.count('"', start, end)
    while quotes % 2 and start:
        start, end = _line_start(text, start), start
        quotes += text.count('"', start, end)
    return last_line if quotes % 2 else start


def _line_start(text: str, end: int) -> int:
    end -= 2 if text.endswith("\r\n", 0, end) else 1
    start = text.rfind("\n", 0, end) + 1
    return max(start, text.rfind("\r", start, end) + 1)


def _is_row(record: Record, body: Body) -> bool:
    first = record.fields[0]
    if body.has_values_first:
        if appearance(first) == "time" and body.columns[0] == "number":  # A log may give the time of each entry.
            return body.fits(record)
        if appearance(first) == "missing":
            return body.fits(record) and (bool(first) or body.count_values(record) > 0)
        return is_value(first) or bool(_BEGINS_WITH_A_NUMBER.match(first) and not _WORD.search(first))
    return body.fits(record) and (record.extent > 1 or body.width == 1 or not is_remark(first))


def find_log(tail: Sequence[Record], above: int, layout: CsvLayout) -> Sequence[Record]:
    """Of the records below the last certain row, which ends on line `above`, return those that are a log."""
    body = layout.body
    for at, record in enumerate(tail):
        after_blank = record.first > (tail[at - 1].last if at else above) + 1 and not body.double_spaced
        if after_blank or not body.fits(record) or _is_comment(record) or (layout.matrix and _is_label_alone(record)):
            log = tail[at:]
            doubtful = _first_possible_row(log, body, after_blank=after_blank)
            if doubtful is None:
                return log
            if after_blank and body.has_values_first:
                raise DataError(
                    f"line {doubtful.first}, {shown(layout.delimiter.join(doubtful.fields))}, may belong to the values "
                    f"or to a log below them; give footer with the number of lines from line {record.first} to the "
                    "end to pass over them, or footer 0 to read them as rows"
                )
            break
    return []


def _is_comment(record: Record) -> bool:
    return is_comment(record.fields[0]) and not record.quoted


def _is_label_alone(record: Record) -> bool:
    return record.extent == 1 and is_remark(record.fields[0]) and record.fields[0].count(" ") > 1


def _first_possible_row(log: Sequence[Record], body: Body, *, after_blank: bool) -> Record | None:
    """A setting with one value, such as `Slit,5`, is taken for part of a log only beside lines that are plain text."""
    lines = [each for each in log if not _is_comment(each)]
    has_plain_text = any(not any(map(is_value, each.fields)) for each in log)
    has_remark = any(is_remark(each.fields[0]) for each in log)

    is_prose = len(log) > 1 and not any(body.fits(each) or any(map(is_value, each.fields)) for each in log)

    def may_be_row(record: Record) -> bool:
        first, values = record.fields[0], sum(map(is_value, record.fields))
        if first.endswith((":", "=")) and record.extent <= 2:
            return False
        if not body.has_values_first:
            is_set_apart = has_remark or is_prose if after_blank else is_remark(first) and not first.istitle()
            return not is_set_apart or (values > 0 and not has_plain_text) or values > 1
        if body.width == 1:
            return body.fits(record) and not is_remark(first)
        is_setting = after_blank and (has_plain_text or not body.fits(record))
        return values > 1 or (values == 1 and not is_setting)

    return next(filter(may_be_row, lines), None)
