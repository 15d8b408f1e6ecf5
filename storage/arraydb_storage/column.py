"""One attribute of a part, as a dense tensor."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from .block import Block
from .errors import LimitError
from .grid import Box, Grid, check_box, shape_of, whole, within
from .part import Part, Place
from .pool import BufferPool, Reservation
from .row_major import index_of
from .schema import Attribute
from .stream import StreamPage
from .values import Values

_PRESENCE = Attribute("present", "bool")
_MOST_KNOWN_TILES = 1 << 17


class Column:
    """Empty cells and NULL integers read as `Attribute.blank`. Without a `number`, it is true where a cell exists."""

    def __init__(self, part: Part, number: int | None) -> None:
        self.part, self.schema, self.full = part, part.schema, part.full
        self.attribute = _PRESENCE if number is None else self.schema.attributes[number]
        self._wanted = [] if number is None else [number]
        self._dtype = self.attribute.dtype
        self._tiled = number is not None and not part.sparse
        self._known: dict[tuple[int, Box], Place | None] = part.index.derived.setdefault(("tiles", number), {})

    def grid(self, pool: BufferPool) -> Grid:
        """The chunks, in parts if they are large for the pool. Those of dense chunks are lent without a copy."""
        return self.part.refined(pool.chunk_cells)

    def sum_of_squares(self) -> float | None:
        """From the index alone; `None` if some cells are empty."""
        if not self._wanted:
            return self.part.population
        if not self.full:
            return None
        columns = [chunk.columns[self._wanted[0]] for chunk in self.part.index.all().values()]
        blank = float(self.attribute.blank(()))
        return sum(column.sum_of_squares + (column.nulls and column.nulls * blank**2) for column in columns)

    def pages(self, box: Box, pool: BufferPool) -> list[StreamPage]:
        """The pages that `lend` and `read` pin for `box`, in order."""
        if not self._tiled:
            return self.part.pages(box, self._wanted, pool)
        if place := self._known.get((pool.chunk_cells, box)):
            return [place.page]
        grid, pages = self.grid(pool), []
        for overlap in grid.overlaps(box):
            place = self._ready(grid.box(overlap.key), pool)
            pages += [place.page] if place else self.part.pages(within(box, overlap.in_box), self._wanted, pool)
        return pages

    @contextmanager
    def lend(self, box: Box, reservation: Reservation) -> Iterator[Values]:
        """The values in `box`, read-only and valid inside the block. A box within one dense page is not copied."""
        pool, tile, index = reservation.pool, box, None
        place = self._known.get((pool.chunk_cells, box))
        if place is None and self._tiled and len(overlaps := list(islice(self.grid(pool).overlaps(box), 2))) == 1:
            tile, index = self.grid(pool).box(overlaps[0].key), overlaps[0].in_chunk
            place = self._ready(tile, pool)
        if place is None:
            yield self.read(reservation, box)
            return
        with reservation.pin(place.page) as data:
            values = place.values(data).reshape(shape_of(tile))
            yield values[index] if index else values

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
        for key, in_tile, in_box in grid.overlaps(box):
            if place := self._ready(tile := grid.box(key), pool):
                with reservation.pin(place.page) as data:
                    out[in_box] = np.ndarray(shape_of(tile), self._dtype, data, place.start)[in_tile]
            else:
                self._assemble(within(box, in_box), reservation, out[in_box] if in_box else out)
        return out

    def _ready(self, tile: Box, pool: BufferPool) -> Place | None:
        """Where a box of the grid lies, if it is stored just as it reads."""
        key = pool.chunk_cells, tile
        try:
            return self._known[key]
        except KeyError:
            place = None
        for slab in islice(self.part.slabs(tile, self._wanted, pool), 1):
            chunk, column = slab.chunk, slab.chunk.columns[self._wanted[0]]
            blanks_hold = column.default == self.attribute.default or not (chunk.cells or column.null)
            if not chunk.sparse and slab.extent == tile and blanks_hold:
                place = slab.places[1 if chunk.cells else 0]
        if len(self._known) >= _MOST_KNOWN_TILES:
            self._known.clear()
        self._known[key] = place
        return place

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
