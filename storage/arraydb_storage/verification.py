"""Verifying every byte that a database needs."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from .chunk import Chunk
from .commit import Commit
from .errors import CorruptionError, InputOutputError, io_errors
from .rebuild import read_oldest
from .segment import SegmentReader, segment_path
from .stream import PIECE, Stream, StreamPage
from .survey import Report, noting, survey
from .witness import CatalogNote, HeadNote

_READ_BYTES = 128 * PIECE


def check(database: str | os.PathLike[str]) -> Report:
    """Read the catalog and all versions of all arrays, and report what is damaged. Others may go on working."""
    report = Report()
    with io_errors(f"check {database}"), survey(database, report) as arrays:
        with noting(report.faults):
            CatalogNote.read(Path(database))
        for array in arrays:
            for read in HeadNote.read, read_oldest:
                with noting(report.faults):
                    read(array.folder)
            problems: list[str] = []
            with noting(problems):
                history = array.history()
                problems += segment_faults(array.folder, history)
            if problems:
                report.damaged[array.name] = problems
            else:
                report.sound[array.name] = len(history)
    return report


def streams_by_segment(history: Iterable[Commit]) -> dict[str, set[Stream]]:
    """All that some versions need, down to the segments that hold only their records."""
    needed: dict[str, set[Stream]] = defaultdict(set)
    for version, entries in history:
        needed.setdefault(version.segment, set())
        for chunk in map(Chunk.decode, entries.values()):
            needed[chunk.segment].update(chunk.streams())
        for run in (run for labels in version.labels for run in labels.runs):
            needed[run.segment].add(run.stream)
    return needed


def segment_faults(folder: Path, history: Iterable[Commit]) -> list[str]:
    """The first fault of each segment that has one."""
    faults, frame = [], np.empty(_READ_BYTES, np.uint8)
    for segment, streams in streams_by_segment(history).items():
        path = segment_path(folder, segment)
        try:
            with SegmentReader.open(path) as file:
                file.record()
                for stream in sorted(streams, key=lambda stream: stream.address):
                    stream.ranges(file)  # Only this verifies the table as a whole.
                    for start in range(0, stream.length, _READ_BYTES):
                        page = StreamPage.covering(path, stream, start, start + _READ_BYTES)
                        page.load(frame[: page.nbytes])
        except (CorruptionError, InputOutputError) as error:
            faults.append(str(error))
    return faults
