"""The frames of a buffer pool: the memory that holds cached pages, and spare memory that is kept for reuse."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Protocol

from ..schema.values import Values
from .arena import MAPPED_BYTES, Arena

_MOST_SPARES = 32


class Page(Protocol):
    """Bytes that the pool can cache. A page is its own key, so equal pages share a frame."""

    @property
    def nbytes(self) -> int: ...

    def load(self, frame: Values) -> int:
        """Fill `frame`, and return how many bytes that read."""

    def prefetch(self) -> None:
        """Ask the operating system to start reading, without waiting and without taking a frame."""

    def __hash__(self) -> int: ...


class WritablePage(Page, Protocol):
    def store(self, frame: Values) -> None:
        """Keep `frame` for the next `load`."""


@dataclass(slots=True)
class Frame:
    memory: Values
    pins: int = 1
    loaded: bool = False
    dirty: bool = False
    passing: bool = False


class Cache:
    """The frames, which all shares of a pool have in common. Whoever uses it holds its `lock`."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.used = capacity, 0
        self.frames: dict[Page, Frame] = {}
        self.unpinned: OrderedDict[Page, None] = OrderedDict()
        self.spare: list[Values] = []
        self.arena = Arena(capacity)
        self._passed: OrderedDict[int, None] = OrderedDict()
        self.lock = threading.Lock()
        self.loaded = threading.Condition(self.lock)

    def is_first_load(self, page: Page) -> bool:
        """Note that a scan loads a page, and return whether no recent scan did. Small pages are always kept."""
        if page.nbytes < MAPPED_BYTES or (key := hash(page)) in self._passed:
            return False
        self._passed[key] = None
        if len(self._passed) > 4 * self.capacity // MAPPED_BYTES:
            self._passed.popitem(last=False)
        return True

    def take_spare(self, nbytes: int) -> Values | None:
        """Remove and return a spare of about this size, if there is one. The latest may be in the CPU's cache."""
        for index in reversed(range(len(self.spare))):
            if nbytes <= self.spare[index].size <= nbytes * 1.125:
                return self.spare.pop(index)
        return None

    def set_aside(self, memory: Values) -> None:
        """Keep memory for reuse. It still counts as used, and is the first thing to go when room is needed."""
        self.spare.append(memory)
        if len(self.spare) > _MOST_SPARES:
            self.free_spare()

    def free_spare(self) -> None:
        memory = self.spare.pop(0)
        self.used -= memory.size
        self.arena.free(memory)

    def forget(self, page: Page) -> None:
        """Drop a page without writing it back, and keep its frame as a spare."""
        self.unpinned.pop(page, None)
        self.set_aside(self.frames.pop(page).memory)
