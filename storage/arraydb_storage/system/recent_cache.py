"""A thread-safe cache that evicts the least recently used values."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class RecentCache(Generic[T]):
    """Forgets the least recently used values once their weights pass `capacity`. The newest always stays."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._values: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if (found := self._values.get(key)) is None:
                return None
            self._values.move_to_end(key)
            return found[0]

    def put(self, key: Hashable, value: T, weight: int = 1) -> T:
        with self._lock:
            self._room += self._values.pop(key, (value, 0))[1] - weight
            self._values[key] = value, weight
            while self._room < 0 and len(self._values) > 1:
                self._room += self._values.popitem(last=False)[1][1]
        return value
