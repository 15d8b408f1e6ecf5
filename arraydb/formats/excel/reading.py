"""Choosing the sheets of workbooks, and handing them to the CSV reader."""

import io
import logging
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, NamedTuple, TextIO

from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, QueryError
from arraydb_storage.errors import suggest

from .. import csv
from ..contents import Gridded, LongForm, Matches
from ..extras import optional
from ..files.source import Scratch, Source, each_source, failures
from ..names import listing
from ..options import ReadOptions
from .survey import Worksheet
from .transcript import Transcript

_LINES_AT_ONCE = 256


class _Workbook(NamedTuple):
    sheets: dict[str, Source]
    unread: list[str]
    """The sheets that were passed over because none was named."""
    merged: int


def read_all(sources: Sequence[Source], options: ReadOptions, run: Run) -> Sequence[Gridded | LongForm | Matches]:
    options, scratch = replace(options, matrix=options.is_matrix, delimiter=",", decimal="."), Scratch(run.spill_folder)
    books = each_source(sources, lambda source: _transcribe(source, scratch, options, run), run)
    _notice(sources, books)
    found = iter(csv.read_all([sheet for book in books for sheet in book.sheets.values()], options, run))
    if not _is_glob(options.sheet):
        return list(found)
    return [Matches({name: (name, next(found)) for name in book.sheets}) for book in books]


def _transcribe(source: Source, scratch: Scratch, options: ReadOptions, run: Run) -> _Workbook:
    calamine = optional("python_calamine", "formats")
    if not zipfile.is_zipfile(source.absolute):
        raise DataError("it is no .xlsx workbook, or it has a password; save it as .xlsx without one")
    sheets, merged = dict[str, Source](), 0
    with (
        zipfile.ZipFile(source.absolute) as archive,
        open(source.absolute, "rb") as file,  # Given a path, calamine would go by its suffix.
        calamine.CalamineWorkbook.from_filelike(file) as book,
    ):
        listed = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
        visible = [each.name for each in listed if each.visible == calamine.SheetVisibleEnum.Visible]
        for name in _chosen(options.sheet, [each.name for each in listed], visible):
            worksheet = Worksheet(archive, name)
            survey = worksheet.survey()
            with run.reservation.hold(survey.nbytes, f"the sheet '{name}', which is read whole"):
                transcript = Transcript(
                    book.get_sheet_by_name(name, load_merged_cells=True), worksheet, survey, options
                )
                start = scratch.append(_joined(transcript.lines(), run))
                merged += transcript.merged
                del transcript
            if (stop := scratch.append([])) > start:
                sheets[name] = _SheetText(source, name if _is_glob(options.sheet) else "", scratch, start, stop)
                if options.sheet is None:
                    return _Workbook(sheets, visible[visible.index(name) + 1 :], merged)
    if not sheets:
        raise DataError("it is empty" if options.sheet is None else f"its sheet {options.sheet!r} is empty")
    return _Workbook(sheets, [], merged)


def _joined(lines: Iterator[bytes], run: Run) -> Iterator[bytes]:
    while piece := b"".join(islice(lines, _LINES_AT_ONCE)):
        run.check()
        yield piece


def _is_glob(sheet: str | int | None) -> bool:
    """Excel allows none of these characters in a sheet's name."""
    return isinstance(sheet, str) and bool(set(sheet) & set("*?["))


def _chosen(sheet: str | int | None, names: list[str], visible: list[str]) -> list[str]:
    if sheet is None:
        return visible
    if isinstance(sheet, int):
        found = visible[sheet - 1 : sheet]
    else:
        found = [each for each in (visible if _is_glob(sheet) else names) if fnmatchcase(each.lower(), sheet.lower())]
    if not found:
        raise QueryError(f"it has no sheet {sheet!r}{suggest(str(sheet), names) or f'; it has {listing(visible)}'}")
    return found


def _notice(sources: Sequence[Source], books: Sequence[_Workbook]) -> None:
    """A glob gets one notice of each kind."""
    log, pairs = logging.getLogger("arraydb"), list(zip(sources, books, strict=True))
    for source, book in [pair for pair in pairs if pair[1].unread][:1]:
        log.warning(
            "Read the sheet '%s' of '%s', and not %s. The option sheet chooses another.",
            *(next(iter(book.sheets)), source.path, listing(book.unread)),
        )
    for source, _ in [pair for pair in pairs if pair[1].merged][:1]:
        log.warning("In '%s', the value of merged cells is repeated in each of them.", source.path)


class _SheetText(Source):
    """The transcript of a sheet, which lies in a part of a temporary file."""

    def __init__(self, workbook: Source, name: str, texts: Scratch, start: int, stop: int) -> None:
        super().__init__(workbook.absolute, workbook.scratch, alone=False, folder=False)
        self.path = f"{workbook.path}[{name}]" if name else workbook.path
        self._part = texts, start, stop

    @contextmanager
    def text(self, encoding: str) -> Iterator[TextIO]:
        with failures("read", self.path):
            yield io.TextIOWrapper(io.BufferedReader(_Part(*self._part), 1 << 16), "utf-8", newline="")


class _Part(io.RawIOBase):
    def __init__(self, scratch: Scratch, start: int, stop: int) -> None:
        self._scratch, self._at, self._stop = scratch, start, stop

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._scratch.descriptor() as descriptor:
            data = os.pread(descriptor, min(len(buffer), self._stop - self._at), self._at)
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
