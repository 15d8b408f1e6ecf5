"""The frames of a buffer pool: the memory that holds cached pages, and spare memory that is kept for reuse."""

import mmap
import threading
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..errors import LimitError
from ..schema.values import Values
from ..system.sizes import format_size

MAPPED_BYTES = 1 << 18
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


def new_memory(nbytes: int) -> Values:
    if nbytes < MAPPED_BYTES:
        return np.empty(nbytes, np.uint8)
    # Mapped, not taken from the heap, so that freeing it lowers the resident size at once.
    try:
        memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise LimitError(f"the machine refused {format_size(nbytes)} of memory; lower memory_limit") from error
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


class Cache:
    """The frames, which all shares of a pool have in common. Whoever uses it holds its `lock`."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.used = capacity, 0
        self.frames: dict[Page, Frame] = {}
        self.unpinned: OrderedDict[Page, None] = OrderedDict()
        self.spare: list[Values] = []
        self.lock = threading.Lock()
        self.loaded = threading.Condition(self.lock)

    def take_spare(self, nbytes: int) -> Values | None:
        """Remove and return a spare of about this size, if there is one."""
        for index, memory in enumerate(self.spare):
            if nbytes <= memory.size <= nbytes * 1.125:
                return self.spare.pop(index)
        return None

    def set_aside(self, memory: Values) -> None:
        """Keep memory for reuse. It still counts as used, and is the first thing to go when room is needed."""
        self.spare.append(memory)
        if len(self.spare) > _MOST_SPARES:
            self.free_spare()

    def free_spare(self) -> None:
        self.used -= self.spare.pop(0).size

    def forget(self, page: Page) -> None:
        """Drop a page without writing it back, and keep its frame as a spare."""
        self.unpinned.pop(page, None)
        self.set_aside(self.frames.pop(page).memory)
