"""Prepared statements and tickets that the server keeps between a driver's calls.

They expire, since no call says that a driver has gone.
"""

import secrets
import threading
import time
from typing import Generic, TypeVar

from arraydb_storage import NotFoundError

T = TypeVar("T")


class Handles(Generic[T]):
    """Stores values under random handles. When it is full, the least recently used value is dropped.

    >>> handles = Handles("thing", most=1, idle_seconds=60)
    >>> first, second = handles.add("a"), handles.add("b")
    >>> handles.pop(first), handles.get(second)
    (None, 'b')
    """

    def __init__(self, noun: str, most: int, idle_seconds: float) -> None:
        self._noun, self._most, self._idle_seconds = noun, most, idle_seconds
        self._entries: dict[bytes, tuple[T, float]] = {}
        self._lock = threading.Lock()

    def add(self, value: T) -> bytes:
        handle = secrets.token_bytes(16)
        with self._lock:
            self._entries[handle] = value, time.monotonic()
            if len(self._entries) > self._most:
                del self._entries[next(iter(self._entries))]
        return handle

    def get(self, handle: bytes) -> T:
        with self._lock:
            if handle not in self._entries:
                raise NotFoundError(f"the {self._noun} is finished, has expired or is another connection's; start anew")
            value, _ = self._entries.pop(handle)
            self._entries[handle] = value, time.monotonic()
            return value

    def pop(self, handle: bytes) -> T | None:
        with self._lock:
            return self._entries.pop(handle, (None,))[0]

    def expire(self, now: float) -> None:
        with self._lock:
            self._entries = {key: each for key, each in self._entries.items() if now - each[1] < self._idle_seconds}
