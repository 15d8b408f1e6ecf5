"""VACUUM and other clean-ups, which free the disk space of dropped arrays, discarded versions and abandoned files.

Every step makes something unreachable in the catalog first, and deletes it afterwards, so a crash leaves only garbage
for the next time. A reader takes its lease and then checks that its version is reachable; so a lease that is found
free once the version is unreachable stays free.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from ..catalog.environment import Catalog
from ..catalog.folder import check_current
from ..catalog.folder_paths import ARRAYS, STAGING, array_folders
from ..catalog.records import Transaction
from ..segments.segment import SegmentPath, SegmentWriter
from ..segments.stream import Stream
from ..system.files import FileLock, sync_folder
from ..system.temporary_folder import TemporaryFolder
from ..versions.snapshot import lease_path
from ..versions.write_lock import is_in_transaction
from .rebuild import write_oldest
from .saved_progress import Checkpoint

_DEAD_SHARE = 0.25
"""A segment is rewritten once this much of it is dead."""


def reclaim_dropped(catalog: Catalog, database: Path) -> int:
    freed = 0
    with _deleting(database) as allowed:
        for identity in catalog.run(Transaction.dropped) if allowed else ():
            folder = database / ARRAYS / identity
            if not any(map(_is_locked, [folder, *_entries(folder, "*.lease")])):
                freed += _delete(folder)
                sync_folder(folder.parent)  # Were it to come back, it could pass for an array that the catalog lost.
                catalog.run(partial(Transaction.forget, identity=identity), write=True)
    return freed


def reclaim_staging(staging: Path) -> int:
    if (guard := FileLock.if_free(staging)) is None:
        return 0
    with guard:
        found = [*staging.glob("*.seg"), *staging.glob(f"{TemporaryFolder.PREFIX}*")]
        return sum(_delete(path) for path in found if not _is_locked(path))


def reclaim_unrecorded(catalog: Catalog, arrays: Path) -> int:
    """Delete the folders of arrays whose first writer was killed. A live one has locked `arrays`, or its folder."""
    with FileLock(arrays):
        folders = [each for each in array_folders(arrays.parent) if not is_in_transaction(each)]
        unknown = catalog.run(lambda records: [x for x in folders if not records.is_recorded(x.name)])
    for folder in unknown:
        check_current(catalog, folder)
    return sum(map(_delete, unknown))


def reclaim_checkpoints(checkpoints: Path) -> int:
    freed = 0
    for folder in _entries(checkpoints, "*"):
        size = _size(folder)
        Checkpoint(folder, 0).close(finished=True)
        freed += 0 if folder.exists() else size
    return freed


def vacuum_array(catalog: Catalog, database: Path, name: str, identity: str, keep: int | None) -> int:
    """Discard all but `keep` versions, and return the space that nothing uses. The caller keeps other writers out."""
    if (oldest := catalog.run(lambda records: records.discard(name, identity, keep), write=True)) is None:
        return 0
    folder = database / ARRAYS / identity

    def keep_rebuildable() -> None:
        if oldest > 1:
            write_oldest(folder, catalog.run(lambda records: records.whole(records.version(name, identity, oldest))))

    try:
        keep_rebuildable()
        written = True
    except OSError:  # On a full disk, the room has to be made first.
        written = False
    with _deleting(database) as allowed:
        freed = (
            _delete_unused(catalog, name, folder, database / STAGING, oldest)
            if allowed and not _is_locked(folder)
            else 0
        )
    if not written:
        keep_rebuildable()
    return freed


@contextmanager
def _deleting(database: Path) -> Iterator[bool]:
    """Yield whether data may be deleted during the block. It may not while a backup or a check is reading."""
    lock = FileLock.if_free(database, shared=True)
    with lock or nullcontext():
        yield lock is not None


def _delete_unused(catalog: Catalog, name: str, folder: Path, staging: Path, oldest: int) -> int:
    """Delete what no version from `oldest` on, and no reader, uses."""
    identity = folder.name
    versions = catalog.run(lambda records: records.versions(name, identity))
    kept = [each for each in versions if each.number >= oldest or _is_locked(lease_path(folder, each.number))]
    live: dict[str, set[Stream]] = defaultdict(set, {version.segment: set() for version in kept})
    for chunk in catalog.run(lambda records: records.retain(identity, kept), write=True):
        live.setdefault(chunk.segment, set())
        for segment, stream in chunk.streams():
            live[segment].add(stream)
    for run in (run for version in kept for run in version.label_runs()):
        live[run.segment].add(run.stream)

    for path in set(folder.glob("*.lease")) - {lease_path(folder, version.number) for version in kept}:
        path.unlink(missing_ok=True)
    segments = list(folder.glob("*.seg"))
    freed = sum(_delete(path) for path in segments if path.stem not in live)  # First, to make room for the copies.
    return freed + sum(_compact(path, live[path.stem], staging) for path in segments if path.stem in live)


def _compact(path: Path, live: set[Stream], staging: Path) -> int:
    before = _size(path)
    with SegmentPath(path).open() as old:
        taken = old.stream_bytes()
        dead = taken - sum(stream.stored + stream.table_bytes for stream in live)
        if dead <= _DEAD_SHARE * taken:
            return 0
        with SegmentWriter.replacing(path, old.record(), staging) as new:
            new.copy(old, [each for stream in live for each in stream.ranges(old)])
    return max(0, before - _size(path))


def _is_locked(path: Path) -> bool:
    return FileLock.if_free(path) is None and path.exists()


def _entries(folder: Path, pattern: str) -> list[Path]:
    """Another process may be deleting the folder."""
    with suppress(FileNotFoundError):
        return list(folder.glob(pattern))
    return []


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return sum(map(_size, _entries(path, "*"))) if path.is_dir() else path.stat().st_size
    return 0


def _delete(path: Path) -> int:
    size = _size(path)
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
    return size
