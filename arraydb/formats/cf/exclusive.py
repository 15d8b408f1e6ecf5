"""The C libraries behind netCDF4 and h5py are not thread-safe, and the two may share one."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from ..source import Source

Opener = Callable[[], AbstractContextManager[Any]]
"""Lends an open file to one thread at a time."""

_LOCK = threading.Lock()


@contextmanager
def exclusive() -> Iterator[None]:
    """Not re-entrant. An xarray operand that is read meanwhile takes xarray's own lock, so that is held too."""
    with _LOCK, getattr(sys.modules.get("xarray.backends.locks"), "NETCDFC_LOCK", nullcontext()):
        yield


def opener(source: Source, open_file: Callable[[str], Any]) -> Opener:
    @contextmanager
    def opened() -> Iterator[Any]:
        with source.reading(), exclusive(), open_file(source.absolute) as file:
            yield file

    return opened


@contextmanager
def created(path: str, create: Callable[[], Any]) -> Iterator[Any]:
    """A file for writing, on which every call must be `exclusive`.

    HDF5 can crash the process if a write fails while it closes a file. So all is flushed first, and a file that is
    given up is closed into one that cannot be full.
    """
    with exclusive():
        file = create()
    try:
        yield file
        with exclusive():
            file.flush() if hasattr(type(file), "flush") else file.sync()
    except BaseException:
        with exclusive(), suppress(Exception):  # A second failure would hide the cause.
            _divert(path)
            file.close()
        raise
    with exclusive():
        file.close()


def _divert(path: str) -> None:
    """Point the library's descriptors of `path` at memory, where the system offers that."""
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("discarded"), "rb") as sink:
            for descriptor in map(int, os.listdir("/dev/fd")):
                with suppress(OSError):
                    if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                        os.dup2(sink.fileno(), descriptor, inheritable=False)


def assign(target: Any, key: tuple[slice, ...], values: Any) -> None:
    with exclusive():
        target[key or ...] = values
