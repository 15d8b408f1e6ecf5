"""The buffer pool: one budget of bytes, shared by cached pages and working memory.

Work reaches the pool through a `Reservation`, which has its own policy, declared order and counters. Working memory
is never evicted, so taking some pushes pages out.
"""

import mmap
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import islice
from math import prod
from typing import Protocol, cast

import numpy as np
from numpy.typing import DTypeLike

from .cancel import POLL_SECONDS, check_cancelled
from .errors import LimitError, QueryError, suggest
from .grid import Shape
from .memory import format_size
from .policies import POLICIES, Policy
from .sharing import Tenant, Tenants
from .values import Values

READ_AHEAD_BYTES = 64 << 20
_READ_AHEAD_PAGES = 256
_MAPPED_BYTES = 1 << 18
_ALONE = nullcontext()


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


class _Cache:
    """The frames, which all shares of a pool have in common."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.used = capacity, 0
        self.frames: dict[Page, _Frame] = {}
        self.unpinned: OrderedDict[Page, None] = OrderedDict()
        self.spare: list[Values] = []
        self.lock = threading.Lock()
        self.loaded = threading.Condition(self.lock)


class BufferPool:
    """`capacity` bytes of frames and working memory, safe to share between threads. Errors name its `setting`."""

    def __init__(self, capacity: int, setting: str = "memory_limit") -> None:
        self.capacity, self.setting = capacity, setting
        self.held = 0
        self._cache, self._tenants = _Cache(capacity), Tenants(capacity)
        self._tenant: Tenant | None = None

    @property
    def used(self) -> int:
        return self._cache.used

    @property
    def chunk_cells(self) -> int:
        return chunk_cells(self.capacity)

    @property
    def largest_share(self) -> int:
        return self._tenants.largest_share

    def share(self, capacity: int, make_way: Callable[[], None] = lambda: None) -> "BufferPool":
        """The same pages, for one of several tenants. It waits for memory that the others have; see `sharing`."""
        share = BufferPool(min(capacity, self.largest_share), self.setting)
        share._cache, share._tenant = self._cache, Tenant(self._tenants, make_way)
        return share

    @contextmanager
    def long_task(self) -> Iterator[None]:
        """However little it takes meanwhile, a share leaves alone the memory that is kept for small work."""
        if self._tenant:
            self._tenant.long_tasks += 1
        try:
            yield
        finally:
            if self._tenant:
                self._tenant.long_tasks -= 1

    def reserve(self, policy: str = "forward") -> "Reservation":
        if policy not in POLICIES:
            raise QueryError(f"there is no buffer policy '{policy}'{suggest(policy, POLICIES)}")
        return Reservation(self, POLICIES[policy]())


class Reservation:
    """One statement's use of a pool."""

    def __init__(self, pool: BufferPool, policy: Policy[Page]) -> None:
        self.pool, self._cache = pool, pool._cache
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
        with self._turn(page.nbytes, "a chunk"):
            frame = self._claim(page)
            try:
                data = frame.memory[: page.nbytes]
                if not frame.loaded:
                    self._read_ahead()
                    count = page.load(data)
                    with self._cache.lock:
                        frame.loaded = True
                        self.counters.bytes_read += count
                        self._cache.loaded.notify_all()
                if write:
                    frame.dirty = True
                data.flags.writeable = write
                yield data
            finally:
                self._release(page, frame)

    def copy(self, page: Page, view: Callable[[Values], Values], out: Values) -> None:
        """Copy a `view` of a page's bytes. A small one that is resident is taken under the lock, which saves a pin."""
        cache = self._cache
        if out.nbytes <= _MAPPED_BYTES and not self._order:
            with cache.lock:
                if page in cache.unpinned:
                    cache.unpinned.move_to_end(page)
                    self.counters.hits += 1
                    out[...] = view(cache.frames[page].memory)
                    return
        with self.pin(page) as data:
            out[...] = view(data)

    @contextmanager
    def hold(self, nbytes: int, purpose: str) -> Iterator[None]:
        """Count memory that the caller allocates against the budget."""
        pool, cache = self.pool, self._cache
        with self._turn(nbytes, purpose):
            with cache.lock:
                self._make_room(nbytes, purpose, reuse=False)
                self._charge(nbytes)
                pool.held += nbytes
            try:
                yield
            finally:
                with cache.lock:
                    cache.used -= nbytes
                    pool.held -= nbytes

    @contextmanager
    def allocate(self, shape: Shape, dtype: DTypeLike, purpose: str) -> Iterator[Values]:
        """Lend an uninitialised array. Its frame is reused afterwards, which saves the page faults of fresh memory."""
        pool, cache = self.pool, self._cache
        nbytes = prod(shape) * np.dtype(dtype).itemsize
        with self._turn(nbytes, purpose):
            with cache.lock:
                memory = self._take_memory(nbytes, purpose)
                pool.held += memory.size
            try:
                yield memory[:nbytes].view(dtype).reshape(shape)
            finally:
                with cache.lock:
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
        pages, rest = list[Page](), iter(order)
        while some := list(islice(rest, 1024)):
            check_cancelled()
            pages += some
        self._follow(pages, cyclic)
        try:
            yield
        finally:
            self._follow([], False)

    def discard(self, pages: Iterable[Page]) -> None:
        """Forget pages that will never be used again, without writing them back."""
        cache = self._cache
        with cache.lock:
            for page in pages:
                if page in cache.unpinned:
                    del cache.unpinned[page]
                    self._set_aside(cache.frames.pop(page).memory)

    def flush(self, pages: Iterable[Page]) -> None:
        """Evict pages now, writing back those that changed."""
        with self._cache.lock:
            for page in pages:
                if page in self._cache.unpinned:
                    self._evict(page)

    def peek(self, page: Page) -> Values:
        """A copy of a page's bytes that neither the policy nor the counters notice."""
        with self._cache.lock:
            if (frame := self._cache.frames.get(page)) is not None and frame.loaded:
                return frame.memory[: page.nbytes].copy()
        page.load(copy := np.empty(page.nbytes, np.uint8))
        return copy

    def _turn(self, nbytes: int, purpose: str) -> AbstractContextManager[None]:
        """In a shared pool, wait until the other tenants leave room."""
        if (tenant := self.pool._tenant) is None:
            return _ALONE
        if self.pool.held + nbytes > self.pool.capacity:
            raise self._no_room(nbytes, purpose)
        return tenant.taking(nbytes)

    def _follow(self, order: list[Page], cyclic: bool) -> None:
        with self._cache.lock:
            self._order, self._cyclic, self._declared = order, cyclic, set(order)
            self._uses = self._prefetched = 0
            self._policy.declare(order, cyclic)

    def _claim(self, page: Page) -> _Frame:
        """Pin the page's frame. If it is not loaded, the caller alone must load it."""
        cache = self._cache
        with cache.lock:
            while (frame := cache.frames.get(page)) is not None and not frame.loaded:
                cache.loaded.wait(POLL_SECONDS)
                check_cancelled()  # Ctrl-C may have struck the loader before it could give up the frame.
            if frame is None:
                frame = cache.frames[page] = _Frame(self._take_memory(page.nbytes, "a chunk"), passing=self.passing)
                self.counters.misses += 1
            else:
                frame.pins += 1
                cache.unpinned.pop(page, None)
                self.counters.hits += 1
            self._policy.pinned(page)
            if self._order and page in self._declared:
                self._uses += 1
            return frame

    def _release(self, page: Page, frame: _Frame) -> None:
        cache = self._cache
        with cache.lock:
            frame.pins -= 1
            if not frame.loaded:
                self._set_aside(cache.frames.pop(page).memory)
                cache.loaded.notify_all()
            elif frame.pins == 0 and frame.passing and not frame.dirty:
                self._set_aside(cache.frames.pop(page).memory)
            elif frame.pins == 0:
                cache.unpinned[page] = None
                self._policy.unpinned(page)

    def _read_ahead(self) -> None:
        """Start the disk on the next declared pages. They wait in the system's cache, so nothing is evicted."""
        wanted = []
        with self._cache.lock:
            order, ahead = self._order, 0
            end = self._uses + min(len(order), _READ_AHEAD_PAGES)
            for position in range(self._uses, end if self._cyclic else min(end, len(order))):
                page = order[position % len(order)]
                if position >= self._prefetched:
                    self._prefetched = position + 1
                    if page not in self._cache.frames:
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
        pool, cache = self.pool, self._cache
        while True:
            for index, memory in enumerate(cache.spare if reuse else ()):
                if nbytes <= memory.size <= nbytes * 1.125:
                    return cache.spare.pop(index)
            if cache.used + nbytes <= cache.capacity:
                return None
            if cache.spare:
                cache.used -= cache.spare.pop(0).size
            elif cache.unpinned and pool.held + nbytes <= pool.capacity:
                self._evict(self._policy.victim(cache.unpinned))
            else:
                raise self._no_room(nbytes, purpose)

    def _no_room(self, nbytes: int, purpose: str) -> LimitError:
        return LimitError(
            f"the memory limit of {format_size(self.pool.capacity)} has no room for {purpose} "
            f"({format_size(nbytes)}); raise {self.pool.setting}"
        )

    def _evict(self, page: Page) -> None:
        cache = self._cache
        frame = cache.frames[page]
        if frame.dirty:
            cast(WritablePage, page).store(frame.memory[: page.nbytes])
            self.counters.bytes_spilled += page.nbytes
        del cache.frames[page], cache.unpinned[page]
        self._set_aside(frame.memory)
        self.counters.evictions += 1

    def _set_aside(self, memory: Values) -> None:
        """Keep a frame for reuse. It still counts as used, and is the first thing to go when room is needed."""
        cache = self._cache
        cache.spare.append(memory)
        if len(cache.spare) > 32:
            cache.used -= cache.spare.pop(0).size

    def _charge(self, nbytes: int) -> None:
        self._cache.used += nbytes
        self.counters.peak_bytes = max(self.counters.peak_bytes, self._cache.used)
