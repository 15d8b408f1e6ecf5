"""A stored table: row groups along one hidden, growing dimension.

Each row group is one row of an array of bytes, which holds an Arrow stream for each column. A second array, the index,
has each group's number of rows and the place where each of its columns ends. So a table has the versions, checksums
and buffer pool of any array, a query reads only its columns, and a change rewrites only the groups that it touches.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from arraydb_storage import Block, CorruptionError, LimitError, Schema, Snapshot, Writer
from arraydb_storage.grid import whole
from arraydb_storage.schema.row_major import index_of
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from ...expressions.nodes import Expression, choose
from ...runtime.run import Run
from ..cell_array import Wanted
from .table import Table

if TYPE_CHECKING:
    import pyarrow

_BYTES, _INDEX = "", "index"
_MAX_GROUPS, _MAX_GROUP_BYTES = 1 << 36, 1 << 32
_CHUNK_BYTES, _INDEX_CHUNK_CELLS = 1 << 18, 1 << 12
_GROUP_ROWS, _GROUP_BYTES = 1 << 17, 1 << 23
"""A group is closed when it reaches either size."""
_SCHEMA_BYTES = 1 << 10
"""A column's schema takes less than this."""


def table_parts(columns: int) -> dict[str, Schema]:
    """The arrays that hold a table of so many columns."""
    width = columns + 1
    return {
        _BYTES: Schema.of((_MAX_GROUPS, _MAX_GROUP_BYTES), "uint8", chunks=(1, _CHUNK_BYTES)),
        _INDEX: Schema.of((_MAX_GROUPS, width), "int64", chunks=(max(1, _INDEX_CHUNK_CELLS // width), width)),
    }


class StoredTable(Table):
    holds_arrow = True

    def __init__(self, snapshot: Snapshot, types: Sequence[Type], dictionary_columns: Iterable[int] = ()) -> None:
        self._snapshot, self.types, self.dictionary_columns = snapshot, tuple(types), frozenset(dictionary_columns)

    def with_dictionaries(self, run: Run) -> "StoredTable":
        """The largest group decides for all, since a reader needs the same types in every batch."""
        if "text" not in self.types or not (index := self.index(run))[:, 0].any():
            return self
        from .stored_columns import has_dictionary  # Arrow is slow to import.

        number = int(index[:, 0].argmax())
        edges = [0, *index[number, 1:].tolist()]
        coded = (
            column
            for column, type in enumerate(self.types)
            if type == "text" and has_dictionary(self._bytes(number, range(*edges[column:][:2])[:_SCHEMA_BYTES], run))
        )
        return StoredTable(self._snapshot, self.types, coded)

    def index(self, run: Run) -> Values:
        """For each group, its number of rows, and then the byte at which each column ends."""
        width = len(self.types) + 1
        out = np.empty((self._snapshot.version.present[_INDEX] // width, width), np.int64)
        box = whole(out.shape)

        def copy(block: Block) -> None:
            out[index_of(block.listed if block.box is None else block.box, box)] = block.vectors[0].values

        if out.size:
            self._snapshot.cells(_INDEX).read(box, [0], run.reservation, copy)
        return out

    def group(self, number: int, entry: Values, wanted: Wanted, run: Run) -> "pyarrow.RecordBatch":
        """Read some columns of a group, given its entry in the index."""
        from .arrow import arrow_type, record_batch  # Arrow is slow to import.
        from .stored_columns import DICTIONARY, converted, decoded

        columns, edges = [], [0, *entry[1:].tolist()]
        for column in wanted:
            data = self._bytes(number, range(edges[column], edges[column + 1]), run)
            type = DICTIONARY if column in self.dictionary_columns else arrow_type(self.types[column])
            columns.append(converted(decoded(data), type))
        return record_batch(columns, wanted, int(entry[0]))

    def arrow_batches(self, wanted: Wanted, run: Run) -> Iterator["pyarrow.RecordBatch"]:
        for number, entry in enumerate(self.index(run)):
            run.check()
            if entry[0]:
                yield self.group(number, entry, wanted, run)

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        from .arrow_batches import small_blocks

        for batch in self.with_dictionaries(run).arrow_batches(wanted, run):
            yield from small_blocks(batch, self.types, wanted, run)

    def _bytes(self, group: int, span: range, run: Run) -> Values:
        """Copy some bytes of a group straight from the pool's pages, which a small pool reads in parts of a chunk."""
        cells, out = self._snapshot.cells(_BYTES), np.empty(len(span), np.uint8)
        step = min(_CHUNK_BYTES, 1 << run.chunk_cells.bit_length() >> 1)
        for first in range(span.start - span.start % step, span.stop, step):
            if (place := cells.place((range(group, group + 1), range(first, first + step)), 0)) is None:
                raise CorruptionError(f"the table '{self._snapshot.version.name}' lacks some bytes of group {group}")
            start, stop = max(first, span.start), min(first + step, span.stop)
            with run.reservation.pin(place.page) as data:
                out[start - span.start : stop - span.start] = place.values(data)[start - first : stop - first]
        return out


class RowGroupWriter:
    """Writes the groups of a new version. Call `finish` last."""

    def __init__(self, writer: Writer, columns: int, earlier: StoredTable | None, run: Run) -> None:
        """The version keeps the groups of the `earlier` one that it does not replace."""
        self._writer, self._earlier, self._columns, self._run = writer, earlier, columns, run
        self.index: list[Values] = list(earlier.index(run)) if earlier else []
        self._changed: set[int] = set()

    def append(self, batches: Iterable["pyarrow.RecordBatch"]) -> None:
        """A last group smaller than a chunk is written again with the new rows, so small inserts do not pile up."""
        number, pending = len(self.index), list["pyarrow.RecordBatch"]()
        rows, size = 0, 0
        reopens = True
        for batch in _small_batches(batches):
            if reopens and (last := self._small_last_group()) is not None:
                number, pending = number - 1, last
            reopens = False
            pending.append(batch)
            rows, size = rows + batch.num_rows, size + batch.nbytes
            if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
                self.put(number, pending)
                number, pending, rows, size = number + 1, [], 0, 0
        if pending:
            self.put(number, pending)

    def _small_last_group(self) -> list["pyarrow.RecordBatch"] | None:
        if self._earlier is None or not self.index or (entry := self.index[-1])[-1] >= _CHUNK_BYTES:
            return None
        rows = [self._earlier.group(len(self.index) - 1, entry, range(self._columns), self._run)] if entry[0] else []
        return rows if sum(batch.nbytes for batch in rows) < _CHUNK_BYTES else None

    def put(self, number: int, batches: Sequence["pyarrow.RecordBatch"]) -> None:
        """Replace a group, or add one after the last."""
        import pyarrow as pa

        from .stored_columns import encoded

        self._run.check()
        rows = sum(batch.num_rows for batch in batches)
        compact = sum(batch.nbytes for batch in batches) >= _CHUNK_BYTES
        columns = [pa.concat_arrays([batch.column(column) for batch in batches]) for column in range(self._columns)]
        messages = [encoded(column, compact=compact) for column in columns]
        ends = np.cumsum([message.size if rows else 0 for message in messages])
        if (size := int(ends[-1])) > _MAX_GROUP_BYTES:
            raise LimitError("a group of rows passes the limit of 4 GiB; store shorter texts")
        data = np.zeros((1, _chunks_for(size) * _CHUNK_BYTES), np.uint8)  # Whole chunks need no mask of empty cells.
        if rows:
            np.concatenate([np.frombuffer(message, np.uint8) for message in messages], out=data[0, :size])
            self._writer.write(self._run.reservation, data, box=(range(number, number + 1), range(data.size)))
        earlier_size = int(self.index[number][-1]) if number < len(self.index) else 0
        for chunk in range(_chunks_for(size), _chunks_for(earlier_size)):
            box = range(number, number + 1), range(chunk * _CHUNK_BYTES, (chunk + 1) * _CHUNK_BYTES)
            self._writer.write_chunk((number, chunk), [Block.dense(box, {})], self._run.reservation, erase=True)
        self.index[number : number + 1] = [np.append(rows, ends)]
        self._changed.add(number)

    def finish(self) -> int:
        """Write the index, and return the table's number of rows."""
        side, width = self._writer.parts[_INDEX].chunks
        for first in sorted({number - number % side for number in self._changed}):
            entries = np.array(self.index[first : first + side])
            box = range(first, first + len(entries)), range(width)
            self._writer.write(self._run.reservation, entries, box=box, part=_INDEX)
        return sum(int(entry[0]) for entry in self.index)


def change_rows(
    table: StoredTable, groups: RowGroupWriter, outputs: Mapping[int, Expression], where: Expression | None, run: Run
) -> None:
    """Give some columns new values in the rows for which a condition holds. Without `outputs`, delete those rows."""
    import pyarrow as pa

    from .arrow import from_record_batch, to_arrow

    tested, done = sorted(where.columns) if where else [], 0
    used = sorted({*outputs, *(column for each in outputs.values() for column in each.columns)})
    for number, entry in enumerate(table.index(run)):
        if not (count := int(entry[0])):
            continue
        run.check()
        shape, positions = (count,), (np.arange(done, done := done + count),)
        rows = replace(
            from_record_batch(table.group(number, entry, tested, run), table.types, tested), listed=positions
        )
        if not (chosen := np.broadcast_to(where.holds(rows, None) if where else True, shape)).any():
            continue
        group = table.group(number, entry, range(len(table.types)), run)
        rows = replace(from_record_batch(group.select(used), table.types, used), listed=positions)
        for column, output in outputs.items():
            vector = choose(chosen, output.evaluate(rows, chosen), rows.vectors[column]).pick(shape, ...)
            group = group.set_column(column, str(column), to_arrow(vector, output.type))
        groups.put(number, [group if outputs else group.filter(pa.array(~chosen))])


def _chunks_for(size: int) -> int:
    return -(-size // _CHUNK_BYTES)


def _small_batches(batches: Iterable["pyarrow.RecordBatch"]) -> Iterator["pyarrow.RecordBatch"]:
    """The same rows, in batches that are neither empty nor much larger than a group."""
    for batch in batches:
        step = max(1, min(_GROUP_ROWS, batch.num_rows * _GROUP_BYTES // max(1, batch.nbytes)))
        yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))
