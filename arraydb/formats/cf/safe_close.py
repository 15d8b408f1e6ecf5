"""Creating and safely closing an HDF5 or NetCDF file. HDF5 can crash the process if the disk fills as it closes one."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from .library_lock import exclusive

_HEAD_BYTES = 1024
"""The superblock lies within these, after MATLAB's header if there is one."""
_MARKED_BYTES = 48
"""Of a superblock, those that hold the mark and any checksum."""


@contextmanager
def created(path: str, create: Callable[[], Any]) -> Iterator[Any]:
    """Open a new file for writing. The caller must make every call on it inside `exclusive`.

    At the end the file is flushed, and then closed with its writes sent to memory, which cannot be full. Closing only
    clears the "open for writing" flag in the superblock, so that block is then copied to the real file.
    """
    with exclusive():
        file = create()
    try:
        yield file
        with exclusive():
            file.flush() if hasattr(type(file), "flush") else file.sync()
    except BaseException:
        with exclusive(), suppress(Exception):  # A second failure would hide the cause.
            _close_aside(file, path)
        raise
    with exclusive():
        head = _close_aside(file, path)
    if (start := head.find(b"\x89HDF")) >= 0:
        with open(path, "r+b") as stream:
            stream.seek(start)
            stream.write(head[start : start + _MARKED_BYTES])


def _close_aside(file: Any, path: str) -> bytes:
    """Close a file with the library's descriptors redirected to memory, if the system can do that.

    Returns the first bytes that the library wrote there. Returns nothing if they do not describe the flushed file,
    which is complete without them.
    """
    with ExitStack() as stack:
        sink, status = None, os.stat(path)
        with suppress(AttributeError, OSError):
            sink = stack.enter_context(open(os.memfd_create("closing"), "r+b", buffering=0))
            sink.truncate(status.st_size)
            for descriptor in map(int, os.listdir("/dev/fd")):
                with suppress(OSError):
                    if os.path.samestat(os.fstat(descriptor), status):
                        os.dup2(sink.fileno(), descriptor, inheritable=False)
        file.close()
        if sink is None or os.fstat(sink.fileno()).st_size != status.st_size:
            return b""
        return os.pread(sink.fileno(), _HEAD_BYTES, 0)
