"""The C libraries behind netCDF4 and h5py are not thread-safe, and the two may share one."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ...runtime.turns import turns
from ..files.source import Source

Opener = Callable[[], AbstractContextManager[Any]]
"""Lends an open file to one thread at a time."""

_LOCK = threading.Lock()
_kept: dict[Opener, Any] = {}


@contextmanager
def exclusive() -> Iterator[None]:
    """Not re-entrant. An xarray operand that is read meanwhile takes xarray's own lock, so that is held too."""
    with _LOCK, getattr(sys.modules.get("xarray.backends.locks"), "NETCDFC_LOCK", nullcontext()):
        yield


def opener(source: Source, open_file: Callable[[str], Any]) -> Opener:
    """Opening costs as much as the file has variables, so the last file stays open until its statement ends."""

    @contextmanager
    def opened() -> Iterator[Any]:
        with source.reading(), exclusive():
            if opened not in _kept:
                _close_kept()
                _kept[opened] = open_file(source.absolute)
            keep = False
            try:
                yield _kept[opened]
                keep = any(turn.defer(_release) for turn in turns.get())
            finally:
                if not keep:
                    _close_kept()

    return opened


def _close_kept() -> None:
    while _kept:
        _kept.popitem()[1].close()


def _release() -> None:
    with exclusive():
        _close_kept()


def assign(target: Any, key: tuple[slice, ...], values: Any) -> None:
    with exclusive():
        target[key or ...] = values
