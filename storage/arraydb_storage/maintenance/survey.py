"""Listing a database's arrays for a check or a backup: from the catalog or, if that is damaged, from their folders."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..catalog.environment import Catalog
from ..catalog.folder import check_catalog, check_current, check_format, is_database
from ..catalog.folder_paths import ARRAYS, CATALOG, array_folders
from ..catalog.host_claim import HostClaim
from ..catalog.records import Transaction
from ..errors import CorruptionError, InputOutputError, NotFoundError
from ..segments.commit_record import Commit
from ..segments.segment import SegmentFolder
from ..system.files import FileLock
from .rebuild import SurvivingRecords


@dataclass
class Report:
    """What a check or a backup found."""

    sound: dict[str, int] = field(default_factory=dict)
    """The arrays and models that are whole, and how many versions each has."""
    damaged: dict[str, list[str]] = field(default_factory=dict)
    """The others, and what is wrong with each."""
    salvaged: dict[str, range] = field(default_factory=dict)
    """The versions that a salvage copied of damaged arrays. They need not include the latest."""
    faults: list[str] = field(default_factory=list)
    """Damage that costs no array its data, such as to the catalog."""

    @property
    def ok(self) -> bool:
        return not (self.damaged or self.faults)


@dataclass(frozen=True)
class SurveyedArray:
    name: str
    folder: SegmentFolder
    history: Callable[[], list[Commit]]
    """Reads the array's commits on demand, so that only one array's index is in memory at a time."""


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except CorruptionError as error:
        problems.append(str(error))


@contextmanager
def survey(database: str | os.PathLike[str], report: Report) -> Iterator[list[SurveyedArray]]:
    """Yield the arrays as of one moment.

    During the block others may write, drop and discard, but no file is deleted.
    """
    path = Path(database).absolute()
    if not is_database(path):
        raise NotFoundError(f"there is no database at {database}")
    with noting(report.faults):
        check_format(path)
    with HostClaim.of(path, writing=False), FileLock(path):
        try:
            arrays = _from_catalog(path)
        except (CorruptionError, InputOutputError) as error:  # A bad sector is the latter.
            report.faults.append(str(error))
            arrays = _from_folders(path)
        yield arrays


def _from_catalog(path: Path) -> list[SurveyedArray]:
    check_catalog(path)
    catalog = Catalog.open(path / CATALOG)
    catalog.verify()
    for folder in array_folders(path):
        check_current(catalog, folder)
    found = []
    for name, head in catalog.run(Transaction.heads).items():
        history = partial(Transaction.history, name=name, head=head)
        found.append(SurveyedArray(name, SegmentFolder(path / ARRAYS / head.identity), partial(catalog.run, history)))
    return found


def _from_folders(path: Path) -> list[SurveyedArray]:
    found: dict[str, SurveyedArray] = {}
    remains = ((SurvivingRecords(folder), folder) for folder in array_folders(path))
    for _, name, folder in sorted((each.note is None, each.name, folder) for each, folder in remains if each.name):
        if name in found:  # A folder without a note may be from a first commit that never finished.
            name = folder.name
        found[name] = SurveyedArray(name, SegmentFolder(folder), partial(_rebuilt, folder, name))
    return [found[name] for name in sorted(found)]


def _rebuilt(folder: Path, name: str) -> list[Commit]:
    return SurvivingRecords(folder).history(name)
