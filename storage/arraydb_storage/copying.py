"""Backups: the segments that some versions need, and a new catalog of them. No other file of the source is copied."""

import os
import shutil
from functools import partial
from pathlib import Path

from .catalog import Catalog
from .commit import Commit
from .errors import ConflictError, CorruptionError, InputOutputError, QueryError, io_errors
from .files import opened, sync_folder
from .folder import open_folder
from .layout import ARRAYS, CATALOG
from .rebuild import write_oldest
from .records import Head, Transaction
from .segment import segment_path
from .survey import Found, Report, noting, survey
from .verification import segment_faults, streams_by_segment


def backup(database: str | os.PathLike[str], target: str | os.PathLike[str], *, salvage: bool = False) -> Report:
    """Copy all versions of all arrays, as of one moment, to a new folder, and verify them there.

    Damage raises `CorruptionError`, unless `salvage` asks for the arrays that are whole. Others may go on working.
    """
    report, target = Report(), Path(target).absolute()
    with io_errors(f"back {database} up to {target}"):
        _check_free(target)
        if Path(database).resolve() in target.resolve().parents:
            raise QueryError(f"{target} lies inside the database; choose a place outside it")
        draft = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.partial")
        try:
            with survey(database, report) as arrays:
                _refuse_damage(report, salvage)
                draft.mkdir(os.stat(database).st_mode & 0o777 | 0o700)
                open_folder(draft)
                catalog = Catalog.open(draft / CATALOG)
                for array in arrays:
                    _copy_array(array, draft, catalog, report)
                    _refuse_damage(report, salvage)
            catalog.verify()
            _check_free(target)
            draft.rename(target)  # If it has appeared just now, this fails unless it is an empty folder.
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        sync_folder(target.parent)
    return report


def _check_free(target: Path) -> None:
    if os.path.lexists(target):
        raise ConflictError(f"{target} already exists, and a backup overwrites nothing; choose another name")


def _refuse_damage(report: Report, salvage: bool) -> None:
    if not (report.ok or salvage):
        problems = [*report.faults, *(f"in '{name}', {found[0]}" for name, found in report.damaged.items())]
        raise CorruptionError(f"{problems[0]}; a backup with salvage copies the arrays that are whole")


def _copy_array(array: Found, draft: Path, catalog: Catalog, report: Report) -> None:
    folder, problems = draft / ARRAYS / array.folder.name, list[str]()
    with noting(problems):
        history = array.history()
        try:
            _copy_segments(array.folder, folder, history)
        except OSError:
            if not (problems := segment_faults(array.folder, history)):
                raise  # The source is sound, so the target is at fault.
    if problems:
        report.damaged[array.name] = problems
        shutil.rmtree(folder, ignore_errors=True)
        return
    if history[0].version.number > 1:
        write_oldest(folder, history[0])
    catalog.run(partial(_record, history), write=True)
    report.sound[array.name] = len(history)


def _copy_segments(source: Path, folder: Path, history: list[Commit]) -> None:
    folder.mkdir()
    for segment in streams_by_segment(history):
        with opened(shutil.copyfile(segment_path(source, segment), segment_path(folder, segment))) as file:
            os.fsync(file)
    sync_folder(folder)
    sync_folder(folder.parent)
    if faults := segment_faults(folder, history):
        raise InputOutputError(f"the copy differs from its source: {faults[0]}")


def _record(history: list[Commit], transaction: Transaction) -> None:
    oldest = history[0].version.number
    for version, entries in history:
        transaction.add(version, entries, oldest)
    # The array may have been renamed since its records were written, so its note must be synced.
    transaction.set_head(version.name, Head(version.identity, version.number, oldest))
