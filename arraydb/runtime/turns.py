"""Turns. A turn is one period in which a thread holds a connection's statement lock, usually for one statement."""

from collections.abc import Callable
from contextvars import ContextVar


class Turn:
    """Collects the callbacks that run when the turn ends, such as closing the files that a statement read."""

    def __init__(self) -> None:
        self._closers: list[Callable[[], None]] = []
        self._over = False

    def defer(self, close: Callable[[], None]) -> bool:
        """Call `close` when the turn ends.

        Return false if it has ended already, as it may for a thread that outlives its statement.
        """
        if close not in self._closers:
            self._closers.append(close)
        return not self._over

    def end(self) -> None:
        self._over = True
        for close in self._closers:
            close()


turns: ContextVar[tuple[Turn, ...]] = ContextVar("turns", default=())
"""The turns that the running code belongs to.

A statement's worker threads inherit them, so they need not wait for the lock.
"""
