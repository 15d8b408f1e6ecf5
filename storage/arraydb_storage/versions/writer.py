"""Writing one version: chunks go into a new segment, and one catalog transaction makes them visible."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..buffer.pool import Reservation
from ..catalog.environment import Catalog
from ..catalog.records import Transaction, chunk_key
from ..errors import ConflictError, Error, InputOutputError, LimitError, PositionError, QueryError
from ..grid import MAX_CELLS_IN_CHUNK, Box, Key, Shape, chunk_box, chunks_along, clip, shape_of, whole
from ..schema.block import Block, Vector
from ..schema.definition import Schema
from ..schema.row_major import RowMajor, index_of
from ..segments.commit_record import Commit
from ..segments.index_entry import Chunk
from ..segments.label_runs import new_lineage, write_labels
from ..segments.segment import SegmentWriter
from ..segments.version import StoredLabels, Version
from .coding import Coder, coded, with_texts
from .encoding import ChunkEncoder
from .layering import as_dense, few_cells, may_take_layers, takes_layers, with_layer
from .merge import interleave, overlay, stored_batches
from .snapshot import Snapshot, lease_path
from .write_batches import batches

Carried = Mapping[Key, Callable[[], Iterable[Block]]]
"""For each chunk, a function that gives its cells as listed blocks, in row-major order."""


class Writer:
    """Collects the chunks of a version. `Store.create` and `Store.update` hand one out, and commit it."""

    def __init__(
        self,
        name: str,
        kind: str,
        parts: Schema | Mapping[str, Schema],
        metadata: Mapping[str, Any],
        segment: SegmentWriter,
        base: Snapshot | None,
    ) -> None:
        self.metadata = dict(metadata)
        self.base = base
        """The snapshot that is being updated."""
        self.compress = True
        """Whether data may be compressed where that pays."""
        self.version: Version | None = None
        """The new version, once committed."""
        self.in_catalog = False
        """Whether the catalog may refer to the segment, which must then stay even if the commit seemed to fail."""
        self.name, self._kind, self._segment = name, kind, segment
        self._entries: dict[bytes, bytes] = {}
        self._inherited: Snapshot | None = None
        self._carried: dict[Key, Callable[[], Iterable[Block]]] = {}
        self._counting = threading.Lock()
        self.clear(parts)
        if base is not None:
            self._inherited = base
            self._present, self._chunks = dict(base.version.present), dict(base.version.chunks)
            self._nulls = {part: list(counts) for part, counts in base.version.nulls.items()}

    def clear(self, schema: Schema | Mapping[str, Schema]) -> None:
        """Start from an empty array instead of the last version. The new version may then have any schema."""
        self._check_unwritten("cleared")
        parts = with_texts({"": schema} if isinstance(schema, Schema) else schema)
        for each in parts.values():
            _check_chunk_size(each)
        self.parts: Mapping[str, Schema] = parts
        self._coder, self._inherited = Coder(parts), None
        self._shared_labels: tuple[StoredLabels, ...] = ()
        self._present, self._chunks = dict.fromkeys(parts, 0), dict.fromkeys(parts, 0)
        self._nulls = {part: [0] * len(each.attributes) for part, each in parts.items()}

    def alter(self, schema: Schema, part: str = "") -> None:
        """Change names, labels or defaults, or lengthen unbounded dimensions. No chunk is rewritten."""
        self._check_unwritten("altered")
        old = self.parts[part]
        if schema.chunks != old.chunks or [a.type for a in schema.attributes] != [a.type for a in old.attributes]:
            raise QueryError(f"'{self.name}' cannot change its dimensions, chunks or types in place; replace it")
        for before, after in zip(old.dimensions, schema.dimensions, strict=True):
            if after.length < before.length or (after.length > before.length and not after.unbounded):
                raise QueryError(
                    f"dimension '{before.name}' cannot go from length {before.length} to {after.length}: "
                    "only an unbounded one can change, and only grow"
                )
        _check_chunk_size(schema)
        self.parts, self._shared_labels = {**self.parts, part: schema}, ()

    @contextmanager
    def rechunked(self, schema: Schema, carried: Carried, reservation: Reservation) -> Iterator[None]:
        """Change an array's chunks. It keeps the `carried` cells, except those that are written inside the block."""
        self.clear(schema)
        self._carried = dict(carried)
        yield
        while self._carried:
            key, blocks = self._carried.popitem()
            self.write_chunk(key, blocks(), reservation)

    def chunk_count(self, part: str = "") -> int:
        """How many chunks have cells so far."""
        return self._chunks[part]

    def write(self, reservation: Reservation, *values: ArrayLike, box: Box | None = None, part: str = "") -> None:
        """Write one in-memory array per attribute to `box`, by default everywhere."""
        schema = self.parts[part]
        region = whole(schema.shape) if box is None else box
        arrays = [np.asarray(array) for array in values]
        if [array.shape for array in arrays] != [shape_of(region)] * len(schema.attributes):
            raise QueryError(f"expected {len(schema.attributes)} array(s) of shape {shape_of(region)}")
        for key in product(*chunks_along(region, schema.shape, schema.chunks)):
            cells = clip(region, chunk_box(key, schema.shape, schema.chunks))
            index = index_of(cells, region)
            block = Block.dense(cells, {number: Vector(array[index]) for number, array in enumerate(arrays)})
            self.write_chunk(key, [block], reservation, part, at_most=block.count)

    def write_chunk(
        self,
        key: Key,
        blocks: Iterable[Block],
        reservation: Reservation,
        part: str = "",
        *,
        at_most: int | None = None,
        erase: bool = False,
    ) -> None:
        """Write or `erase` some cells of one chunk; its other cells keep their values.

        The blocks follow each other in row-major order, and each need be valid only until the next is pulled.
        `at_most` bounds their cells, to help choose an encoding. Threads may write different chunks at once.
        """
        given = iter(blocks)
        try:
            self._write_chunk(tuple(map(int, key)), given, reservation, part, at_most, erase)
        finally:
            if close := getattr(given, "close", None):
                close()

    def _write_chunk(
        self, key: Key, blocks: Iterator[Block], reservation: Reservation, part: str, at_most: int | None, erase: bool
    ) -> None:
        schema = self.parts[part]
        if len(key) != len(schema.shape) or min(key, default=0) < 0 or not all(box := _box(key, schema)):
            raise PositionError(f"'{self.name}' has no chunk {key}")
        if (first := next((block for block in blocks if block.count), None)) is None:
            return None
        if chunk_key(list(self.parts).index(part), key) in self._entries:
            raise QueryError(f"chunk {key} is already written in this version")
        old = self._inherited and self._inherited.cells(part)
        before = old.index.get(key) if old and all(_box(key, old.schema)) else None
        if erase and before is None:
            return None

        layout, attributes = RowMajor(box), coded(schema.attributes)
        code = partial(self._coder.coded, attributes=() if erase else schema.attributes)
        encoder = ChunkEncoder(layout, attributes, self._segment, compressing=self.compress)
        cells = batches(
            map(code, chain([first], blocks)), layout, () if erase else attributes, reservation.pool.chunk_cells
        )
        bound = 0 if erase else layout.cells if at_most is None else at_most
        most = 0 if erase or key in self._carried else min(layout.cells // 2, reservation.pool.chunk_cells // 4)
        if first.count <= most and (takes_layers(before) if before else may_take_layers(first, layout)):
            few, cells = few_cells(cells, layout, most)
            if few and before and (layered := with_layer(before, few, layout, _complete_shape(key, schema), encoder)):
                return self._enter(part, key, before, layered)
            if few and first.box and not before and few.block.count == prod(first.shape):
                encoder = ChunkEncoder(RowMajor(first.box), attributes, self._segment, compressing=self.compress)
                cells = iter([as_dense(few, first.box)])
        if old and before and (erase or first.count < layout.cells):
            bound += before.population
            if before.sparse or before.population < encoder.dense_from:
                cells = interleave(cells, stored_batches(old, layout, reservation), layout, erase=erase)
            else:
                cells = overlay(cells, layout, attributes, reservation, old, erase=erase)
        elif carried := self._carried.pop(key, None):
            kept = batches(map(code, carried()), layout, attributes, reservation.pool.chunk_cells)
            cells, bound = interleave(cells, kept, layout, erase=False), layout.cells
        return self._enter(part, key, before, encoder.encode(cells, reservation, bound))

    def share(self, snapshot: Snapshot) -> None:
        """Make this version equal to another of the same array, without copying its data."""
        version = snapshot.version
        self.clear(version.parts)
        self.metadata = dict(version.metadata)
        # Labels appended from here on may differ from those that once followed these.
        self._shared_labels = tuple(each._replace(lineage=new_lineage()) for each in version.labels)
        for part in version.parts:
            for key, chunk in snapshot.cells(part).index.all().items():
                self._enter(part, key, None, chunk)

    @property
    def inherits(self) -> bool:
        """Whether the new version keeps the chunks of the last that it does not write."""
        return self._inherited is not None

    def inherited_chunks(self, part: str) -> Mapping[Key, Chunk]:
        return self._inherited.cells(part).index.all() if self._inherited else {}

    def publish_without_record(self, folder: Path, number: int) -> Commit:
        """Make the segment durable, for a transaction that will write the commit record itself."""
        self.version = self._finished(folder.name, number)
        self._segment.publish(b"", folder)
        self.in_catalog = True
        return Commit(self.version, self._entries)

    def _finished(self, identity: str, number: int) -> Version:
        self.parts = self._coder.finished(self.parts)
        # A replacement shares no labels, so it is sound whatever became of the earlier ones.
        inherited = self._inherited.version if self._inherited else None
        labels = self._shared_labels or write_labels(self.parts, inherited, self._segment, compressing=self.compress)
        return Version(
            name=self.name,
            kind=self._kind,
            identity=identity,
            number=number,
            base=inherited.base if inherited else number,
            committed=time.time(),
            segment=self._segment.name,
            parts=self.parts,
            present=self._present,
            chunks=self._chunks,
            nulls=self._nulls,
            labels=labels,
            metadata=self.metadata,
            stamp=self._segment.name,
        )

    def commit(self, catalog: Catalog, folder: Path, number: int) -> Version:
        """Make the segment durable, then add the version. The caller keeps other writers of this array out."""
        version = self._finished(identity := folder.name, number)
        self._segment.publish(Commit(version, self._entries).encode(), folder)
        lease_path(folder, number).touch()  # A reader could make it, but not on a full disk.

        def add(transaction: Transaction) -> None:
            head = transaction.head(self.name)
            if (head and head.identity) != (identity if number > 1 else None):
                raise ConflictError(f"'{self.name}' was created, dropped or renamed by another writer meanwhile")
            if head and head.latest != number - 1:
                raise ConflictError(f"'{self.name}' was changed by another writer meanwhile; try again")
            self.in_catalog = True
            transaction.add(version, self._entries, head.oldest if head else 1)

        def is_absent(transaction: Transaction) -> bool:
            if number == 1:
                return not transaction.is_recorded(identity)
            head = transaction.head(self.name)
            return head is not None and (head.identity, head.latest) == (identity, number - 1)

        try:
            catalog.run(add, write=True)
        except InputOutputError:
            with suppress(Error):  # On a full disk, the segment's space is wanted back at once.
                self.in_catalog = not catalog.run(is_absent, write=True)
            raise
        self.version = version
        return version

    def _check_unwritten(self, change: str) -> None:
        if self._entries:
            raise QueryError(f"'{self.name}' can be {change} only before any chunk is written")

    def _enter(self, part: str, key: Key, before: Chunk | None, after: Chunk) -> None:
        entry = after.encode()
        with self._counting:
            self._entries[chunk_key(list(self.parts).index(part), key)] = entry
            for sign, chunk in (-1, before), (1, after):
                if chunk and chunk.population:
                    self._present[part] += sign * chunk.population
                    self._chunks[part] += sign
                    for number, column in enumerate(chunk.columns):
                        self._nulls[part][number] += sign * column.nulls


def _check_chunk_size(schema: Schema) -> None:
    if prod(map(min, schema.chunks, schema.shape)) > MAX_CELLS_IN_CHUNK:
        raise LimitError("a chunk's cells, empty ones included, pass the limit of 2^62; choose smaller chunks")


def _box(key: Key, schema: Schema) -> Box:
    return chunk_box(key, schema.shape, schema.chunks)


def _complete_shape(key: Key, schema: Schema) -> Shape:
    """The shape that a chunk has when the dimensions that are growing have grown past it."""
    sides = zip(_box(key, schema), schema.chunks, schema.dimensions, strict=True)
    return tuple(side if dimension.unbounded else len(span) for span, side, dimension in sides)
