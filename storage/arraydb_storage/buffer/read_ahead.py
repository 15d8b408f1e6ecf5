"""Choosing which pages of a declared order to prefetch. They wait in the system's cache, so the pool evicts nothing."""

from .frames import Page

READ_AHEAD_BYTES = 64 << 20
_READ_AHEAD_PAGES = 256


class ReadAhead:
    def __init__(self, order: list[Page], cyclic: bool) -> None:
        self._order, self._cyclic, self._declared = order, cyclic, set(order)
        self._uses = self._started = 0

    def pinned(self, page: Page) -> None:
        if page in self._declared:
            self._uses += 1

    def due(self) -> list[Page]:
        """Return the pages that have entered the read-ahead window since the last call."""
        order, found, ahead = self._order, [], 0
        end = self._uses + min(len(order), _READ_AHEAD_PAGES)
        for position in range(self._uses, end if self._cyclic else min(end, len(order))):
            page = order[position % len(order)]
            if position >= self._started:
                self._started = position + 1
                found.append(page)
            ahead += page.nbytes
            if ahead >= READ_AHEAD_BYTES:
                break
        return found
