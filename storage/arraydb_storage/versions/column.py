"""`Column`, which reads one stored attribute as a dense tensor."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..buffer.frames import Page
from ..buffer.pool import BufferPool, Reservation
from ..errors import LimitError, QueryError
from ..grid import Box, Grid, Key, Overlap, Shape, check_box, shape_of, whole, within
from ..schema.block import Block
from ..schema.definition import Attribute
from ..schema.row_major import index_of
from ..schema.types import NUMBERS
from ..schema.values import Values
from .part_reader import Part

_PRESENCE = Attribute("present", "bool")
_MOST_KNOWN_TILES = 1 << 17


class _Tile(NamedTuple):
    """A box of the grid whose stored bytes can be used directly as a dense array."""

    page: Page
    start: int
    shape: Shape


class Column:
    """One attribute.

    Empty cells and NULL integers read as `Attribute.blank`. Without a `number`, it is a mask of the cells that exist.
    """

    def __init__(self, part: Part, number: int | None) -> None:
        self.part, self.schema, self.full = part, part.schema, part.full
        self.attribute = _PRESENCE if number is None else self.schema.attributes[number]
        if self.attribute.type not in NUMBERS:
            raise QueryError(f"'{self.attribute.name}' is {self.attribute.type}, not a number; read it from the cells")
        self._wanted = [] if number is None else [number]
        self._dtype = self.attribute.dtype
        self._tiled = number is not None and not part.sparse
        self._known: dict[tuple[int, Key], _Tile | None] = part.index.derived.setdefault(("tiles", number), {})

    def grid(self, pool: BufferPool) -> Grid:
        """Return the grid of chunks, split if they are large for the pool.

        Boxes of dense chunks can be read without a copy.
        """
        return self.part.refined(pool.chunk_cells)

    def sum_of_squares(self) -> float | None:
        """Return the sum of squares from the index, without reading values. Return `None` if it does not know it."""
        if not self._wanted:
            return self.part.population
        if not self.full:
            return None
        columns = [chunk.columns[self._wanted[0]] for chunk in self.part.index.all().values()]
        if any(column.sum_of_squares is None for column in columns):
            return None
        blank = float(self.attribute.blank(()))
        return sum((column.sum_of_squares or 0.0) + (column.nulls and column.nulls * blank**2) for column in columns)

    def pages(self, box: Box, pool: BufferPool) -> list[Page]:
        """The pages that `lend` and `read` pin for `box`, in order."""
        if not self._tiled:
            return self.part.pages(box, self._wanted, pool)
        pages = []
        for key, _, in_box in self._overlaps(box, pool):
            tile = self._tile(key, pool)
            pages += [tile.page] if tile else self.part.pages(within(box, in_box), self._wanted, pool)
        return pages

    @contextmanager
    def lend(self, box: Box, reservation: Reservation) -> Iterator[Values]:
        """The values in `box`, read-only and valid inside the block. A box within one dense page is not copied."""
        pool = reservation.pool
        overlaps = list(islice(self._overlaps(box, pool), 2)) if self._tiled else []
        if len(overlaps) == 1 and (tile := self._tile(overlaps[0].key, pool)):
            with reservation.pin(tile.page) as data:
                values = np.ndarray(tile.shape, self._dtype, data, tile.start)
                yield values[overlaps[0].in_chunk] if box else values
        else:
            yield self.read(reservation, box)

    def read(self, reservation: Reservation, box: Box | None = None) -> Values:
        """A copy of the values in `box`; by default of them all."""
        box, pool = whole(self.schema.shape) if box is None else box, reservation.pool
        try:
            out = np.empty(shape_of(box), self._dtype)
        except (MemoryError, ValueError):
            check_box(box, self.schema.shape)
            raise LimitError(f"a box of shape {shape_of(box)} does not fit in memory; read a smaller one") from None
        if not self._tiled:
            self._assemble(box, reservation, out)
            return out
        grid = self.grid(pool)
        if (point := grid.locate(box)) is not None and (tile := self._tile(point[0], pool)):
            reservation.copy(tile.page, partial(self._view, tile, point[1]), out)
            return out
        for key, in_tile, in_box in grid.overlaps(box):
            if tile := self._tile(key, pool):
                reservation.copy(tile.page, partial(self._view, tile, in_tile), out[in_box])
            else:
                self._assemble(within(box, in_box), reservation, out[in_box] if in_box else out)
        return out

    def _overlaps(self, box: Box, pool: BufferPool) -> Iterable[Overlap]:
        """A pass asks for the boxes of the grid itself, which are found much faster."""
        grid = self.grid(pool)
        if (key := grid.key_of(box)) is None:
            return grid.overlaps(box)
        everything = (slice(None),) * len(box)
        return [Overlap(key, everything, everything)]

    def _view(self, tile: _Tile, index: tuple[Any, ...], data: Values) -> Values:
        values: Values = np.ndarray(tile.shape, self._dtype, data, tile.start)[index]
        return values

    def _tile(self, key: Key, pool: BufferPool) -> _Tile | None:
        try:
            return self._known[pool.chunk_cells, key]
        except KeyError:
            tile, box = None, self.grid(pool).box(key)
        if (found := self.part.place(box, self._wanted[0])) is not None:
            tile = _Tile(found.page, found.start, shape_of(box))
        if len(self._known) >= _MOST_KNOWN_TILES:
            self._known.clear()
        self._known[pool.chunk_cells, key] = tile
        return tile

    def _assemble(self, box: Box, reservation: Reservation, out: Values) -> None:
        blank = self.attribute.blank(())

        def paint(block: Block) -> None:
            values: Any = True
            if self._wanted:
                values, null = block.vectors[self._wanted[0]]
                values = values if null is None else np.where(null, blank, values)
            if block.box is None:
                out[index_of(block.listed, box)] = values
            else:
                np.copyto(out[index_of(block.box, box)], values, where=True if block.present is None else block.present)

        out[...] = blank
        self.part.read(box, self._wanted, reservation, paint)
