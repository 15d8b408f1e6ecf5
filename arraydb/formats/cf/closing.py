"""Closing a file that HDF5 has written, which can crash the process if a write fails meanwhile."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from .exclusive import exclusive

_HEAD_BYTES = 1024
"""The superblock lies within these, after MATLAB's header if there is one."""
_MARKED_BYTES = 48
"""Of a superblock, those that hold the mark and any checksum."""


@contextmanager
def created(path: str, create: Callable[[], Any]) -> Iterator[Any]:
    """A file for writing, on which every call must be `exclusive`.

    All is flushed first, and the file is closed into one that cannot be full. Closing changes only the mark "open for
    writing" in the superblock, which is then copied.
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
    """Close with the library's descriptors pointing at memory, where the system offers that.

    Returns the head of what it wrote there, or nothing if that no longer describes the flushed file, which is whole.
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
