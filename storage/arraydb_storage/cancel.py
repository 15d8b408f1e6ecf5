"""Cancelling work from another thread.

Long loops and waits call `check_cancelled`, which reads the current statement's signal.
"""

from contextvars import ContextVar
from typing import Protocol

from .errors import CancelledError

POLL_SECONDS = 0.05


class Signal(Protocol):
    def is_set(self) -> bool: ...


stop_signal: ContextVar[Signal | None] = ContextVar("stop_signal", default=None)


def check_cancelled() -> None:
    if (signal := stop_signal.get()) is not None and signal.is_set():
        raise CancelledError("the statement was cancelled, and changed nothing")
