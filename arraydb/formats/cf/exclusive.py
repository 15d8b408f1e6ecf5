"""The C libraries behind netCDF4 and h5py are not thread-safe, and the two may share one."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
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


def assign(target: Any, key: tuple[slice, ...], values: Any) -> None:
    with exclusive():
        target[key or ...] = values
