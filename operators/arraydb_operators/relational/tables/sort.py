"""An external merge sort, on which ORDER BY, DISTINCT, GROUP BY, quantiles and sparse arrays all rest.

Runs are spilled in pages. The merge reads pages in the order of their first rows, so whatever sorts before the first
row of the next page is final, and no more than a page of each run waits in memory.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Self

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from ...expressions.nodes import either
from ...kernels.fillers import filler
from ...runtime import scratch
from ...runtime.run import Run
from ..cell_array import Wanted
from .keys import SortKey, sort_order
from .packed_sort import packed_sort
from .spool import Place, Shelf, Spool
from .table import Table, batch_bytes, batch_rows, joined, row_bytes, split_rows, text_bytes, text_bytes_by_row

_PAGES_PER_RUN = 64
_FEWEST_ROWS = 4
"""However long the texts are, a page has room for so many average rows, so pages are fewer than rows."""
_TEXT_COPIES = 3
"""Sorting by a text takes the text itself, Arrow's copy, and Arrow's dictionary of the distinct ones."""
_SortedRun = list[tuple[int, Place]]
"""For each page: the number of its first row on the shelf of first rows, and where the page lies."""


class Sorter:
    """Takes batches that have every column, and returns the rows in sorted order. The sort is stable."""

    def __init__(self, types: Sequence[Type], keys: Sequence[SortKey], run: Run, limit: int | None = None) -> None:
        """Rows after the first `limit` may be dropped."""
        self._types, self._keys, self._run, self._limit = types, keys, run, limit
        self._columns = range(len(types))
        # Sorting takes a copy of the rows and a few numbers for each.
        self._row_bytes = 40 + 2 * row_bytes(types)
        self._capacity = max(256, min(1 << 24, run.spare_bytes // 3 // self._row_bytes))
        self._capacity_bytes = max(256 * self._row_bytes, run.spare_bytes // 3)
        self._page_rows = max(16, self._capacity // _PAGES_PER_RUN)
        self._batches: list[Block] = []
        self._count = self._text_bytes = self._held_bytes = 0
        self._longest = 0
        """The most text in any row so far."""
        self._worst: Vector | None = None
        """The first key of the last row inside the limit."""
        self._runs: list[_SortedRun] = []
        self._spool: Spool | None = None
        self._resources = ExitStack()
        self._first_rows = self._resources.enter_context(Shelf(types, run, self._capacity_bytes // 4))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._resources.close()

    def admits(self, first_key: Vector) -> Values:
        """Which rows could still come inside the limit. Any thread may ask."""
        if (worst := self._worst) is None:
            return np.asarray(True)
        key, values = self._keys[0], first_key.values
        if (null := worst.nulls()) is not None and null.any():
            return np.asarray(either([first_key.nulls(), np.asarray(not key.nulls_first)]))
        inside = np.asarray(values >= worst.values[0] if key.descending else values <= worst.values[0], bool)
        null = first_key.nulls() if key.nulls_first else first_key.null  # NaN is not inside anyway.
        return inside if null is None else inside | null if key.nulls_first else inside & ~null

    def add(self, rows: Block) -> None:
        if self._worst is not None:
            admitted = self.admits(rows.vectors[self._keys[0].column])
            rows = rows.pick(np.broadcast_to(admitted, rows.shape))
        self._batches.append(rows)
        self._count += rows.shape[0]
        sizes = text_bytes_by_row(rows)
        self._text_bytes += int(sizes.sum())
        self._longest = max(self._longest, int(sizes.max(initial=0)))
        nbytes = min(self._count, self._capacity) * self._row_bytes + _TEXT_COPIES * self._text_bytes
        if min(nbytes, self._capacity_bytes) > self._held_bytes:
            more = min(2 * nbytes, self._capacity_bytes) - self._held_bytes
            self._resources.enter_context(self._run.reservation.hold(more, "sorting"))
            self._held_bytes += more
        if self._limit is not None and 2 * self._limit < min(self._count, self._capacity):
            best = self._sorted_buffer().pick(np.arange(self._limit))  # A slice would keep the other rows alive.
            self._batches, self._count, self._text_bytes = [best], self._limit, text_bytes(best)
            if self._limit:
                self._worst = self._batches[0].pick([-1]).vectors[self._keys[0].column]
        elif self._count >= self._capacity or (nbytes >= self._capacity_bytes and self._count >= 2 * _FEWEST_ROWS):
            self._runs.append(self._spill_buffer())

    def batches(self) -> Iterator[Block]:
        if self._runs:
            runs = [*self._runs, self._spill_buffer()]
            while len(runs) > _PAGES_PER_RUN // 2:
                groups = [runs[at : at + _PAGES_PER_RUN // 2] for at in range(0, len(runs), _PAGES_PER_RUN // 2)]
                runs = [self._spill(self._merge(group)) for group in groups]
        size = batch_rows(len(self._types), self._run)
        for rows in self._merge(runs) if self._runs else self._sorted_batches(size):
            yield from split_rows(rows, size, batch_bytes(self._run), self._longest)

    def _sorted_batches(self, size: int) -> Iterator[Block]:
        """Empty the buffer. The batches may be longer than `size`."""
        if (batches := packed_sort(self._batches, self._keys, size, self._run)) is None:
            return iter([self._sorted_buffer()])
        self._batches, self._count, self._text_bytes = [], 0, 0
        return batches

    def _sorted_buffer(self) -> Block:
        rows = joined(self._batches, self._types, self._columns)
        self._batches, self._count, self._text_bytes = [], 0, 0
        order = sort_order(rows, self._keys)
        vectors = {
            number: Vector(scratch.take(values, order), None if null is None else null[order])
            for number, (values, null) in rows.pick(slice(None)).vectors.items()
        }
        return Block(rows.shape, vectors)

    def _spill_buffer(self) -> _SortedRun:
        return self._spill(self._sorted_batches(8 * self._page_rows))

    def _spill(self, batches: Iterator[Block]) -> _SortedRun:
        if self._spool is None:
            self._spool = Spool(self._types, self._run)
            self._resources.callback(self._spool.close)
        pages = (page for rows in batches for page in self._pages(rows))
        return [(self._first_rows.put(self._first_keys(page)), self._spool.write(page)) for page in pages]

    def _pages(self, rows: Block) -> Iterator[Block]:
        nbytes = self._capacity_bytes // _TEXT_COPIES // _PAGES_PER_RUN
        if _FEWEST_ROWS * self._longest > nbytes:
            nbytes = max(nbytes, _FEWEST_ROWS * text_bytes(rows) // max(1, rows.shape[0]))
        return split_rows(rows, self._page_rows, nbytes, self._longest)

    def _first_keys(self, page: Block) -> Block:
        """A page's first row, with the texts that are not keys left blank."""
        first, keys = page.pick([0]), {key.column for key in self._keys}
        blanks = {n: Vector(filler((1,), "text")) for n in self._columns if self._types[n] == "text" and n not in keys}
        return Block(first.shape, {**first.vectors, **blanks})

    def _order_of(self, first_rows: Sequence[int]) -> list[int]:
        """The order of some pages. With long texts as keys, even their first rows may not fit in memory together."""
        extra = len(self._types)
        with Sorter([*self._types, "int64"], self._keys, self._run) as sorter:
            for at, row in enumerate(map(self._first_rows.get, first_rows)):
                sorter.add(Block(row.shape, {**row.vectors, extra: Vector(np.array([at]))}))
            return [at for rows in sorter.batches() for at in rows.vectors[extra].values.tolist()]

    def _merge(self, runs: list[_SortedRun]) -> Iterator[Block]:
        assert self._spool is not None
        types, columns = self._types, self._columns
        pages = [(number, first, place) for number, run in enumerate(runs) for first, place in run]
        pages = [pages[at] for at in self._order_of([first for _, first, _ in pages])]
        waiting: list[list[Block]] = [[] for _ in runs]
        step = _PAGES_PER_RUN // 2
        for start in range(0, len(pages), step):
            self._run.check()
            for number, _, place in pages[start : start + step]:
                waiting[number].append(self._spool.read(place))
            fence = pages[start + step] if start + step < len(pages) else None
            if fence:
                waiting[fence[0]].append(self._first_rows.get(fence[1]))
            # Runs are joined in their own order, which is what keeps ties in theirs.
            ends = np.cumsum([sum(rows.shape[0] for rows in each) for each in waiting])
            rows = joined([rows for each in waiting for rows in each], types, columns)
            order = sort_order(rows, self._keys)
            cut = int(np.flatnonzero(order == ends[fence[0]] - 1)[0]) if fence else len(order)
            yield rows.pick(order[:cut])
            rest = np.sort(order[cut + 1 :])
            waiting = [[rows.pick(part)] for part in np.split(rest, np.searchsorted(rest, ends[:-1]))]


def sort_columns(wanted: Wanted, keys: Sequence[SortKey]) -> tuple[list[int], list[SortKey]]:
    """The columns that a sort must read, and its keys as places among them."""
    read = list(dict.fromkeys([*wanted, *(key.column for key in keys)]))
    return read, [key._replace(column=read.index(key.column)) for key in keys]


class Sorted(Table):
    """ORDER BY."""

    def __init__(self, source: Table, keys: Sequence[SortKey], limit: int | None = None) -> None:
        self._source, self._keys, self._limit, self.types = source, keys, limit, source.types

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        read, keys = sort_columns(wanted, self._keys)
        with Sorter([self.types[number] for number in read], keys, run, self._limit) as sorter:
            for rows in self._source.batches(read, run):
                sorter.add(Block(rows.shape, {at: rows.vectors[number] for at, number in enumerate(read)}))
            for rows in sorter.batches():
                yield Block(rows.shape, {number: rows.vectors[read.index(number)] for number in wanted})
