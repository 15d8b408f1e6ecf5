"""Writing a file so that it appears whole or not at all."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from arraydb_storage.errors import io_errors
from arraydb_storage.files import opened, sync_folder


@contextmanager
def replacing(path: str) -> Iterator[int]:
    """A descriptor for a new file, which takes the place of `path` if the block succeeds."""
    with io_errors(f"write '{path}'"):
        target = Path(os.path.realpath(path))  # A symbolic link stays one.
        if target.is_dir():  # The rename would say so too, but only after all the work.
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        temporary = target.with_name(f".arraydb-{os.urandom(8).hex()}.tmp")
        try:
            with opened(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
                with suppress(FileNotFoundError, PermissionError):  # Some file systems have no modes to keep.
                    os.fchmod(descriptor, stat.S_IMODE(target.stat().st_mode))
                yield descriptor
                os.fsync(descriptor)
            os.replace(temporary, target)
        except BaseException:
            with suppress(OSError):
                temporary.unlink()
            raise
        sync_folder(target.parent)
