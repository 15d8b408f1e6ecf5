"""Keeping batches of rows to be read again, in memory or in a nameless temporary file."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple, Self, cast
from weakref import finalize

import numpy as np
from xxhash import xxh3_64_intdigest

from arraydb_storage import Block, CorruptionError, Vector
from arraydb_storage.errors import io_errors
from arraydb_storage.schema.types import Type
from arraydb_storage.system.files import read_at, write_at

from ...runtime.run import Run
from ..cell_array import Wanted
from .keys import narrowest
from .table import Table, row_bytes, text_bytes

if TYPE_CHECKING:
    import pyarrow

_FEWEST_NARROWED = 1 << 12


class Place(NamedTuple):
    offset: int
    length: int
    checksum: int
    schema: "pyarrow.Schema"


class Spool:
    """A temporary file of batches in Arrow's format. Each batch has every column."""

    def __init__(self, types: Sequence[Type], run: Run) -> None:
        # Arrow is imported late to save start-up time.
        import pyarrow

        from . import arrow

        self._types, self._counters, self._arrow, self._pyarrow = types, run.reservation.counters, arrow, pyarrow
        self._schemas: dict[tuple[pyarrow.DataType, ...], pyarrow.Schema] = {}
        """Batches of the same Arrow types share one."""
        with io_errors("spill to a temporary file"):
            self._file = tempfile.TemporaryFile(dir=run.spill_folder, buffering=0)  # noqa: SIM115
        self._end = 0

    def write(self, rows: Block) -> Place:
        """Integers are written in the narrowest type that holds the batch's."""
        columns = []
        for number, type in enumerate(self._types):
            values, null = rows.vectors[number]
            if type == "int64" and values.size >= _FEWEST_NARROWED:
                values = values.astype(narrowest(int(values.min()), int(values.max())), copy=False)
                type = values.dtype.name
            columns.append(self._arrow.to_arrow(Vector(values, null), type))
        return self.write_arrow(self._arrow.record_batch(columns, range(len(columns)), rows.shape[0]))

    def write_arrow(self, batch: "pyarrow.RecordBatch") -> Place:
        data = memoryview(batch.serialize())
        schema = self._schemas.setdefault(tuple(batch.schema.types), batch.schema)
        place = Place(self._end, len(data), xxh3_64_intdigest(data), schema)
        with io_errors("spill to a temporary file"):
            write_at(self._file.fileno(), data, place.offset)
        self._end += place.length
        self._counters.bytes_spilled += place.length
        return place

    def read(self, place: Place) -> Block:
        batch = self.read_arrow(place)
        return Block((batch.num_rows,), dict(enumerate(map(self._arrow.from_arrow, batch.columns, self._types))))

    def read_arrow(self, place: Place) -> "pyarrow.RecordBatch":
        data = np.empty(place.length, np.uint8)
        with io_errors("read a temporary file"):
            complete = read_at(self._file.fileno(), data, place.offset)
        if not complete or xxh3_64_intdigest(data.data) != place.checksum:
            raise CorruptionError("a temporary file came back damaged")
        return self._pyarrow.ipc.read_record_batch(self._pyarrow.py_buffer(data), place.schema)

    def close(self) -> None:
        self._file.close()


class Shelf(Table):
    """Batches to be read again. They stay in memory while there is room, and later ones go to a spool."""

    def __init__(self, types: Sequence[Type], run: Run, room: int | None = None) -> None:
        """A shelf that outlives its statement is given a small `room` of its own, outside the memory limit."""
        self.types, self._run, self._counted = tuple(types), run, room is None
        self._room = run.spare_bytes // 4 if room is None else room
        self._batches: list[Block | Place] = []
        self._spool: Spool | None = None
        self._resources = ExitStack()
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._resources.close()

    def put(self, rows: Block) -> int:
        """Returns the batch's number."""
        nbytes = 1024 + rows.shape[0] * row_bytes(self.types) + text_bytes(rows)
        self._room, self.rows = self._room - nbytes, self.rows + rows.shape[0]
        if self._room >= 0:
            if self._counted:
                self._resources.enter_context(self._run.reservation.hold(nbytes, "an intermediate result"))
            self._batches.append(rows)
        else:
            if self._spool is None:
                self._spool = Spool(self.types, self._run)
                self._resources.callback(finalize(self, self._spool.close))
            self._batches.append(self._spool.write(rows))
        return len(self._batches) - 1

    def get(self, number: int) -> Block:
        batch = self._batches[number]
        return self._spool.read(batch) if self._spool and isinstance(batch, Place) else cast(Block, batch)

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        for rows in map(self.get, range(len(self._batches))):
            yield Block(rows.shape, {number: rows.vectors[number] for number in wanted})
