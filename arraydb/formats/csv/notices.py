"""Notices about the lines of a CSV file that were skipped.

A glob gets one notice of each kind, however many files it has.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ...options import shown
from ..options import ReadOptions
from .layout.records import SkippedLines
from .parsing.sheet_reader import Sheet

_LISTED_RANGES = 6


def notice_layouts(sheets: Sequence[Sheet], options: ReadOptions) -> None:
    """Call this once the files have been read to their ends, where their logs are found."""
    titles = {each: each.layout.titles for each in sheets}
    _notice_lines(titles, "as titles above the table; the option skip sets their number")
    notes = {each: each.layout.notes for each in sheets}
    _notice_lines(notes, "as units or notes below the header; give notes 0 to read them as values")
    _notice_lines(
        {each: each.log for each in sheets}, "as a log below the values; give footer 0 to read them as values"
    )
    if options.header is None and (headless := [each for each in sheets if not each.layout.header]):
        _notice(
            f"In {_files(headless)}, the first row looks like those below it and is read as values; "
            "give header true if it is a header."
        )
    if paired := [each for each in sheets if each.layout.scans]:
        name, label = (paired[0].layout.scans or [])[0], (paired[0].header or [])[1]
        _notice(
            f"In {_files(paired)}, each pair of columns is read as one scan, and {shown(name)} has the label {label}."
        )


def _notice_lines(passed: Mapping[Sheet, SkippedLines | None], reason: str) -> None:
    by_range: dict[tuple[int, int], list[Sheet]] = defaultdict(list)
    excerpts: dict[tuple[int, int], str] = {}
    for sheet, lines in passed.items():
        if lines:
            by_range[lines.first, lines.last].append(sheet)
            excerpts.setdefault((lines.first, lines.last), lines.excerpt)
    places = [
        f"{_lines(first, last)} of {_files(sheets)} ({excerpts[first, last]})"
        for (first, last), sheets in list(by_range.items())[:_LISTED_RANGES]
    ]
    if others := sum(map(len, list(by_range.values())[_LISTED_RANGES:])):
        places.append(f"lines of {others:,} more files")
    if places:
        _notice(f"Passed over {', '.join(places)} {reason}.")


def _lines(first: int, last: int) -> str:
    return f"line {first}" if first == last else f"lines {first} to {last}"


def _files(sheets: Sequence[Sheet]) -> str:
    others = len(sheets) - 1
    return f"'{sheets[0].source.path}'" + (f" and {others:,} other file{'s' * (others > 1)}" if others else "")


def _notice(message: str) -> None:
    logging.getLogger("arraydb").warning("%s", message)
