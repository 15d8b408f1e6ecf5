"""Coding a column of Arrow texts batch by batch, with few Python objects. Importing this module imports pyarrow."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from arraydb_storage.schema.values import Values

from ...kernels.text_table import TextTable

_ROWS_WITHOUT_KERNEL = 1 << 17
"""So many rows are coded in less time than it takes to load the compiler."""


class ArrowCoder:
    def __init__(self, code: Callable[[list[str]], Values]) -> None:
        """`code` gives the codes of texts. It sees each text of a long column about once."""
        self._code, self._rows = code, 0
        self._table: TextTable | None = None
        self._codes = np.empty(0, np.int64)
        """The code of each text in the table."""

    def codes(self, column: pa.Array) -> pa.Array:
        """They are null where the text is."""
        self._rows += len(column)
        if self._rows > _ROWS_WITHOUT_KERNEL and column.type == pa.string() and not column.null_count:
            return pa.array(self._looked_up(column))
        column = column.dictionary_encode()
        return pa.array(self._looked_up(column.dictionary)).take(column.indices)

    def _looked_up(self, texts: pa.Array) -> Values:
        if self._rows <= _ROWS_WITHOUT_KERNEL or not len(texts):
            return self._code(texts.to_numpy(zero_copy_only=False).tolist())
        table = self._table = self._table or TextTable()
        _, offsets, data = texts.buffers()
        offsets = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
        numbers = table.numbers(offsets, np.frombuffer(data or b"", np.uint8))
        if table.count > len(self._codes):
            known = pa.LargeStringArray.from_buffers(table.count, *map(pa.py_buffer, (table.offsets, table.data)))
            added = known[len(self._codes) :].to_numpy(zero_copy_only=False).tolist()
            self._codes = np.append(self._codes, self._code(added))
        return np.asarray(self._codes.take(numbers))
