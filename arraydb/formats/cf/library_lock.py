"""A lock around all calls to netCDF4 and h5py, whose C libraries are not thread-safe and may be one shared library."""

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
    """Hold our lock and xarray's, since a query may read an xarray operand at the same time. This is not re-entrant."""
    with _LOCK, getattr(sys.modules.get("xarray.backends.locks"), "NETCDFC_LOCK", nullcontext()):
        yield


def opener(source: Source, open_file: Callable[[], Any]) -> Opener:
    """Return a function that opens files. The last file stays open until the statement ends, since opening is slow."""

    @contextmanager
    def opened() -> Iterator[Any]:
        with source.reading(), exclusive():
            if opened not in _kept:
                _close_kept()
                _kept[opened] = open_file()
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
