"""Writing one version: chunks go into a new segment, and one catalog transaction makes them visible."""

import struct
import time
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .catalog import Catalog, Transaction, Version, column_key
from .errors import ConflictError, QueryError
from .grid import Box, Grid, Key, shape_of, slices, whole, within
from .pool import Reservation
from .schema import Schema
from .segment import Entry, SegmentWriter
from .snapshot import PRESENCE, PRESENCE_ATTRIBUTE, Snapshot
from .values import Values, cast_exactly

Source = Callable[[Box], AbstractContextManager[Sequence[Values]]]
"""Lends each attribute's values for a box, whose positions count from the corner of the region being written."""


class Writer:
    """Collects the chunks of a version. `Store.create` and `Store.update` hand one out, and commit it."""

    def __init__(
        self,
        name: str,
        kind: str,
        parts: Mapping[str, Schema],
        metadata: Mapping[str, Any],
        segment: SegmentWriter,
        base: Snapshot | None,
    ) -> None:
        self.parts = parts
        self.metadata = dict(metadata)
        self.version: Version | None = None
        """The new version, once committed."""
        self.in_catalog = False
        """Whether the catalog may refer to the segment, which must then stay even if the commit seemed to fail."""
        self._name, self._kind, self._segment, self._base = name, kind, segment, base
        self._entries: dict[bytes, Entry] = {}
        self._gained: dict[tuple[str, Key], int] = {}

    def write(self, reservation: Reservation, *values: ArrayLike, box: Box | None = None, part: str = "") -> None:
        """Write one in-memory array per attribute to `box`, by default everywhere."""
        schema = self.parts[part]
        region = whole(schema.shape) if box is None else box
        arrays = [np.asarray(array) for array in values]
        if [array.shape for array in arrays] != [shape_of(region)] * len(schema.attributes):
            raise QueryError(f"expected {len(schema.attributes)} array(s) of shape {shape_of(region)}")
        for overlap in schema.grid.overlaps(region):
            self.write_chunk(
                overlap.key, region, lambda box: nullcontext([a[slices(box)] for a in arrays]), reservation, part
            )

    def write_chunk(
        self, key: Key, region: Box, source: Source, reservation: Reservation, part: str = "", *, masked: bool = False
    ) -> None:
        """Write the cells of one chunk that lie in `region`; its other cells keep their values.

        If `masked`, the source lends one more array, and only the cells where that is true are written.
        Threads may write different chunks at once. A chunk passes through in parts if it is large for the pool.
        """
        if (part, key) in self._gained:
            raise QueryError(f"chunk {key} is already written in this version")
        schema = self.parts[part]
        chunk = schema.grid.box(key)
        cells = prod(shape_of(chunk))
        old = [] if self._base is None else [self._base.column(field.name, part=part) for field in schema.attributes]
        before = entry.present if old and (entry := old[0].entry(key)) else 0
        covered = not masked and cells == prod(shape_of(_meeting(chunk, region)[0]))

        fields = dict(enumerate(schema.attributes))
        if not covered and before < cells:
            fields[PRESENCE] = PRESENCE_ATTRIBUTE
            old += [self._base.presence(part)] if self._base else []
        sinks = [self._segment.column(cells * field.dtype.itemsize) for field in fields.values()]
        present = 0 if PRESENCE in fields else cells

        for local in Grid.single(shape_of(chunk)).refine(reservation.pool.chunk_cells).boxes():
            piece = within(chunk, slices(local))
            inside, wanted = _meeting(piece, region)
            with source(wanted) if all(wanted) else nullcontext([]) as new:
                for index, (number, field) in enumerate(fields.items()):
                    if covered:
                        values = cast_exactly(new[index], field.dtype)
                    else:
                        values = old[index].read(reservation, piece) if before else field.blank(shape_of(piece))
                        if new:
                            chosen = new[-1] if masked else ...
                            update = True if number == PRESENCE else cast_exactly(new[index][chosen], field.dtype)
                            values[slices(inside)][chosen] = update
                    sinks[index].append(values)
                    present += int(np.count_nonzero(values)) if number == PRESENCE else 0

        for number, sink in zip(fields, sinks, strict=True):
            self._entries[column_key(list(self.parts).index(part), number, key)] = sink.finish(present)
        self._gained[part, key] = present - before

    def commit(self, catalog: Catalog, identity: str, previous: Version | None, folder: Path) -> None:
        """Make the segment durable, then add the version. The caller keeps other writers of this array out."""
        number = previous.number + 1 if previous else 1
        present = dict(self._base.version.present) if self._base else dict.fromkeys(self.parts, 0)
        for (part, _), gained in self._gained.items():
            present[part] += gained
        base = self._base.version.base if self._base else number
        version = Version(
            self._name, self._kind, identity, number, base, time.time(), self.parts, present, self.metadata
        )
        header = version.encode()
        index = b"".join(struct.pack("<H", len(key)) + key + entry.pack() for key, entry in self._entries.items())
        self._segment.publish(struct.pack("<Q", len(header)) + header + index, folder)

        def add(transaction: Transaction) -> None:
            latest = transaction.latest(self._name)
            if (latest and latest.identity) != (previous and previous.identity):
                raise ConflictError(f"'{self._name}' was created or dropped by another writer meanwhile")
            self.in_catalog = True
            transaction.add(version, self._entries)

        catalog.run(add, write=True)
        self.version = version


def _meeting(box: Box, region: Box) -> tuple[Box, Box]:
    """The cells that a contiguous `box` shares with `region`, as positions in the one and in the other."""
    in_box, in_region = [], []
    for span, wanted in zip(box, region, strict=True):
        positions = range(bisect_left(wanted, span.start), bisect_left(wanted, span.stop))
        shared = wanted[positions.start : positions.stop]
        in_box.append(range(shared.start - span.start, shared.stop - span.start, shared.step) if shared else range(0))
        in_region.append(positions)
    return tuple(in_box), tuple(in_region)
