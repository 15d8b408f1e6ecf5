"""Backing up a database, by copying the segments that its versions need and building a new catalog for them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path

from ..catalog.environment import Catalog
from ..catalog.folder import open_folder
from ..catalog.folder_paths import ARRAYS, CATALOG, STAGING
from ..catalog.records import Head, Transaction
from ..errors import ConflictError, CorruptionError, InputOutputError, QueryError, io_errors
from ..segments.commit_record import Commit, squashed
from ..segments.segment import SegmentFolder, SegmentWriter, segment_path
from ..system.files import FileLock, opened, sync, sync_folder
from ..versions.snapshot import lease_path
from .check import Damage, spell_versions, streams_by_segment
from .rebuild import write_oldest
from .survey import Report, SurveyedArray, survey


def backup(database: str | os.PathLike[str], target: str | os.PathLike[str], *, salvage: bool = False) -> Report:
    """Copy all versions of all arrays, as of one moment, to a new folder, and verify them there.

    Damage raises `CorruptionError`, unless `salvage` asks for what is sound: of a damaged array, the newest unbroken
    run of versions that can be read. Others may go on working.
    """
    report = Report()
    with io_errors(f"back {database} up to {target}"):
        if Path(database).resolve() in Path(target).resolve().parents:
            raise QueryError(f"{Path(target).absolute()} lies inside the database; choose a place outside it")
        with survey(database, report) as arrays:
            copy_arrays(arrays, target, os.stat(database).st_mode & 0o777 | 0o700, report, salvage)
    return report


def copy_arrays(
    arrays: list[SurveyedArray], target: str | os.PathLike[str], mode: int, report: Report, salvage: bool
) -> None:
    """Make a new database, whose folder has the `mode`."""
    with _drafting(Path(target).absolute()) as draft:
        refuse_damage(report, salvage)
        draft.mkdir(mode)
        open_folder(draft)
        catalog = Catalog.open(draft / CATALOG)
        for array in arrays:
            if history := _copy_array(array, draft, report, salvage):
                _record(history, draft, catalog)
            refuse_damage(report, salvage)
        catalog.verify()


@contextmanager
def _drafting(target: Path) -> Iterator[Path]:
    """Yield a path that is renamed to `target` if the block succeeds.

    Its folder is locked, so an unlocked one was abandoned.
    """
    stem = f".{target.name[:50]}"
    for abandoned in target.parent.glob(f"{escape(stem)}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError), FileLock(abandoned, wait=False):
            shutil.rmtree(abandoned)
    _check_free(target)
    folder = target.with_name(f"{stem}.{os.urandom(4).hex()}.partial")
    try:
        folder.mkdir(0o700)
        with FileLock(folder):
            yield folder / "copy"
            _check_free(target)
            (folder / "copy").rename(target)  # If it has appeared just now, this fails unless it is an empty folder.
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    sync_folder(target.parent)


def _check_free(target: Path) -> None:
    if os.path.lexists(target):
        raise ConflictError(f"{target} already exists, and a backup overwrites nothing; choose another name")


def refuse_damage(report: Report, salvage: bool) -> None:
    if not (report.ok or salvage):
        problems = [*report.faults, *(f"in '{name}', {found[0]}" for name, found in report.damaged.items())]
        raise CorruptionError(f"{problems[0]}; a backup with salvage copies what is sound")


def _copy_array(array: SurveyedArray, draft: Path, report: Report, salvage: bool) -> list[Commit]:
    """Copy one array, or what is sound of it. Return the versions that were copied."""
    try:
        history = array.history()
        if any(version.identity != Path(array.folder).name for version, _ in history):
            raise CorruptionError("its records are those of another array")
    except CorruptionError as error:
        report.damaged[array.name] = [str(error)]
        return []
    try:
        _copy_segments(array.folder, draft, history, set())
    except (OSError, CorruptionError):
        if not (damage := Damage(array.folder, history)).problems:
            raise  # The source is sound, so the target is at fault.
    else:
        report.sound[array.name] = len(history)
        return history

    shutil.rmtree(draft / ARRAYS / Path(array.folder).name)
    problems = report.damaged[array.name] = damage.describe()
    if not (salvage and (runs := damage.readable())):
        return []
    kept, first, latest = runs[-1], history[0].version.number, history[-1].version.number
    history = [squashed(history[: kept.start - first + 1]), *history[kept.start - first + 1 : kept.stop - first]]
    _copy_segments(array.folder, draft, history, set(damage.problems))
    report.salvaged[array.name] = kept
    problems.append(f"the copy has {spell_versions(kept)}")
    if latest not in kept:
        problems.append(f"the copy is OUT OF DATE: version {kept[-1]} stands in for the latest, {latest}")
    return history


def _copy_segments(source: SegmentFolder, draft: Path, history: list[Commit], damaged: set[str]) -> None:
    """Copy the segments that `history` needs.

    A `damaged` one is reduced to the needed streams, and gets a new commit record.
    """
    folder, commits = draft / ARRAYS / Path(source).name, {each.version.segment: each for each in history}
    folder.mkdir()
    for segment, streams in streams_by_segment(history).items():
        old, new = source.segment(segment), segment_path(folder, segment)
        if segment in damaged:
            record = commits.get(segment, history[0]).encode()
            with SegmentWriter.replacing(Path(new), record, draft / STAGING) as writer:
                if streams:
                    with old.open() as reader:
                        writer.copy(reader, [each for stream in streams for each in stream.ranges(reader)])
        else:
            old.copy_to(new)
            with opened(new) as file:
                sync(file)
    sync_folder(folder)
    sync_folder(folder.parent)
    if problems := list(Damage(SegmentFolder(folder), history).problems.values()):
        raise InputOutputError(f"the copy differs from its source: {problems[0]}")


def _record(history: list[Commit], draft: Path, catalog: Catalog) -> None:
    oldest, latest = history[0].version, history[-1].version

    def add(transaction: Transaction) -> None:
        for version, entries in history:
            transaction.add(version, entries, oldest.number)
        # The array may have been renamed since its records were written, so its note must be synced.
        transaction.set_head(latest.name, Head(latest.identity, latest.number, oldest.number))

    if oldest.number > 1:
        write_oldest(draft / ARRAYS / oldest.identity, history[0])
    for version, _ in history:  # A reader of a read-only copy could not create them.
        lease_path(draft / ARRAYS / oldest.identity, version.number).touch()
    catalog.run(add, write=True)
