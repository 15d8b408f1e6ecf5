"""The buffer pool: one budget of bytes, shared by cached pages and working memory.

Work reaches the pool through a `Reservation`, which has its own policy, declared order and counters. Working memory
is never evicted, so taking some pushes pages out.
"""

import mmap
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import prod
from typing import Protocol, cast

import numpy as np
from numpy.typing import DTypeLike

from .errors import LimitError, QueryError, suggest
from .grid import Shape
from .memory import format_size
from .policies import POLICIES, Policy
from .values import Values

READ_AHEAD_BYTES = 64 << 20
_READ_AHEAD_PAGES = 256
_MAPPED_BYTES = 1 << 18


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


@dataclass
class Counters:
    hits: int = 0
    misses: int = 0
    evictions: int = 0
    bytes_read: int = 0
    bytes_spilled: int = 0
    peak_bytes: int = 0


@dataclass(slots=True)
class _Frame:
    memory: Values
    pins: int = 1
    loaded: bool = False
    dirty: bool = False
    passing: bool = False


def chunk_cells(capacity: int) -> int:
    """The most cells to lend at once: a sixteenth of the pool in float64. Larger chunks are lent in parts."""
    return max(1, capacity // 128)


def _new_memory(nbytes: int) -> Values:
    if nbytes < _MAPPED_BYTES:
        return np.empty(nbytes, np.uint8)
    # Mapped, not taken from the heap, so that freeing it lowers the resident size at once.
    try:
        memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise LimitError(f"the machine refused {format_size(nbytes)} of memory; lower memory_limit") from error
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


class BufferPool:
    """`capacity` bytes of frames and working memory, safe to share between threads. Errors name its `setting`."""

    def __init__(self, capacity: int, setting: str = "memory_limit") -> None:
        self.capacity, self.setting = capacity, setting
        self.used = 0
        self.held = 0
        self._frames: dict[Page, _Frame] = {}
        self._unpinned: OrderedDict[Page, None] = OrderedDict()
        self._spare: list[Values] = []
        self._lock = threading.Lock()
        self._loaded = threading.Condition(self._lock)

    @property
    def chunk_cells(self) -> int:
        return chunk_cells(self.capacity)

    def reserve(self, policy: str = "forward") -> "Reservation":
        if policy not in POLICIES:
            raise QueryError(f"there is no buffer policy '{policy}'{suggest(policy, POLICIES)}")
        return Reservation(self, POLICIES[policy]())


class Reservation:
    """One statement's use of a pool."""

    def __init__(self, pool: BufferPool, policy: Policy[Page]) -> None:
        self.pool = pool
        self.counters = Counters(peak_bytes=pool.used)
        self.passing = False
        """Whether the pages that it loads leave the pool after one use, so that a warm frame serves the next."""
        self._policy = policy
        self._order: list[Page] = []
        self._declared: set[Page] = set()
        self._cyclic = False
        self._uses = self._prefetched = 0

    @contextmanager
    def pin(self, page: Page, *, write: bool = False) -> Iterator[Values]:
        """Lend a page's bytes. They are valid only inside the block, since frames are reused."""
        frame = self._claim(page)
        try:
            data = frame.memory[: page.nbytes]
            if not frame.loaded:
                self._read_ahead()
                count = page.load(data)
                with self.pool._lock:
                    frame.loaded = True
                    self.counters.bytes_read += count
                    self.pool._loaded.notify_all()
            if write:
                frame.dirty = True
            data.flags.writeable = write
            yield data
        finally:
            self._release(page, frame)

    def copy(self, page: Page, view: Callable[[Values], Values], out: Values) -> None:
        """Copy a `view` of a page's bytes. A small one that is resident is taken under the lock, which saves a pin."""
        pool = self.pool
        if out.nbytes <= _MAPPED_BYTES and not self._order:
            with pool._lock:
                if page in pool._unpinned:
                    pool._unpinned.move_to_end(page)
                    self.counters.hits += 1
                    out[...] = view(pool._frames[page].memory)
                    return
        with self.pin(page) as data:
            out[...] = view(data)

    @contextmanager
    def hold(self, nbytes: int, purpose: str) -> Iterator[None]:
        """Count memory that the caller allocates against the budget."""
        pool = self.pool
        with pool._lock:
            self._make_room(nbytes, purpose, reuse=False)
            self._charge(nbytes)
            pool.held += nbytes
        try:
            yield
        finally:
            with pool._lock:
                pool.used -= nbytes
                pool.held -= nbytes

    @contextmanager
    def allocate(self, shape: Shape, dtype: DTypeLike, purpose: str) -> Iterator[Values]:
        """Lend an uninitialised array. Its frame is reused afterwards, which saves the page faults of fresh memory."""
        pool = self.pool
        nbytes = prod(shape) * np.dtype(dtype).itemsize
        with pool._lock:
            memory = self._take_memory(nbytes, purpose)
            pool.held += memory.size
        try:
            yield memory[:nbytes].view(dtype).reshape(shape)
        finally:
            with pool._lock:
                pool.held -= memory.size
                self._set_aside(memory)

    @contextmanager
    def declare(self, order: Iterable[Page], *, cyclic: bool = False) -> Iterator[None]:
        """Promise the order of the coming pins, for forward replacement and read-ahead.

        An enclosing declaration knows more of the future, so it stays in force.
        """
        if self._order:
            yield
            return
        self._follow(list(order), cyclic)
        try:
            yield
        finally:
            self._follow([], False)

    def discard(self, pages: Iterable[Page]) -> None:
        """Forget pages that will never be used again, without writing them back."""
        pool = self.pool
        with pool._lock:
            for page in pages:
                if page in pool._unpinned:
                    del pool._unpinned[page]
                    self._set_aside(pool._frames.pop(page).memory)

    def flush(self, pages: Iterable[Page]) -> None:
        """Evict pages now, writing back those that changed."""
        with self.pool._lock:
            for page in pages:
                if page in self.pool._unpinned:
                    self._evict(page)

    def peek(self, page: Page) -> Values:
        """A copy of a page's bytes that neither the policy nor the counters notice."""
        with self.pool._lock:
            if (frame := self.pool._frames.get(page)) is not None and frame.loaded:
                return frame.memory[: page.nbytes].copy()
        page.load(copy := np.empty(page.nbytes, np.uint8))
        return copy

    def _follow(self, order: list[Page], cyclic: bool) -> None:
        with self.pool._lock:
            self._order, self._cyclic, self._declared = order, cyclic, set(order)
            self._uses = self._prefetched = 0
            self._policy.declare(order, cyclic)

    def _claim(self, page: Page) -> _Frame:
        """Pin the page's frame. If it is not loaded, the caller alone must load it."""
        pool = self.pool
        with pool._lock:
            while (frame := pool._frames.get(page)) is not None and not frame.loaded:
                pool._loaded.wait()
            if frame is None:
                frame = pool._frames[page] = _Frame(self._take_memory(page.nbytes, "a chunk"), passing=self.passing)
                self.counters.misses += 1
            else:
                frame.pins += 1
                pool._unpinned.pop(page, None)
                self.counters.hits += 1
            self._policy.pinned(page)
            if self._order and page in self._declared:
                self._uses += 1
            return frame

    def _release(self, page: Page, frame: _Frame) -> None:
        pool = self.pool
        with pool._lock:
            frame.pins -= 1
            if not frame.loaded:
                self._set_aside(pool._frames.pop(page).memory)
                pool._loaded.notify_all()
            elif frame.pins == 0 and frame.passing and not frame.dirty:
                self._set_aside(pool._frames.pop(page).memory)
            elif frame.pins == 0:
                pool._unpinned[page] = None
                self._policy.unpinned(page)

    def _read_ahead(self) -> None:
        """Start the disk on the next declared pages. They wait in the system's cache, so nothing is evicted."""
        wanted = []
        with self.pool._lock:
            order, ahead = self._order, 0
            end = self._uses + min(len(order), _READ_AHEAD_PAGES)
            for position in range(self._uses, end if self._cyclic else min(end, len(order))):
                page = order[position % len(order)]
                if position >= self._prefetched:
                    self._prefetched = position + 1
                    if page not in self.pool._frames:
                        wanted.append(page)
                ahead += page.nbytes
                if ahead >= READ_AHEAD_BYTES:
                    break
        for page in wanted:
            page.prefetch()

    def _take_memory(self, nbytes: int, purpose: str) -> Values:
        memory = self._make_room(nbytes, purpose, reuse=True)
        if memory is None:
            memory = _new_memory(nbytes)
            self._charge(nbytes)
        return memory

    def _make_room(self, nbytes: int, purpose: str, *, reuse: bool) -> Values | None:
        """Free `nbytes` of the budget or, with `reuse`, find a frame of about that size."""
        pool = self.pool
        while True:
            for index, memory in enumerate(pool._spare if reuse else ()):
                if nbytes <= memory.size <= nbytes * 1.125:
                    return pool._spare.pop(index)
            if pool.used + nbytes <= pool.capacity:
                return None
            if pool._spare:
                pool.used -= pool._spare.pop(0).size
            elif pool._unpinned and pool.held + nbytes <= pool.capacity:
                self._evict(self._policy.victim(pool._unpinned))
            else:
                raise LimitError(
                    f"the memory limit of {format_size(pool.capacity)} has no room for {purpose} "
                    f"({format_size(nbytes)}); raise {pool.setting}"
                )

    def _evict(self, page: Page) -> None:
        pool = self.pool
        frame = pool._frames[page]
        if frame.dirty:
            cast(WritablePage, page).store(frame.memory[: page.nbytes])
            self.counters.bytes_spilled += page.nbytes
        del pool._frames[page], pool._unpinned[page]
        self._set_aside(frame.memory)
        self.counters.evictions += 1

    def _set_aside(self, memory: Values) -> None:
        """Keep a frame for reuse. It still counts as used, and is the first thing to go when room is needed."""
        pool = self.pool
        pool._spare.append(memory)
        if len(pool._spare) > 32:
            pool.used -= pool._spare.pop(0).size

    def _charge(self, nbytes: int) -> None:
        self.pool.used += nbytes
        self.counters.peak_bytes = max(self.counters.peak_bytes, self.pool.used)
