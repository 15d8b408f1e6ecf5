"""Reading and writing Parquet files within the memory limit, with a row for each cell."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from arraydb_operators.relational.tables.arrow import text_lengths
from arraydb_operators.relational.tables.arrow_batches import is_text
from arraydb_operators.relational.tables.decimals import Bounds
from arraydb_operators.relational.tables.table import batch_bytes, batch_rows, slices_by_size
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError
from arraydb_storage.buffer.read_ahead import READ_AHEAD_BYTES
from arraydb_storage.schema.values import Values
from arraydb_storage.segments.segment import joined

from ..contents import LongForm
from ..files.atomic_write import replacing
from ..files.source import Source
from ..options import ReadOptions, WriteOptions
from .batch_file import BatchFile
from .long_form import arrow_schema, decimal_bounds, joined_batches, long_form, record_batches
from .metadata import named_range_index

_BUFFER_BYTES = 1 << 16  # Without a buffer, a row group's whole column is read at once.
_READER_BYTES = 3 << 20
"""About the most that reading one column holds: its dictionary, and a page before and after decompression."""
_UNKNOWN_TEXT_ROWS = 1024
"""How many rows to decode at once where the texts of a row group may differ widely in length."""
_FEWEST_ROWS = 32
"""One long entry in a dictionary makes batches no smaller than this."""


def read(source: Source, options: ReadOptions, run: Run) -> LongForm:
    file = _File(source, run)
    return long_form(file.schema, file.batches, source.reading, partial(file.bounds, run=run))


class _File:
    """The columns of a Parquet file, then pandas' index if the metadata alone holds it."""

    def __init__(self, source: Source, run: Run) -> None:
        self._source = source
        with self._opened() as file:
            schema, columns = file.schema_arrow, map(file.schema.column, range(len(file.schema)))
            leaves = {column.path: (at, column.physical_type) for at, column in enumerate(columns)}
            schema = schema.with_metadata({**(schema.metadata or {}), **(file.metadata.metadata or {})})
            self._index = named_range_index(schema, file.metadata.num_rows)
        if len(set(schema.names)) < len(schema.names):
            raise DataError(f"its columns {schema.names} repeat a name")
        self._leaves = {name: leaves[name][0] for name in schema.names if name in leaves}
        """The number in the file of each column that is not nested."""
        self._texts = {field.name for field in schema if is_text(field.type)}
        self._int96 = {name for name in self._leaves if leaves[name][1] == "INT96"}
        self._in_microseconds = {name for name in self._int96 if self._fits_microseconds(name, run)}
        for field in map(schema.field, self._in_microseconds):
            schema = schema.set(schema.names.index(field.name), field.with_type(pa.timestamp("us", field.type.tz)))
        self.schema = schema.append(pa.field(self._index[0], pa.int64())) if self._index else schema

    @contextmanager
    def _opened(self, **options: object) -> Iterator[pq.ParquetFile]:
        options |= {"buffer_size": _BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
        with pq.ParquetFile(self._source.seekable(), **options) as file:
            yield file

    def _fits_microseconds(self, name: str, run: Run) -> bool:
        """Whether an INT96 column can be read as microseconds.

        As nanoseconds, Arrow lets distant times wrap around without an error.
        """

        def counts(unit: str) -> Iterator[Values]:
            with self._opened(coerce_int96_timestamp_unit=unit) as file:
                for batch in file.iter_batches(batch_rows(2, run), columns=[name], use_threads=False):
                    run.check()
                    yield batch.column(0).drop_null().view(pa.int64()).to_numpy()

        has_nanoseconds = is_far = False
        for microseconds, nanoseconds in zip(counts("us"), counts("ns"), strict=True):
            has_nanoseconds |= bool((microseconds * 1000 != nanoseconds).any())  # Both sides wrap alike.
            is_far |= bool((np.abs(microseconds) >= np.iinfo(np.int64).max // 1000).any())
        if has_nanoseconds and is_far:
            raise DataError(
                f"the column '{name}' has both nanoseconds and times outside the years 1678 to 2261, "
                "which no one type holds; write it with microseconds"
            )
        return not has_nanoseconds

    def bounds(self, number: int, run: Run) -> Bounds | None:
        """Return the range of a decimal column, from the row groups' statistics or, without any, from the values."""
        with self._opened() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            found = [group.column(self._leaves[self.schema.names[number]]).statistics for group in groups]
            if found and all(each is not None and each.has_min_max for each in found):
                return min(each.min for each in found), max(each.max for each in found)
        return decimal_bounds(batch.column(0) for batch in self.batches([number], run))

    def batches(self, numbers: list[int], run: Run) -> Iterator[pa.RecordBatch]:
        every_name = self.schema.names
        names = [every_name[number] for number in numbers]
        if not (self._index and self._index[0] in names):
            yield from self._stored_batches(names, run)
            return
        name, rest = self._index
        for batch in self._stored_batches(names[:-1], run):
            index, rest = rest[: batch.num_rows], rest[batch.num_rows :]
            yield batch.append_column(name, pa.array(index, pa.int64()))

    def _stored_batches(self, names: list[str], run: Run) -> Iterator[pa.RecordBatch]:
        most_rows = batch_rows(len(names), run)
        with self._opened(coerce_int96_timestamp_unit="us" if self._in_microseconds else None) as file:
            downloads = iter(self._source.downloads(self._spans(file, names)))
            requested = used = 0
            for group in range(file.num_row_groups):
                chunks = file.metadata.row_group(group)
                sizes = {name: chunks.column(self._leaves[name]).total_uncompressed_size for name in names}
                used += sum(chunks.column(self._leaves[name]).total_compressed_size for name in names)
                while requested < used + READ_AHEAD_BYTES and (page := next(downloads, None)):
                    page.prefetch()
                    requested += page.nbytes
                rows = min(most_rows, self._rows_of_text(file, group, sizes, run))
                yield from joined_batches(
                    self._row_group(file, group, sizes, rows, run), most_rows // 2, batch_bytes(run)
                )

    def _spans(self, file: pq.ParquetFile, names: list[str]) -> Iterator[tuple[int, int]]:
        """Yield the offset and the length of some columns in each row group. Neighbours are joined."""
        for group in map(file.metadata.row_group, range(file.num_row_groups)):
            columns = (group.column(self._leaves[name]) for name in names)
            yield from joined(
                sorted((x.dictionary_page_offset or x.data_page_offset, x.total_compressed_size) for x in columns)
            )

    def _row_group(
        self, file: pq.ParquetFile, group: int, sizes: dict[str, int], rows: int, run: Run
    ) -> Iterator[pa.RecordBatch]:
        """Read one row group.

        Each open column holds pages in memory, so many columns are read in groups through a temporary file.
        """
        names = list(sizes)
        held = np.minimum(3 * np.array(list(sizes.values()), np.int64), _READER_BYTES)
        room = max(8 * _READER_BYTES, run.reservation.pool.capacity // 4)
        parts = [names[part] for part in slices_by_size(held, len(names), room)] or [names]
        *earlier, last = (self._columns(file, group, part, rows) for part in parts)
        if not earlier:
            yield from last
            return
        spilled, places = BatchFile(run.spill_folder), []
        for batches in earlier:
            run.check()
            places.append(list(map(spilled.write, batches)))
        for batch, *others in zip(last, *places, strict=True):
            pieces = [*map(spilled.read, others), batch]
            yield pa.record_batch([column for piece in pieces for column in piece.columns], names)

    def _columns(self, file: pq.ParquetFile, group: int, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        """Arrow reads all INT96 columns in one unit, so any that need nanoseconds beside others are read again."""
        batches = (batch.select(names) for batch in file.iter_batches(rows, [group], names, use_threads=False))
        finer = [name for name in names if name in self._int96 - self._in_microseconds]
        if not (finer and self._in_microseconds):
            yield from batches
            return
        with self._opened() as again:
            for batch, exact in zip(batches, again.iter_batches(rows, [group], finer, use_threads=False), strict=True):
                yield pa.record_batch([(exact if name in finer else batch).column(name) for name in names], names)

    def _rows_of_text(self, file: pq.ParquetFile, group: int, sizes: dict[str, int], run: Run) -> int:
        """Return how many rows of a row group can be decoded at once without their text passing the batch size."""
        chunks, room = file.metadata.row_group(group), batch_bytes(run)
        count, texts = max(1, chunks.num_rows), [name for name in sizes if name in self._texts]
        stored = sum(sizes[name] for name in texts)
        if stored * count <= room:
            return count
        # Few stored bytes can stand for much text, if a dictionary or a shared prefix repeats a long one.
        longest = self._longest_repeated(file, group, texts)
        rows = min(max(_FEWEST_ROWS, room // max(1, longest)), max(1, room * count // stored))
        return rows if stored <= room else min(rows, _UNKNOWN_TEXT_ROWS)

    def _longest_repeated(self, file: pq.ParquetFile, group: int, names: Sequence[str]) -> int:
        """The sum over some text columns of the longest entry of the dictionary or, without one, of the first value."""
        chunks, total = file.metadata.row_group(group), 0
        coded = [name for name in names if chunks.column(self._leaves[name]).has_dictionary_page]
        with self._opened(metadata=file.metadata, read_dictionary=coded) as probe:
            for name in names:
                for batch in islice(probe.iter_batches(1, [group], [name], use_threads=False), 1):
                    first = batch.column(0)
                    total += int(text_lengths(getattr(first, "dictionary", first)).max(initial=0))
        return total


def write(path: str, rows: LongForm, options: WriteOptions, run: Run) -> None:
    schema, compression = arrow_schema(rows), (options.compression or "snappy").replace("zlib", "gzip")
    with (
        replacing(path) as temporary,
        pa.OSFile(temporary, "wb") as file,
        pq.ParquetWriter(file, schema, compression=compression, write_page_checksum=True) as writer,
    ):
        for batch in record_batches(rows, schema, run):
            writer.write_batch(batch)
