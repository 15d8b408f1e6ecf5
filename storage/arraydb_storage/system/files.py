"""Low-level file operations: reads and writes at an offset, syncing, hints to the kernel, and advisory locks."""

import errno
import fcntl
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ..errors import ConflictError


@contextmanager
def opened(path: Path | str, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def temporary_descriptor(owner: object, folder: Path | None) -> int:
    """Open a temporary file without a name, which lasts as long as `owner`."""
    file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file.fileno()


def read_at(descriptor: int, into: NDArray[Any], offset: int) -> bool:
    """Fill a contiguous array from a file. False if the file ends first."""
    return read_into(descriptor, into.data.cast("B"), offset)


def read_into(descriptor: int, view: memoryview, offset: int) -> bool:
    while (count := os.preadv(descriptor, [view], offset)) < len(view):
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


def sync(descriptor: int) -> None:
    """Make a file durable. On macOS `fsync` only hands the bytes to the drive, which may keep them in its cache."""
    os.fsync(descriptor)
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # Some network volumes lack it.
                raise


def open_for_locking(path: Path) -> int:
    """NFS grants an exclusive lock only on a file that is open for writing. Folders and read-only files are not."""
    try:
        return os.open(path, os.O_RDWR)
    except OSError as error:
        if error.errno not in (errno.EISDIR, errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        return os.open(path, os.O_RDONLY)


def sync_folder(path: Path) -> None:
    """Make the creation or renaming of a folder's entries durable."""
    with opened(path) as descriptor:
        sync(descriptor)


def check_process(owner: int) -> None:
    """Raise in a forked child. Locks do not pass to a child, so it cannot use its parent's connection."""
    if os.getpid() != owner:
        raise ConflictError("a connection cannot be used after a fork; connect again in the child process")


_held: dict["weakref.ref[FileLock]", int] = {}
"""Each lock's descriptor. `weakref.finalize` would not do: it stops working while `atexit` handlers may still write."""


def _unlock(
    lock: "weakref.ref[FileLock]",
    held: dict["weakref.ref[FileLock]", int] = _held,
    flock: Callable[[int, int], None] = fcntl.flock,
    unlock: int = fcntl.LOCK_UN,
    close: Callable[[int], None] = os.close,
) -> None:
    """Release a lock.

    Everything it needs is bound as a default, since it may run after an exiting Python has cleared the modules.
    """
    # The entry stays until the file is unlocked, so garbage collection can finish a release that Ctrl-C cut off.
    if lock in held:
        flock(held[lock], unlock)  # A child that is just being forked still shares it.
        close(held.pop(lock))


def _disown() -> None:
    """A forked child must neither undo its parent's locks, nor keep them alive if the parent is killed."""
    while _held:
        os.close(_held.popitem()[1])


os.register_at_fork(after_in_child=_disown)


class FileLock:
    """An advisory lock that other threads and processes see, and that dies with its holder."""

    def __init__(self, path: Path, *, shared: bool = False, wait: bool = True, create: bool = False) -> None:
        flags = os.O_RDWR | os.O_CREAT if create else os.O_RDONLY
        descriptor = os.open(path, flags, 0o666) if create or shared else open_for_locking(path)
        self._key = weakref.ref(self, _unlock)
        _held[self._key] = descriptor
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))

    @property
    def descriptor(self) -> int:
        """-1 once it is released, so that a late write cannot reach whichever file has taken the number."""
        return _held.get(self._key, -1)

    def release(self) -> None:
        _unlock(self._key)

    def __enter__(self) -> "FileLock":
        return self

    def __exit__(self, *failure: object) -> None:
        self.release()

    @classmethod
    def if_free(cls, path: Path, *, shared: bool = False) -> "FileLock | None":
        """Take the lock without waiting. Return `None` if the file is locked or gone."""
        try:
            return cls(path, shared=shared, wait=False)
        except (BlockingIOError, FileNotFoundError):
            return None
