"""Writing a file or a folder so that it appears whole or not at all."""

import errno
import gzip
import logging
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path

from arraydb_storage.errors import io_errors
from arraydb_storage.system.files import opened, sync, sync_folder

from .paths import is_gzip


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yield the path of a new, empty file, which replaces `path` if the block succeeds."""
    target = Path(os.path.realpath(path))  # A symbolic link stays one.
    if target.is_dir():  # The rename would say so too, but only after all the work.
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    temporary = _beside(target)
    try:
        temporary.touch(exist_ok=False)
        _copy_mode(target, temporary, stat.S_IRUSR | stat.S_IWUSR)
        yield str(temporary)
        with opened(temporary) as descriptor:
            _copy_mode(target, temporary)
            sync(descriptor)
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    _sync_name(target)


@contextmanager
def replacing_text(path: str) -> Iterator[BufferedIOBase]:
    """Like `replacing`, but yield an open binary file, which is compressed if the path ends in .gz."""
    with replacing(path) as temporary, open(temporary, "wb") as file:
        if is_gzip(path):
            with gzip.GzipFile("", "wb", 6, file) as compressed:
                yield compressed
        else:
            yield file


@contextmanager
def replacing_folder(path: str) -> Iterator[str]:
    """Like `replacing`, for a folder. The caller has checked that whatever is at `path` may be deleted."""
    target = Path(os.path.realpath(path))
    temporary, old = _beside(target), _beside(target)
    try:
        temporary.mkdir()
        _copy_mode(target, temporary, stat.S_IRWXU)
        yield str(temporary)
        for folder, _, names in os.walk(temporary):
            for name in (*names, "."):
                with opened(Path(folder, name)) as descriptor:
                    sync(descriptor)
        with suppress(FileNotFoundError):  # A rename cannot replace a folder that holds anything.
            target.rename(old)
        temporary.rename(target)
    except BaseException:
        if old.exists() and not target.exists():
            old.rename(target)
        _remove(temporary)
        raise
    try:
        _sync_name(target)
    finally:
        _remove(old)


def _remove(folder: Path) -> None:
    """Delete a temporary folder.

    If that fails, tell the user, since the folder is hidden and nothing else cleans it up.
    """
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.lexists(folder):
        logging.getLogger("arraydb").warning("Could not delete %s, which is no longer needed.", folder)


def _sync_name(target: Path) -> None:
    with io_errors(f"make sure that '{target}', which was written, survives a power loss"):
        sync_folder(target.parent)


def _beside(target: Path) -> Path:
    return target.with_name(f".arraydb-{os.urandom(8).hex()}.tmp")


def _copy_mode(target: Path, temporary: Path, extra: int = 0) -> None:
    with suppress(FileNotFoundError, PermissionError):  # Some file systems have no modes to keep.
        temporary.chmod(stat.S_IMODE(target.stat().st_mode) | extra)
