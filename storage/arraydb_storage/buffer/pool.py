"""The buffer pool: one budget of bytes, shared by cached pages and working memory.

Work reaches the pool through a `Reservation`, which has its own policy, declared order and counters. Working memory
is never evicted, so taking some pushes pages out.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from math import prod
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from ..cancel import POLL_SECONDS, check_cancelled
from ..errors import LimitError, QueryError, suggest
from ..grid import Shape
from ..schema.values import Values
from ..system.sizes import format_size
from .arena import MAPPED_BYTES
from .frames import Cache, Frame, Page, WritablePage
from .policies import POLICIES, Policy
from .read_ahead import ReadAhead
from .sharing import Tenant, Tenants

_ALONE = nullcontext()
_LARGE_SCAN_BYTES = 1 << 27


@dataclass
class Counters:
    hits: int = 0
    misses: int = 0
    evictions: int = 0
    bytes_read: int = 0
    bytes_spilled: int = 0
    peak_bytes: int = 0


def chunk_cells(capacity: int) -> int:
    """Return the most cells to read at once: a sixteenth of the pool, as float64. Larger chunks are read in parts."""
    return max(1, capacity // 128)


class BufferPool:
    """`capacity` bytes of frames and working memory, safe to share between threads.

    Errors tell the user to raise `setting`.
    """

    def __init__(self, capacity: int, setting: str = "memory_limit") -> None:
        self.capacity, self.setting = capacity, setting
        self.held = 0
        self._cache, self._tenants = Cache(capacity), Tenants(capacity)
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
        """Return a pool for one of several tenants, which shares this pool's pages.

        It waits for memory that other tenants hold.
        """
        share = BufferPool(min(capacity, self.largest_share), self.setting)
        share._cache, share._tenant = self._cache, Tenant(self._tenants, make_way)
        return share

    @contextmanager
    def long_task(self) -> Iterator[None]:
        """Mark a tenant's work as long, so that it never uses the memory that is kept for small statements."""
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
        """Whether loaded pages are evicted after one use, so that the next page reuses a frame that is still in the
        CPU's cache.
        """
        self._policy = policy
        self._ahead: ReadAhead | None = None
        """The read-ahead state, while an order of reads is declared."""
        self._used_once: set[Page] = set()
        """The pages of a large scan that is in progress."""

    @contextmanager
    def pin(self, page: Page, *, write: bool = False) -> Iterator[Values]:
        """Yield a page's bytes. They are valid only inside the block, since frames are reused."""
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
        if out.nbytes <= MAPPED_BYTES and not self._ahead:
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
        with self._turn(nbytes, purpose), self._held(nbytes, purpose):
            yield

    @contextmanager
    def hold_up_to(self, nbytes: int, purpose: str) -> Iterator[int]:
        """Like `hold`, but without waiting for other tenants. Yield how many of the bytes were available."""
        tenant = self.pool._tenant
        with tenant.taking_up_to(nbytes) if tenant else nullcontext(nbytes) as granted, self._held(granted, purpose):
            yield granted

    @contextmanager
    def _held(self, nbytes: int, purpose: str) -> Iterator[None]:
        pool, cache = self.pool, self._cache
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
        """Yield an uninitialised array. Its frame is reused afterwards, which saves the page faults of fresh memory."""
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
                    cache.set_aside(memory)

    @contextmanager
    def declare(self, order: Iterable[Page], *, cyclic: bool = False, scan: bool = False) -> Iterator[None]:
        """Promise the order of the coming pins, for forward replacement and read-ahead.

        An enclosing declaration covers more of the future, so it stays in force and this one is ignored.

        A `scan` is a pass that is not expected to be repeated. If it is large, the pool keeps its pages only when they
        are loaded for the second time, since filling fresh memory takes longer than reading through a few frames.
        """
        if self._ahead:
            yield
            return
        pages, rest = list[Page](), iter(order)
        while some := list(islice(rest, 1024)):
            check_cancelled()
            pages += some
        self._follow(pages, cyclic)
        if scan and sum([page.nbytes for page in pages]) >= _LARGE_SCAN_BYTES:
            self._used_once = {page for page, uses in Counter(pages).items() if uses == 1}
        try:
            yield
        finally:
            self._used_once = set()
            self._follow([], False)

    def prefetch(self, pages: Iterable[Page]) -> None:
        """Start reading pages that are about to be used without a frame, and those that are declared after them."""
        for page in pages:
            page.prefetch()
            with self._cache.lock:
                if self._ahead:
                    self._ahead.pinned(page)
        self._read_ahead()

    def discard(self, pages: Iterable[Page]) -> None:
        """Forget pages that will never be used again, without writing them back."""
        cache = self._cache
        with cache.lock:
            for page in pages:
                if page in cache.unpinned:
                    cache.forget(page)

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
            self._ahead = ReadAhead(order, cyclic) if order else None
            self._policy.declare(order, cyclic)

    def _claim(self, page: Page) -> Frame:
        """Pin the page's frame. If it is not loaded, the caller alone must load it."""
        cache = self._cache
        with cache.lock:
            while (frame := cache.frames.get(page)) is not None and not frame.loaded:
                cache.loaded.wait(POLL_SECONDS)
                check_cancelled()  # Ctrl-C may have struck the loader before it could give up the frame.
            if frame is None:
                passing = self.passing or (page in self._used_once and cache.is_first_load(page))
                frame = cache.frames[page] = Frame(self._take_memory(page.nbytes, "a chunk"), passing=passing)
                self.counters.misses += 1
            else:
                frame.pins += 1
                cache.unpinned.pop(page, None)
                self.counters.hits += 1
            self._policy.pinned(page)
            if self._ahead:
                self._ahead.pinned(page)
            return frame

    def _release(self, page: Page, frame: Frame) -> None:
        cache = self._cache
        with cache.lock:
            frame.pins -= 1
            if not frame.loaded:
                cache.forget(page)
                cache.loaded.notify_all()
            elif frame.pins == 0 and frame.passing and not frame.dirty:
                cache.forget(page)
            elif frame.pins == 0:
                cache.unpinned[page] = None
                self._policy.unpinned(page)

    def _read_ahead(self) -> None:
        with self._cache.lock:
            wanted = [page for page in self._ahead.due() if page not in self._cache.frames] if self._ahead else []
        for page in wanted:
            page.prefetch()

    def _take_memory(self, nbytes: int, purpose: str) -> Values:
        memory = self._make_room(nbytes, purpose, reuse=True)
        if memory is None:
            memory = self._cache.arena.allocate(nbytes)
            self._charge(nbytes)
        return memory

    def _make_room(self, nbytes: int, purpose: str, *, reuse: bool) -> Values | None:
        """Free `nbytes` of the budget or, with `reuse`, find a frame of about that size."""
        pool, cache = self.pool, self._cache
        while True:
            if reuse and (memory := cache.take_spare(nbytes)) is not None:
                return memory
            if cache.used + nbytes <= cache.capacity:
                return None
            if cache.spare:
                cache.free_spare()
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
        cache.forget(page)
        self.counters.evictions += 1

    def _charge(self, nbytes: int) -> None:
        self._cache.used += nbytes
        self.counters.peak_bytes = max(self.counters.peak_bytes, self._cache.used)
