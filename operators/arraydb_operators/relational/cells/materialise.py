"""Computed arrays that can be read many times: dense ones in memory, and listed ones that may spill to disk."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from itertools import pairwise, product
from math import prod
from threading import Lock

import numpy as np

from arraydb_storage import Block, Box, Grid, Vector
from arraydb_storage.grid import Key, Shape, automatic_chunks, chunk_box, chunks_along, clip, slices, whole
from arraydb_storage.versions.chunk_search import KeyTable

from ...runtime.run import Run
from ..cell_array import CellArray, Visit, Wanted
from ..tables.spool import Shelf
from ..tables.table import Table, collect
from .chunked_rows import Describe, by_chunk
from .dense import Canvas, index_in, pieces, rearranged
from .rows import positioned


class _Like(CellArray):
    def __init__(self, like: CellArray) -> None:
        self.shape, self.types, self.nullable = like.shape, like.types, like.nullable
        self.population, self.full, self.sparse = like.population, like.full, like.sparse


class MemoryCells(_Like):
    """`block` covers the whole array, with vectors of its whole shape."""

    def __init__(self, like: CellArray, block: Block) -> None:
        super().__init__(like)
        self._block = block

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        block = Block(self.shape, {n: self._block.vectors[n] for n in wanted}, self._block.box, (), self._block.present)
        for part in pieces(box, run.block_cells):
            visit(rearranged(block, part, lambda values, part=part: values[slices(part)]))  # type: ignore[misc]


class ListedCells(_Like):
    def __init__(self, like: CellArray, chunks: Shape, shelf: Shelf) -> None:
        super().__init__(like)
        self._sides, self._shelf = chunks, shelf
        self._chunks: dict[Key, list[tuple[int, int, int]]] = defaultdict(list)
        """For each batch of a chunk: its number on the shelf, and its first and last position in mode 0."""

    def add(self, key: Key, block: Block) -> None:
        vectors = [*(block.vectors[number] for number in range(len(self.types))), *map(Vector, block.listed)]
        number = self._shelf.put(Block(block.shape, dict(enumerate(vectors))))
        self._chunks[key].append((number, int(block.listed[0][0]), int(block.listed[0][-1])))

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        for key in self._keys_in(box):
            for number, first, last in self._chunks[key]:
                if first < box[0].stop and last >= box[0].start:
                    block = self._batch(number, wanted)
                    inside = np.ones(block.shape, bool)
                    for at, span in zip(block.listed, box, strict=True):
                        inside &= (at >= span.start) & (at < span.stop)
                        inside &= span.step == 1 or (at - span.start) % span.step == 0
                    if inside.any():
                        visit(block if inside.all() else block.pick(inside))

    def grid(self, run: Run) -> Grid:
        return self._grid

    def boxes(self, region: Box, run: Run) -> list[Box]:
        """A crowded chunk is cut in mode 0, between its batches."""
        found = []
        for key in self._keys_in(region):
            first, *rest = clip(region, chunk_box(key, self.shape, self._sides))
            cuts = sorted({0, len(first), *(bisect_left(first, each[1]) for each in self._chunks[key][1:])})
            found += [(first[start:stop], *rest) for start, stop in pairwise(cuts)]
        return found

    def by_chunk(self) -> dict[Key, Callable[[], Iterator[Block]]]:
        """For each chunk, a function that gives its cells in row-major order."""
        return {key: partial(self._blocks, key) for key in self._chunks}

    @cached_property
    def _grid(self) -> Grid:
        return Grid.coarse(self.shape, self._sides)

    @cached_property
    def _keys(self) -> KeyTable:
        return KeyTable(self._chunks, self.shape, self._sides)

    def _blocks(self, key: Key) -> Iterator[Block]:
        return (self._batch(number, range(len(self.types))) for number, _, _ in self._chunks[key])

    def _batch(self, number: int, wanted: Wanted) -> Block:
        rows = self._shelf.get(number)
        listed = tuple([rows.vectors[len(self.types) + mode].values for mode in range(self.order)])
        return Block(rows.shape, {n: rows.vectors[n] for n in wanted}, None, listed)

    def _keys_in(self, box: Box) -> list[Key]:
        """The keys of the chunks in a box that have cells, in row-major order."""
        along = chunks_along(box, self.shape, self._sides)
        if (count := prod(map(len, along))) <= len(self._chunks):
            return [key for key in product(*along) if key in self._chunks] if count else []
        return self._keys.meeting(box)


@contextmanager
def from_rows(like: CellArray, rows: Table, describe: Describe, run: Run) -> Iterator[CellArray]:
    """`rows` has a position for each mode of `like`, and then its attributes."""
    if not like.order:
        row = collect(rows, run)
        yield MemoryCells(like, Block.dense((), {n: each.pick((1,), 0) for n, each in row.vectors.items()}))
        return
    chunks = automatic_chunks(like.shape, max(1 << 10, run.block_cells), like.population)
    with listed_by_chunk(like, rows, chunks, describe, run) as array:
        yield array


@contextmanager
def listed_by_chunk(like: CellArray, rows: Table, chunks: Shape, describe: Describe, run: Run) -> Iterator[ListedCells]:
    with Shelf([*like.types, *["int64"] * like.order], run) as shelf:
        array = ListedCells(like, chunks, shelf)
        with closing(by_chunk(rows, like.shape, chunks, describe, run)) as blocks:  # type: ignore[type-var]
            for key, block in blocks:
                array.add(key, block)
        yield array


@contextmanager
def kept(array: CellArray, run: Run) -> Iterator[CellArray]:
    wanted, nbytes = range(len(array.types)), array.cells * (1 + 9 * len(array.types))
    if array.order and (array.sparse or nbytes > run.spare_bytes // 2):
        with from_rows(array, positioned(array), str, run) as listed:
            yield listed
        return
    with run.reservation.hold(nbytes, "an intermediate result"):
        canvas, box, painting = Canvas(array.shape, array.types, wanted, full=array.full), whole(array.shape), Lock()

        def paint(block: Block) -> None:
            with painting:
                canvas.paint(index_in(box, block), block)

        array.scan(run, wanted, paint)
        yield MemoryCells(array, Block.dense(box, *canvas.finish()))
