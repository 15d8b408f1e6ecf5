"""Checking a database for damage, by verifying the checksum of every byte that it needs."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..catalog.sidecar_files import CatalogNote, HeadNote
from ..errors import CorruptionError, InputOutputError, io_errors
from ..segments.commit_record import Commit
from ..segments.index_entry import Chunk
from ..segments.segment import SegmentFolder, SegmentPath, SegmentReader, joined
from ..segments.stream import PIECE, Stream, StreamPage
from .rebuild import read_oldest
from .survey import Report, SurveyedArray, noting, survey

_READ_BYTES, _STREAMS_AHEAD = 128 * PIECE, 8


def check(database: str | os.PathLike[str]) -> Report:
    """Read the catalog and all versions of all arrays, and report what is damaged. Others may go on working."""
    report = Report()
    with io_errors(f"check {database}"), survey(database, report) as arrays:
        with noting(report.faults):
            CatalogNote.read(Path(database))
        for array in arrays:
            for read in HeadNote.read, read_oldest:
                with noting(report.faults):
                    read(Path(array.folder))
            check_array(array, report)
    return report


def check_array(array: SurveyedArray, report: Report) -> None:
    try:
        history = array.history()
    except CorruptionError as error:
        report.damaged[array.name] = [str(error)]
        return
    if (damage := Damage(array.folder, history)).problems:
        report.damaged[array.name] = damage.describe()
    else:
        report.sound[array.name] = len(history)


def streams_by_segment(history: Iterable[Commit]) -> dict[str, set[Stream]]:
    """Return the streams that some versions need, by segment.

    A segment that holds only a commit record has an empty set.
    """
    needed: dict[str, set[Stream]] = defaultdict(set)
    for version, entries in history:
        needed.setdefault(version.segment, set())
        for chunk in map(Chunk.decode, entries.values()):
            needed.setdefault(chunk.segment, set())
            for segment, stream in chunk.streams():
                needed[segment].add(stream)
        for run in version.label_runs():
            needed[run.segment].add(run.stream)
    return needed


class Damage:
    """What is wrong with the segments that some versions of an array need."""

    def __init__(self, folder: SegmentFolder, history: list[Commit], only: Container[str] | None = None) -> None:
        self.problems: dict[str, str] = {}
        """The first problem found in each damaged segment."""
        self._history, self._lost = history, set[tuple[str, Stream]]()
        for segment, streams in streams_by_segment(history).items():
            if only is not None and segment not in only:
                continue
            path, sound = folder.segment(segment), set()
            with self._noting(segment), path.open() as file:
                with self._noting(segment):
                    file.record()
                ordered = sorted(streams, key=lambda stream: stream.address)
                for at, stream in enumerate(ordered):
                    for ahead in ordered[at + _STREAMS_AHEAD if at else 0 : at + _STREAMS_AHEAD + 1]:
                        StreamPage.covering(path, ahead, 0, _READ_BYTES).prefetch()
                    with self._noting(segment):
                        _verify(file, path, stream)
                        sound.add(stream)
            self._lost.update((segment, stream) for stream in streams - sound)

    def readable(self) -> list[range]:
        """The unbroken runs of versions that have all their cells and labels, oldest first."""
        numbers, lost = [], set[bytes]()
        for version, entries in self._history:
            lost = set() if version.base == version.number else lost - entries.keys()
            for key, entry in entries.items():
                if not self._lost.isdisjoint(Chunk.decode(entry).streams()):
                    lost.add(key)
            if not lost and self._lost.isdisjoint((run.segment, run.stream) for run in version.label_runs()):
                numbers.append(version.number)
        return [range(first, first + count) for first, count in joined((number, 1) for number in numbers)]

    def describe(self) -> list[str]:
        first, latest = (self._history[end].version.number for end in (0, -1))
        whole = ", ".join(map(spell_versions, self.readable())) or "none"
        return [*self.problems.values(), f"of {spell_versions(range(first, latest + 1))}, still readable: {whole}"]

    @contextmanager
    def _noting(self, segment: str) -> Iterator[None]:
        try:
            with io_errors(f"read segment {segment}"):
                yield
        except (CorruptionError, InputOutputError) as error:
            self.problems.setdefault(segment, str(error))


def spell_versions(numbers: range) -> str:
    return f"version {numbers[0]}" if len(numbers) == 1 else f"versions {numbers[0]} to {numbers[-1]}"


def _verify(file: SegmentReader, path: SegmentPath, stream: Stream) -> None:
    stream.ranges(file)  # Only this verifies the table as a whole.
    frame = np.empty(min(stream.length, _READ_BYTES), np.uint8)
    for start in range(0, stream.length, _READ_BYTES):
        page = StreamPage.covering(path, stream, start, start + _READ_BYTES)
        page.load(frame[: page.nbytes])
