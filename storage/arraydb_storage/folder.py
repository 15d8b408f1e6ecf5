"""A database folder.

FORMAT                              "arraydb <format version>"
catalog.mdb                         see records.py
arrays/<identity>/*.seg             see segment.py
arrays/<identity>/<number>.lease    empty; each reader of that version holds a shared lock on it
arrays/<identity>/writer.lock       empty; locked by the array's one writer
staging/                            segments being written, and spilled pages
checkpoints/<digest>/               see checkpoint.py; locked while its work runs
"""

import os
from pathlib import Path

from .errors import CorruptionError, DataError
from .files import FileLock, opened, sync_folder, write_at

FORMAT_VERSION = 1
CATALOG, ARRAYS, STAGING, CHECKPOINTS = "catalog.mdb", "arrays", "staging", "checkpoints"


def open_folder(path: Path) -> None:
    """Check that a folder is a database of a known format, or make it one if it is new."""
    marker = path / "FORMAT"
    if not marker.exists():
        _initialise(path, marker)
    product, _, number = marker.read_bytes().strip().partition(b" ")
    if product != b"arraydb" or not number.isdigit():
        raise CorruptionError(f"{marker} is damaged")
    if int(number) > FORMAT_VERSION:
        raise DataError(f"{path} has format {int(number)}, but this arraydb reads up to {FORMAT_VERSION}")
    catalog = path / CATALOG
    for folder in (path / ARRAYS, path / STAGING):  # Some ways of copying a database drop empty folders.
        folder.mkdir(exist_ok=True)
    if not catalog.exists() or (any((path / ARRAYS).iterdir()) and catalog.stat().st_size == 0):
        raise CorruptionError(f"the catalog {catalog} is missing or empty")


def _initialise(path: Path, marker: Path) -> None:
    """The marker comes last, so a folder without one holds no data."""
    if path.is_file():
        raise DataError(f"{path} is a file; a database is a folder")
    path.mkdir(parents=True, exist_ok=True)
    with FileLock(path):
        if marker.exists():
            return
        draft = marker.with_suffix(".new")
        if {entry.name for entry in path.iterdir()} - {CATALOG, draft.name}:
            raise DataError(f"{path} holds other files, and is not an arraydb database")
        (path / CATALOG).touch()
        with opened(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
            write_at(file, f"arraydb {FORMAT_VERSION}\n".encode(), 0)
            os.fsync(file)
        draft.rename(marker)
        (path / ARRAYS).mkdir(exist_ok=True)
        sync_folder(path)
        sync_folder(path.parent)
