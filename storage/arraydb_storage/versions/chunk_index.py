"""Looking up one array's chunks in the catalog. A model's version holds several arrays, which are called its parts.

A version never changes, so the results are cached.
"""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

from ..catalog.records import Records
from ..errors import CorruptionError
from ..grid import Box, Key, chunks_along
from ..segments.index_entry import Chunk
from ..segments.segment import SegmentFolder
from ..segments.version import Version
from .chunk_search import KeyTable

_FEW_CHUNKS = 16


class ChunkIndex:
    def __init__(
        self,
        catalog: Records,
        folder: SegmentFolder,
        version: Version,
        part: str,
        known: dict[Key, Chunk] | None = None,
    ) -> None:
        self.folder, self.version, self.part = folder, version, part
        self.schema = version.parts[part]
        self.full = version.present[part] == self.schema.cells
        self.derived: dict[object, Any] = {}
        """A cache of values that readers derive from the index, such as grids, shared with later statements."""
        self._catalog, self._number, self._count = catalog, list(version.parts).index(part), version.chunks[part]
        self._some: dict[Key, Chunk | None] = {}
        self._all: dict[Key, Chunk] | None = None
        if known is not None:
            self._all = {key: known[key] for key in sorted(known) if known[key].population}

    def __getstate__(self) -> dict[str, Any]:
        """Pickle all the entries instead of the catalog, so that another process can read the chunks."""
        return {**vars(self), "_all": self.all(), "_catalog": None, "_some": {}, "derived": {}}

    def get(self, key: Key) -> Chunk | None:
        """Return a chunk's entry, or `None` if all its cells are empty."""
        if self._all is not None:
            return self._all.get(key)
        return next((chunk for _, chunk in self._among([key])), None)

    def meeting(self, box: Box) -> list[tuple[Key, Chunk]]:
        """The chunks that exist and that a box meets, in row-major order."""
        shape, sides = self.schema.shape, self.schema.chunks
        along = chunks_along(box, shape, sides)
        if (count := prod(map(len, along))) <= self._count:
            return self._among(list(product(*along))) if count else []
        known = self.all()
        if "keys" not in self.derived:
            self.derived["keys"] = KeyTable(known, shape, sides)
        return [(key, known[key]) for key in self.derived["keys"].meeting(box)]

    def all(self) -> dict[Key, Chunk]:
        if self._all is None:
            order = len(self.schema.shape)
            found = self._catalog.run(lambda catalog: catalog.all_chunks(self.version, self._number, order))
            if len(found) != self._count:
                raise self._lost()
            self._all, self._some = found, {}
        return self._all

    def _among(self, keys: Sequence[Key]) -> list[tuple[Key, Chunk]]:
        some = self._some
        missing = [key for key in keys if key not in some] if self._all is None else []
        # One scan costs less than seeking a quarter of the entries one by one.
        if self._all is not None or len(some) + len(missing) > max(_FEW_CHUNKS, self._count // 4):
            known = self.all()
            return [(key, known[key]) for key in keys if key in known]
        if missing:
            found = self._catalog.run(lambda catalog: catalog.chunks(self.version, self._number, missing))
            if self.full and None in found.values():
                raise self._lost()
            some.update(found)
        return [(key, chunk) for key in keys if (chunk := some[key])]

    def _lost(self) -> CorruptionError:
        return CorruptionError(f"the catalog has lost chunks of '{self.version.name}'")
