"""A stored table: row groups along one hidden, growing dimension.

Each row group is one row of an array of bytes, which holds an Arrow message for each column. A second array, the index,
has each group's number of rows and the place where each of its columns ends. So a table has the versions, checksums
and buffer pool of any array, a query reads only its columns, and a change rewrites only the groups that it touches.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from arraydb_storage import Block, LimitError, Schema, Snapshot, Writer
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


def table_parts(columns: int) -> dict[str, Schema]:
    """The arrays that hold a table of so many columns."""
    width = columns + 1
    return {
        _BYTES: Schema.of((_MAX_GROUPS, _MAX_GROUP_BYTES), "uint8", chunks=(1, _CHUNK_BYTES)),
        _INDEX: Schema.of((_MAX_GROUPS, width), "int64", chunks=(max(1, _INDEX_CHUNK_CELLS // width), width)),
    }


class StoredTable(Table):
    holds_arrow = True

    def __init__(self, snapshot: Snapshot, types: Sequence[Type]) -> None:
        self._snapshot, self.types = snapshot, tuple(types)

    def index(self, run: Run) -> Values:
        """For each group, its number of rows, and then the byte at which each column ends."""
        width = len(self.types) + 1
        return self._read(_INDEX, range(self._snapshot.version.present[_INDEX] // width), range(width), run)

    def group(self, number: int, entry: Values, wanted: Wanted, run: Run) -> "pyarrow.RecordBatch":
        """Read some columns of a group, given its entry in the index."""
        import pyarrow as pa  # Arrow is slow to import.

        from .arrow import arrow_type, record_batch

        columns, edges = [], [0, *entry[1:].tolist()]
        for column in wanted:
            data = self._read(_BYTES, range(number, number + 1), range(edges[column], edges[column + 1]), run)
            schema = pa.schema([("", arrow_type(self.types[column]))])
            columns.append(pa.ipc.read_record_batch(pa.py_buffer(data), schema).column(0))
        return record_batch(columns, wanted, int(entry[0]))

    def arrow_batches(self, wanted: Wanted, run: Run) -> Iterator["pyarrow.RecordBatch"]:
        for number, entry in enumerate(self.index(run)):
            run.check()
            if entry[0]:
                yield self.group(number, entry, wanted, run)

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        from .arrow_batches import small_blocks

        for batch in self.arrow_batches(wanted, run):
            yield from small_blocks(batch, self.types, wanted, run)

    def _read(self, part: str, groups: range, span: range, run: Run) -> Values:
        cells, box = self._snapshot.cells(part), (groups, span)
        out = np.empty((len(groups), len(span)), cells.schema.attributes[0].dtype)

        def copy(block: Block) -> None:
            out[index_of(block.listed if block.box is None else block.box, box)] = block.vectors[0].values

        if out.size:
            cells.read(box, [0], run.reservation, copy)
        return out


class RowGroupWriter:
    """Writes the groups of a new version. Call `finish` last."""

    def __init__(self, writer: Writer, columns: int, earlier: StoredTable | None, run: Run) -> None:
        """The version keeps the groups of the `earlier` one that it does not replace."""
        self._writer, self._earlier, self._columns, self._run = writer, earlier, columns, run
        self.index: list[Values] = list(earlier.index(run)) if earlier else []
        self._changed: set[int] = set()

    def append(self, batches: Iterable["pyarrow.RecordBatch"]) -> None:
        """A last group that fits one chunk is written again with the new rows, so small inserts do not pile up."""
        number, pending = len(self.index), list["pyarrow.RecordBatch"]()
        rows, size = 0, 0
        reopens = self._earlier is not None and number > 0 and self.index[-1][-1] < _CHUNK_BYTES
        for batch in _small_batches(batches):
            if reopens and self._earlier:
                number, reopens = number - 1, False
                if self.index[number][0]:
                    pending.append(self._earlier.group(number, self.index[number], range(self._columns), self._run))
            pending.append(batch)
            rows, size = rows + batch.num_rows, size + batch.nbytes
            if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
                self.put(number, pending)
                number, pending, rows, size = number + 1, [], 0, 0
        if pending:
            self.put(number, pending)

    def put(self, number: int, batches: Sequence["pyarrow.RecordBatch"]) -> None:
        """Replace a group, or add one after the last."""
        import pyarrow as pa

        self._run.check()
        rows = sum(batch.num_rows for batch in batches)
        messages = [
            pa.record_batch([pa.concat_arrays([batch.column(column) for batch in batches])], [""]).serialize()
            for column in range(self._columns)
        ]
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
