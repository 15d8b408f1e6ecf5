"""Reading one version. Nothing that a writer does afterwards, even DROP, changes what a snapshot sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from math import prod
from operator import le
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .catalog import Catalog, Version, column_key
from .errors import CorruptionError, NotFoundError, suggest
from .files import FileLock
from .grid import Box, Grid, Key, shape_of, whole, within
from .pool import BufferPool, Reservation
from .schema import Attribute, Schema
from .segment import ColumnPage, Entry
from .values import Values

PRESENCE = 0xFFFF
"""The attribute number of the column that marks which cells of a partly filled chunk are present."""
PRESENCE_ATTRIBUTE = Attribute("present", "bool")


@dataclass(frozen=True)
class Snapshot:
    """A version, and a lease that keeps its files on disk for as long as this object lives."""

    version: Version
    catalog: Catalog
    folder: Path
    lease: FileLock

    @property
    def schema(self) -> Schema:
        return self.version.parts[""]

    def column(self, attribute: str | None = None, *, part: str = "") -> "Column":
        """One attribute's values; by default the first's."""
        names = [field.name for field in self.version.parts[part].attributes]
        if attribute is not None and attribute not in names:
            raise NotFoundError(f"{self.version.name} has no attribute '{attribute}'{suggest(attribute, names)}")
        return Column(self, part, 0 if attribute is None else names.index(attribute))

    def presence(self, part: str = "") -> "Column":
        """True where a cell is not empty."""
        return Column(self, part, PRESENCE)


class _Place(NamedTuple):
    page: ColumnPage
    start: int
    stop: int


@lru_cache(16)
def _known(*column: object) -> tuple[dict[tuple[int, Key], Entry | None], dict[int, Grid], dict[Box, _Place | bool]]:
    """What has been looked up about a column. A version never changes, so later statements can use it too."""
    return {}, {}, {}


class Column:
    """One attribute of one part of a snapshot. Empty cells read as `Attribute.blank`."""

    def __init__(self, snapshot: Snapshot, part: str, number: int) -> None:
        self.snapshot = snapshot
        self.schema = snapshot.version.parts[part]
        self.attribute = PRESENCE_ATTRIBUTE if number == PRESENCE else self.schema.attributes[number]
        self._present = snapshot.version.present[part]
        self.full = self._present == self.schema.cells
        self._dtype = self.attribute.dtype
        self._part, self._number = list(snapshot.version.parts).index(part), number
        self._entries, self._grids, self._places = _known(snapshot.folder, snapshot.version.number, part, number)

    def grid(self, pool: BufferPool) -> Grid:
        """The boxes that can be lent without a copy: the chunks, in parts if they are large for the pool."""
        cells = pool.chunk_cells
        if cells not in self._grids:
            self._grids[cells] = self.schema.grid.refine(cells)
        return self._grids[cells]

    def entry(self, chunk: Key, number: int | None = None) -> Entry | None:
        """The index entry of a chunk, or `None` if all its cells are empty."""
        number = self._number if number is None else number
        if (number, chunk) not in self._entries:
            version, column = self.snapshot.version, column_key(self._part, number, chunk)
            entry = self.snapshot.catalog.run(lambda catalog: catalog.entry(version, column))
            if entry is None and self.full:
                raise CorruptionError(f"the catalog has lost chunk {chunk} of '{version.name}'")
            self._entries[number, chunk] = entry
        return self._entries[number, chunk]

    def sum_of_squares(self) -> float | None:
        """From the index alone; `None` if some cells are empty."""
        if self._number == PRESENCE:
            return self._present
        if not self.full:
            return None
        entries = map(self.entry, self.schema.grid.keys())
        return sum(entry.sum_of_squares for entry in entries if entry)

    def pages(self, box: Box, pool: BufferPool) -> list[ColumnPage]:
        """The pages that `lend` pins for `box`, in order."""
        grid = self.grid(pool)
        known = self._places.get(box) if self._is_page(box, grid) else None
        places = [known] if known else [self._place(grid.box(overlap.key)) for overlap in grid.overlaps(box)]
        return [place.page for place in places if isinstance(place, _Place)]

    @contextmanager
    def lend(self, box: Box, reservation: Reservation) -> Iterator[Values]:
        """The values in `box`, read-only and valid inside the block. A box within one page is not copied."""
        grid = self.grid(reservation.pool)
        page, part = box, None
        if not self._is_page(box, grid):
            overlaps = list(islice(grid.overlaps(box), 2))
            if len(overlaps) != 1:
                yield self.read(reservation, box)
                return
            page, part = grid.box(overlaps[0].key), overlaps[0].in_chunk
        place = self._place(page)
        if isinstance(place, bool):
            yield np.ones(shape_of(box), bool) if place else self.attribute.blank(shape_of(box))
            return
        with reservation.pin(place.page) as data:
            values = data[place.start : place.stop].view(self._dtype).reshape(shape_of(page))
            yield values[part] if part else values

    def read(self, reservation: Reservation, box: Box | None = None) -> Values:
        """A copy of the values in `box`; by default of them all."""
        box = whole(self.schema.shape) if box is None else box
        grid = self.grid(reservation.pool)
        out = np.empty(shape_of(box), self._dtype)
        for overlap in grid.overlaps(box):
            with self.lend(within(box, overlap.in_box), reservation) as values:
                out[overlap.in_box] = values
        return out

    def _is_page(self, box: Box, grid: Grid) -> bool:
        """Whether `box` was met before as a page, and is small enough to be one for this grid."""
        return box in self._places and all(map(le, map(len, box), grid.largest))

    def _place(self, page: Box) -> _Place | bool:
        """Where a page's values lie. With nothing stored: whether they are all true (presence) or all blank."""
        if page not in self._places:
            (overlap,) = self.schema.grid.overlaps(page)
            sides = shape_of(self.schema.grid.box(overlap.key))
            first = self.entry(overlap.key, 0)
            if first is None or (self._number == PRESENCE and first.present == prod(sides)):
                self._places[page] = first is not None
            elif (entry := self.entry(overlap.key)) is None:
                raise CorruptionError(f"the catalog has lost chunk {overlap.key} of '{self.snapshot.version.name}'")
            else:
                cell = sum(part.start * prod(sides[axis + 1 :]) for axis, part in enumerate(overlap.in_chunk))
                start = cell * self._dtype.itemsize
                stop = start + prod(shape_of(page)) * self._dtype.itemsize
                covering = ColumnPage.covering(self.snapshot.folder, entry, start, stop)
                self._places[page] = _Place(covering, start - covering.start, stop - covering.start)
        return self._places[page]
