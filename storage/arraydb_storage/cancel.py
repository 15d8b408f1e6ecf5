"""Stopping work from another thread. Long loops and waits look at the signal of the work that they are part of."""

import threading
from contextvars import ContextVar

from .errors import CancelledError

POLL_SECONDS = 0.05
stop_signal: ContextVar[threading.Event | None] = ContextVar("stop_signal", default=None)


def check_cancelled() -> None:
    if (signal := stop_signal.get()) is not None and signal.is_set():
        raise CancelledError("the statement was cancelled, and changed nothing")
