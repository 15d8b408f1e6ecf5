"""Positional reads and writes, durability and advisory locks."""

import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .values import Values


@contextmanager
def opened(path: Path | str, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_at(descriptor: int, into: Values, offset: int) -> bool:
    """Fill a contiguous array from a file. False if the file ends first."""
    view = into.data.cast("B")
    while view:
        count = os.preadv(descriptor, [view], offset)
        if count == 0:
            return False
        view, offset = view[count:], offset + count
    return True


def write_at(descriptor: int, data: memoryview | bytes, offset: int) -> None:
    view = memoryview(data).cast("B")
    while view:
        count = os.pwrite(descriptor, view, offset)
        view, offset = view[count:], offset + count


def start_writing(descriptor: int, offset: int, length: int) -> None:
    """Let the disk work while more is computed, so that the final sync finds little left to do.

    On Linux this advice starts writing the pages back, and drops none that is not yet written.
    """
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, offset, length, os.POSIX_FADV_DONTNEED)


def advise_reading(descriptor: int, offset: int, nbytes: int) -> None:
    """Have the system read a range into its cache in the background, where it offers that."""
    # Advice costs a twelfth of a sweep where all is cached, so it is left out if the last byte can be had at once.
    with suppress(AttributeError, OSError):
        if os.preadv(descriptor, [bytearray(1)], offset + nbytes - 1, os.RWF_NOWAIT):
            return
    step = 1 << 21  # Linux cuts each piece of advice down to the device's largest request.
    for at in range(0, nbytes if hasattr(os, "posix_fadvise") else 0, step):
        os.posix_fadvise(descriptor, offset + at, min(step, nbytes - at), os.POSIX_FADV_WILLNEED)


def sync_folder(path: Path) -> None:
    """Make the creation or renaming of a folder's entries durable."""
    with opened(path) as descriptor:
        os.fsync(descriptor)


def _unlock(descriptor: int, owner: int) -> None:
    # A forked child shares the lock. Closing alone would leave it held there, and the child must not undo it here.
    if os.getpid() == owner:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


class FileLock:
    """An advisory lock that other threads and processes see, and that dies with its holder."""

    def __init__(self, path: Path, *, shared: bool = False, wait: bool = True, create: bool = False) -> None:
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o666)
        self.release = weakref.finalize(self, _unlock, self.descriptor, os.getpid())
        fcntl.flock(self.descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))

    def __enter__(self) -> "FileLock":
        return self

    def __exit__(self, *failure: object) -> None:
        self.release()

    @classmethod
    def if_free(cls, path: Path) -> "FileLock | None":
        """The exclusive lock, unless the file is in use or gone."""
        try:
            return cls(path, wait=False)
        except (BlockingIOError, FileNotFoundError):
            return None
