"""How one column of a row group is stored: as an Arrow stream of one batch. Importing this module imports pyarrow.

In a large group, text that repeats has a dictionary, and 64-bit integers have the narrowest type that holds them.
"""

import pyarrow as pa
import pyarrow.compute as pc

from arraydb_storage.schema.values import Values

from .keys import narrowest

DICTIONARY = pa.dictionary(pa.int32(), pa.string())
_SAMPLE_ROWS = 1 << 14


def encoded(column: pa.Array, *, compact: bool) -> pa.Buffer:
    batch, sink = pa.record_batch([_compacted(column) if compact else column], [""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _compacted(column: pa.Array) -> pa.Array:
    if column.null_count == len(column):
        return column
    if column.type == pa.int64():
        return column.cast(pa.from_numpy_dtype(narrowest(*pc.min_max(column).as_py().values())), safe=False)
    if column.type == pa.string() and _repeats(column[:_SAMPLE_ROWS].dictionary_encode()):
        coded = column.dictionary_encode()
        return coded if _repeats(coded) else column
    return column


def _repeats(coded: pa.DictionaryArray) -> bool:
    return 2 * len(coded.dictionary) <= len(coded)


def has_dictionary(beginning: Values) -> bool:
    """It needs only the bytes of the column's schema."""
    return bool(pa.ipc.read_schema(pa.py_buffer(beginning)).field(0).type == DICTIONARY)


def decoded(data: Values) -> pa.Array:
    """The column as it is stored. It shares the memory of `data`."""
    return pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch().column(0)


def converted(column: pa.Array, type: pa.DataType) -> pa.Array:
    """A stored column in its plain type, or text as a `DICTIONARY`."""
    if column.type == type:
        return column
    return column.dictionary_encode() if type == DICTIONARY else column.cast(type)
