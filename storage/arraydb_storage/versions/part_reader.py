"""`Part`, which reads the cells of one stored array, whether its chunks are dense or sparse."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import chain, islice
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..buffer.frames import Page
from ..buffer.pool import BufferPool, Reservation
from ..grid import Box, Grid, Key, Shape, chunk_box, clip, refined_sides, shape_of, whole, within
from ..schema.block import Block, Vector
from ..schema.row_major import RowMajor, index_of, inside
from ..schema.types import NUMBERS
from ..schema.values import Values
from ..segments.index_entry import FENCE_CELLS, Chunk
from ..segments.layered_page import LayeredPage
from ..segments.stream import Stream, StreamPage
from .chunk_index import ChunkIndex
from .coding import coded, decoded

_BOOL = np.dtype(bool)
_SPARSE_RATIO = 16
_MOST_EMPTY_BOXES = 1 << 16
_MOST_KEPT_SLABS, _MOST_KEPT_ATTRIBUTES = 512, 4


class PageSlice(NamedTuple):
    """Where some consecutive values of a stream lie in a page."""

    page: Page
    start: int
    stop: int
    dtype: np.dtype[Any]

    def values(self, data: Values) -> Values:
        return data[self.start : self.stop].view(self.dtype)


class _Slab(NamedTuple):
    """Consecutive cells of one chunk that are read together."""

    chunk: Chunk
    extent: Box
    """What the values span: a tile of a dense chunk, or all of a sparse one."""
    box: Box
    """The requested part of `extent`."""
    places: list[PageSlice]
    """Where to read the chunk's `cells` stream if it has one, and then each requested attribute's values and NULLs."""


@lru_cache(64)
def _tiling(shape: Shape, sides: Shape) -> Grid:
    return Grid.single(shape).split(sides)


class Part:
    """The array of a snapshot, or one part of its model. It keeps the snapshot's lease alive."""

    def __init__(self, index: ChunkIndex, lease: object) -> None:
        self.index, self._lease = index, lease
        self.schema, self.full = index.schema, index.full
        self._coded = coded(self.schema.attributes)
        self.holds_numbers = all(each.type in NUMBERS for each in self.schema.attributes)
        self.population = index.version.present[index.part]
        """How many cells are not empty."""
        self.nullable = tuple(map(bool, index.version.nulls[index.part]))
        """For each attribute, whether any of its integers or booleans is NULL."""
        self.sparse = self.population * _SPARSE_RATIO < self.schema.cells
        """Whether work should follow the chunks that exist, and not the grid."""

    def grid(self, pool: BufferPool) -> Grid:
        """Return the grid of chunks, split if they are large for the pool, unless that would make very many empty
        boxes.
        """
        if self.sparse and self.schema.cells > _MOST_EMPTY_BOXES * pool.chunk_cells:
            if "coarse" not in self.index.derived:
                self.index.derived["coarse"] = Grid.coarse(self.schema.shape, self.schema.chunks)
            grid: Grid = self.index.derived["coarse"]
            return grid
        return self.refined(pool.chunk_cells)

    def refined(self, cells: int) -> Grid:
        grid: Grid | None = self.index.derived.get(cells)
        if grid is None:
            grid = self.index.derived[cells] = self.schema.grid.refine(cells)
        return grid

    def boxes(self, region: Box, pool: BufferPool) -> list[Box]:
        """Disjoint parts of `region` that hold all its cells, in order: each in one chunk, and small for the pool."""
        last_asked, found = self.index.derived.get("boxes", (None, []))
        if last_asked == (region, pool.chunk_cells):
            return list(found)
        found = []
        for chunk, layout, box in self._meeting(region):
            if chunk.sparse:
                found += _halves(chunk, layout, box, max(pool.chunk_cells, 2 * FENCE_CELLS))
            else:
                found += [wanted for _, wanted in self._tiles(layout, box, pool.chunk_cells)]
        if len(found) <= _MOST_KEPT_SLABS:
            self.index.derived["boxes"] = (region, pool.chunk_cells), tuple(found)
        return found

    def read(self, box: Box, wanted: Sequence[int], reservation: Reservation, visit: Callable[[Block], object]) -> None:
        """Visit disjoint blocks that hold all the cells of `box`. Each is read-only, and valid only during the call."""

        def decode(block: Block) -> None:
            visit(decoded(block, self.schema.attributes, self.index.version.parts))

        self.read_coded(box, wanted, reservation, visit if self.holds_numbers else decode)

    def read_coded(
        self, box: Box, wanted: Sequence[int], reservation: Reservation, visit: Callable[[Block], object]
    ) -> None:
        """As `read`, but text and times stay the numbers that the chunks hold."""
        for slab in self._slabs(box, wanted, reservation.pool):
            places = slab.places
            crowded = len(places) > 1 and sum([place.page.nbytes for place in places]) > reservation.pool.capacity // 4
            with ExitStack() as stack:
                if crowded:
                    arrays = [_copy(place, reservation) for place in places]
                else:
                    arrays = [place.values(stack.enter_context(reservation.pin(place.page))) for place in places]
                block = (_listed_block if slab.chunk.sparse else _dense_block)(slab, wanted, arrays)
                if block is not None:
                    visit(block)

    def pages(self, box: Box, wanted: Sequence[int], pool: BufferPool) -> list[Page]:
        """The pages that `read` pins, in order."""
        return [place.page for slab in self._slabs(box, wanted, pool) for place in slab.places]

    def bounds(self, box: Box, attribute: int) -> tuple[Any, Any] | None:
        """Values that enclose those in `box`, from the index alone. `None` unless it holds a number."""
        if self.schema.attributes[attribute].type not in NUMBERS:
            return None
        columns = [chunk.columns[attribute] for _, chunk in self.index.meeting(box)]
        columns = [column for column in columns if column.low is not None]
        return (min(each.low for each in columns), max(each.high for each in columns)) if columns else None

    def _slabs(self, box: Box, wanted: Sequence[int], pool: BufferPool) -> Iterator[_Slab]:
        """The steps of a read. Those of a single step are kept, since every scan asks twice for the same ones."""
        known: dict[object, _Slab] = self.index.derived.setdefault("slabs", {})
        if (slab := known.get(key := (box, tuple(wanted), pool.capacity))) is not None:
            return iter([slab])
        first = list(islice(rest := self._find_slabs(box, wanted, pool), 2))
        if len(first) == 1 and len(wanted) <= _MOST_KEPT_ATTRIBUTES:
            if len(known) >= _MOST_KEPT_SLABS:
                known.clear()
            known[key] = first[0]
        return chain(first, rest)

    def _find_slabs(self, box: Box, wanted: Sequence[int], pool: BufferPool) -> Iterator[_Slab]:
        """Yield the steps of a read. Their extents do not depend on `box`, so that different reads share pages."""
        attributes = self._coded
        cell_bytes = sum([attributes[number].dtype.itemsize + self.nullable[number] for number in wanted])
        for chunk, layout, part in self._meeting(box):
            position_bytes = 8 * len(box) if chunk.sparse else 0
            cells = max(1, min(pool.chunk_cells, pool.capacity // 8 // max(1, cell_bytes + position_bytes)))
            if chunk.sparse:
                rows = chunk.rows(*layout.ends(part))
                for start in range(rows.start // cells * cells, rows.stop, cells):
                    places = self._places(chunk, wanted, start, min(start + cells, chunk.population))
                    yield _Slab(chunk, layout.box, part, places)
            else:
                for tile, tile_part in self._tiles(layout, part, cells):
                    first, last = layout.ends(tile)
                    yield _Slab(chunk, tile, tile_part, self._places(chunk, wanted, first, last + 1))

    def place(self, tile: Box, attribute: int) -> PageSlice | None:
        """Where an attribute's values lie for a box of `refined`, if they can stand as a dense tensor."""
        key = tuple([span.start // side for span, side in zip(tile, self.schema.chunks, strict=True)])
        if (chunk := self.index.get(key)) is None or chunk.sparse:
            return None
        column, field, extent = chunk.columns[attribute], self.schema.attributes[attribute], self._extent(key, chunk)
        has_grown = not self.full and extent != chunk_box(key, self.schema.shape, self.schema.chunks)
        if has_grown or (column.default != field.default and (chunk.cells or column.null)):
            return None
        first, last = (0, prod(chunk.shape) - 1) if tile == extent else RowMajor(extent).ends(tile)
        return self._values(chunk, attribute, field.dtype, first, last + 1)

    def _meeting(self, box: Box) -> Iterator[tuple[Chunk, RowMajor, Box]]:
        for key, chunk in self.index.meeting(box):
            extent = self._extent(key, chunk)
            if all(part := clip(box, extent)):
                yield chunk, RowMajor(extent), part

    def _extent(self, key: Key, chunk: Chunk) -> Box:
        stored = zip(key, self.schema.chunks, chunk.shape, strict=True)
        return tuple([range(number * side, number * side + length) for number, side, length in stored])

    def _tiles(self, layout: RowMajor, box: Box, cells: int) -> Iterator[tuple[Box, Box]]:
        """The boxes of `refined(cells)` that `box` meets in a dense chunk, and what it has of each."""
        largest = tuple(map(min, self.schema.chunks, self.schema.shape))
        if prod(largest) <= cells:
            yield layout.box, box
            return
        tiling = _tiling(layout.shape, refined_sides(largest, cells))
        local = [range(a.start - b.start, a.stop - b.start, a.step) for a, b in zip(box, layout.box, strict=True)]
        for overlap in tiling.overlaps(tuple(local)):
            tile = [own[span.start : span.stop] for own, span in zip(layout.box, tiling.box(overlap.key), strict=True)]
            yield tuple(tile), within(box, overlap.in_box)

    def _places(self, chunk: Chunk, wanted: Sequence[int], start: int, stop: int) -> list[PageSlice]:
        places = []
        if chunk.cells:
            dtype = np.dtype(f"<u{chunk.cells.width}") if chunk.sparse else _BOOL
            places.append(self._place(chunk, chunk.cells, dtype, start, stop))
        for number in wanted:
            places.append(self._values(chunk, number, self._coded[number].dtype, start, stop))
            if null := chunk.columns[number].null:
                places.append(self._place(chunk, null, _BOOL, start, stop))
        return places

    def _values(self, chunk: Chunk, attribute: int, dtype: np.dtype[Any], start: int, stop: int) -> PageSlice:
        stream = chunk.columns[attribute].values
        if not chunk.layers:
            return self._place(chunk, stream, dtype, start, stop)
        box, nbytes = RowMajor(whole(chunk.shape)).run(start, stop - start), (stop - start) * stream.width
        return PageSlice(LayeredPage(self.index.folder, chunk.all_layers(), attribute, box, nbytes), 0, nbytes, dtype)

    def _place(self, chunk: Chunk, stream: Stream, dtype: np.dtype[Any], start: int, stop: int) -> PageSlice:
        start, stop = start * stream.width, stop * stream.width
        page = StreamPage.covering(self.index.folder.segment(chunk.segment), stream, start, stop)
        return PageSlice(page, start - page.start, stop - page.start, dtype)


def _copy(place: PageSlice, reservation: Reservation) -> Values:
    with reservation.pin(place.page) as data:
        return place.values(data).copy()


def _halves(chunk: Chunk, layout: RowMajor, box: Box, cells: int) -> Iterator[Box]:
    """Halve a box of a sparse chunk until the fences show that each part has few enough cells."""
    rows = len(chunk.rows(*layout.ends(box)))
    if min(rows, prod(shape_of(box))) > cells:
        axis, span = next((axis, span) for axis, span in enumerate(box) if len(span) > 1)
        for half in span[: len(span) // 2], span[len(span) // 2 :]:
            yield from _halves(chunk, layout, (*box[:axis], half, *box[axis + 1 :]), cells)
    elif rows:
        yield box


def _vectors(chunk: Chunk, wanted: Sequence[int], arrays: Sequence[Values]) -> dict[int, Vector]:
    rest = iter(arrays)
    return {number: Vector(next(rest), next(rest) if chunk.columns[number].null else None) for number in wanted}


def _dense_block(slab: _Slab, wanted: Sequence[int], arrays: list[Values]) -> Block | None:
    shape, index = shape_of(slab.extent), index_of(slab.box, slab.extent)
    arrays = [array.reshape(shape)[index] for array in arrays]
    present = arrays.pop(0) if slab.chunk.cells else None
    if present is not None and not present.any():
        return None
    return Block.dense(slab.box, _vectors(slab.chunk, wanted, arrays), present)


def _listed_block(slab: _Slab, wanted: Sequence[int], arrays: list[Values]) -> Block | None:
    layout, offsets = RowMajor(slab.extent), arrays.pop(0)
    first, last = map(offsets.dtype.type, layout.ends(slab.box))  # Any other type would convert all the offsets.
    rows = slice(offsets.searchsorted(first), offsets.searchsorted(last, "right"))
    listed = layout.positions(offsets[rows])
    block = Block(listed[0].shape, _vectors(slab.chunk, wanted, [array[rows] for array in arrays]), None, listed)
    if (chosen := inside(listed, slab.box, slab.extent)) is not None and not chosen.all():
        block = block.pick(np.flatnonzero(chosen))
    return block if block.shape[0] else None
