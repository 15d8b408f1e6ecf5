"""Replacement policies: which unpinned page leaves a full pool."""

import heapq
from collections import OrderedDict, deque
from collections.abc import Hashable, Sequence
from itertools import count
from math import inf
from typing import Any, Generic, TypeVar

P = TypeVar("P", bound=Hashable)


class Policy(Generic[P]):
    """The pool reports each use of a page, and asks for a victim when it needs room."""

    def declare(self, order: Sequence[P], cyclic: bool) -> None:
        """Pages will be pinned in this order, over and over if `cyclic`."""

    def pinned(self, page: P) -> None:
        """A use of `page` begins."""

    def unpinned(self, page: P) -> None:
        """`page` may be evicted again."""

    def victim(self, candidates: OrderedDict[P, None]) -> P:
        """Choose among the unpinned pages, which come least recently used first."""
        raise NotImplementedError


class LeastRecentlyUsed(Policy[P]):
    def victim(self, candidates: OrderedDict[P, None]) -> P:
        return next(iter(candidates))


class MostRecentlyUsed(Policy[P]):
    def victim(self, candidates: OrderedDict[P, None]) -> P:
        return next(reversed(candidates))


class Forward(Policy[P]):
    """Evict the page whose next declared use is furthest away: Belady's rule, made possible by the declaration.

    Each page has its own queue of uses, so threads that run slightly out of order do not derail the rest.
    Pages with no declared use go first, least recently used first. Those whose declared uses are over come next,
    most recently used first: their frames are still in the CPU's cache, and a repeated pass finds the earlier pages.
    """

    def __init__(self) -> None:
        self._ties = count()
        self.declare((), False)

    def declare(self, order: Sequence[P], cyclic: bool) -> None:
        self._length = len(order)
        self._period = len(order) if cyclic else 0
        self._uses: dict[P, deque[int]] = {}
        for position, page in enumerate(order):
            self._uses.setdefault(page, deque()).append(position)
        # Built at the first eviction. Stale entries stay in it until they surface.
        self._furthest: list[tuple[float, int, P]] = []
        self._newest: dict[P, int] = {}
        self._built_from = 0

    def pinned(self, page: P) -> None:
        if uses := self._uses.get(page):
            position = uses.popleft()
            if self._period:
                uses.append(position + self._period)

    def unpinned(self, page: P) -> None:
        if len(self._furthest) > 4 * self._built_from + 64:
            self._furthest = []
        if self._furthest:
            heapq.heappush(self._furthest, self._ranked(page))

    def victim(self, candidates: OrderedDict[P, None]) -> P:
        while True:
            if not self._furthest:
                self._newest.clear()
                self._furthest = sorted(map(self._ranked, candidates))
                self._built_from = len(candidates)
            rank, tie, page = heapq.heappop(self._furthest)
            if page in candidates and (rank, tie) == (self._rank(page), self._newest[page]):
                return page

    def _ranked(self, page: P) -> tuple[float, int, P]:
        tie = self._newest[page] = next(self._ties) * (-1 if page in self._uses else 1)
        return self._rank(page), tie, page

    def _rank(self, page: P) -> float:
        uses = self._uses.get(page)
        return -inf if uses is None else -uses[0] if uses else -self._length


POLICIES: dict[str, type[Policy[Any]]] = {"forward": Forward, "lru": LeastRecentlyUsed, "mru": MostRecentlyUsed}
