"""One stretch of a connection's work, such as a statement, and what stays open only until it ends."""

from collections.abc import Callable
from contextvars import ContextVar


class Turn:
    def __init__(self) -> None:
        self._closers: list[Callable[[], None]] = []
        self._over = False

    def defer(self, close: Callable[[], None]) -> bool:
        """Whether `close` will be called at the end. It is too late for a thread that has outlived its statement."""
        if close not in self._closers:
            self._closers.append(close)
        return not self._over

    def end(self) -> None:
        self._over = True
        for close in self._closers:
            close()


turns: ContextVar[tuple[Turn, ...]] = ContextVar("turns", default=())
"""Those that this code is part of. Threads that work for a statement inherit them, and so do not wait for it."""
