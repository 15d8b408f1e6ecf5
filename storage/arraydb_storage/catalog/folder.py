"""Creating a database folder, and checking its format and its catalog when it is opened.

Its marker is the line "arraydb <format> <checksum>". The checksum tells a damaged number from a newer format.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from ..errors import CorruptionError, DataError, NotFoundError, io_errors
from ..system.checksummed_files import draft_of, replace_file
from ..system.files import FileLock, opened, sync, sync_folder
from .environment import Catalog
from .folder_paths import ARRAYS, CATALOG, MARKER, STAGING, array_folders
from .sidecar_files import HeadNote

FORMAT_VERSION = 2
_CHECKSUMS = {n: xxh3_64_hexdigest(f"arraydb {n}".encode()).encode() for n in range(1, FORMAT_VERSION + 1)}
_MARKS = {number: b"arraydb %d %b\n" % (number, checksum) for number, checksum in _CHECKSUMS.items()}


def open_folder(path: Path, *, read_only: bool = False) -> int:
    """Check that a folder is a database of a known format, or make it one if it is new. Returns the format."""
    if not is_database(path):
        if read_only:
            raise NotFoundError(f"there is no database at {path}")
        _initialise(path, path / MARKER)
    number = check_format(path)
    check_catalog(path)
    for folder in (
        () if read_only else (path / ARRAYS, path / STAGING)
    ):  # Some ways of copying a database drop empty folders.
        folder.mkdir(exist_ok=True)
    return number


def upgrade_format(path: Path) -> None:
    """Keep earlier releases out, before a record that they cannot read is written. Older records stay as they are."""
    with FileLock(path):
        if check_format(path) < FORMAT_VERSION:
            replace_file(path / MARKER, _MARKS[FORMAT_VERSION])


def is_database(path: Path) -> bool:
    return (path / MARKER).exists() or bool(array_folders(path))


def check_format(path: Path) -> int:
    marker = path / MARKER
    if not marker.exists():
        raise CorruptionError(f"{marker} is missing")
    mark = marker.read_bytes()
    stated = re.match(rb"arraydb (\d{1,9})\s", mark)
    number = int(stated[1]) if stated else 0
    if mark == _MARKS.get(number):
        return number
    if number > FORMAT_VERSION and not any(checksum in mark for checksum in _CHECKSUMS.values()):
        raise DataError(f"{path} has format {number}, but this arraydb reads up to {FORMAT_VERSION}")
    raise CorruptionError(f"{marker} is damaged")


def check_catalog(path: Path) -> None:
    catalog = path / CATALOG
    # The size is taken again, since another process may just have made the first array.
    if not catalog.exists() or (not catalog.stat().st_size and array_folders(path) and not catalog.stat().st_size):
        raise CorruptionError(f"the catalog {catalog} is missing or empty")


def check_current(catalog: Catalog, folder: Path) -> None:
    """Raise if the array's sidecar file names a version that the catalog lacks, which means that the catalog was
    replaced by an older copy.
    """
    note = _note_in(folder)
    if note and not catalog.run(lambda records: records.is_recorded(folder.name, note.latest)) and _note_in(folder):
        raise CorruptionError(
            f"the catalog {folder.parent.parent / CATALOG} is older than '{note.name}'; a salvage rebuilds it"
        )


def _note_in(folder: Path) -> HeadNote | None:
    """Read an array's sidecar file. Return `None` if it is damaged, or the array has been dropped."""
    with suppress(CorruptionError), io_errors(f"read {folder}"):
        return note if (note := HeadNote.read(folder)) and note.name else None
    return None


def _initialise(path: Path, marker: Path) -> None:
    """Create an empty database. The marker is written last, once everything else is durable, and before any data."""
    if path.is_file():
        raise DataError(f"{path} is a file; a database is a folder")
    path.mkdir(parents=True, exist_ok=True)
    with FileLock(path):
        if marker.exists():
            return
        if {entry.name for entry in path.iterdir()} - {CATALOG, draft_of(marker).name}:
            raise DataError(f"{path} holds other files, and is not an arraydb database")
        (path / CATALOG).write_bytes(b"")  # An earlier attempt may have torn its first pages.
        Catalog.open(path / CATALOG)
        with opened(path / CATALOG) as file:
            sync(file)
        sync_folder(path)
        for parent in path.parents:  # Any of them may be new.
            if os.access(parent, os.R_OK | os.W_OK):
                sync_folder(parent)
        replace_file(marker, _MARKS[FORMAT_VERSION])
