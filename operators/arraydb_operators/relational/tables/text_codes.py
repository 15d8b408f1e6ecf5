"""Replacing texts by integer codes, which are many times cheaper to sort, compare and spill."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, islice

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.schema.values import Values

from ...runtime.run import Run
from ..cell_array import Wanted
from .table import Table

_ENTRY_BYTES = 160
"""About what one distinct text takes here, besides its characters."""


class TooManyTexts(Exception):
    pass


class Coded(Table):
    """The source, with each text in some columns replaced by its number in the order of first appearance."""

    def __init__(self, source: Table, columns: Iterable[int], most_bytes: int = 1 << 62) -> None:
        self._source, self._room = source, most_bytes
        self.codes: dict[int, dict[str, int]] = {
            n: defaultdict(count().__next__) for n in columns if source.types[n] == "text"
        }
        self.types = tuple("int64" if number in self.codes else type for number, type in enumerate(source.types))
        self._texts = {number: np.empty(0, object) for number in self.codes}

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        if self._source.holds_arrow and self.codes.keys() & wanted:
            yield from self._from_arrow(wanted, run)
            return
        for rows in self._source.batches(wanted, run):
            vectors = dict(rows.vectors)
            for number in self.codes.keys() & vectors.keys():
                vectors[number] = Vector(self._coded(number, vectors[number].values.tolist()), vectors[number].null)
            yield Block(rows.shape, vectors)

    def _from_arrow(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        """Only the distinct texts of each batch become Python objects."""
        import pyarrow as pa  # Arrow is slow to import.

        from .arrow_batches import small_blocks

        for batch in self._source.arrow_batches(wanted, run):
            for at, number in enumerate(wanted):
                if number in self.codes:
                    column = batch.column(at).dictionary_encode()
                    codes = self._coded(number, column.dictionary.to_numpy(zero_copy_only=False).tolist())
                    batch = batch.set_column(at, str(number), pa.array(codes).take(column.indices))
            yield from small_blocks(batch, self.types, wanted, run)

    def _coded(self, column: int, texts: list[str]) -> Values:
        known = len(codes := self.codes[column])
        numbers = np.fromiter(map(codes.__getitem__, texts), np.int64, len(texts))
        added = len(codes) - known
        self._room -= added * _ENTRY_BYTES + sum(map(len, islice(reversed(codes), added)))
        if self._room < 0:
            raise TooManyTexts
        return numbers

    def decoded(self, column: int, codes: Vector) -> Values:
        if codes.null is None:
            return np.asarray(self.texts(column)[codes.values])
        texts = np.full(codes.values.shape, "", object)
        texts[~codes.null] = self.texts(column)[codes.values[~codes.null]]
        return texts

    def texts(self, column: int) -> Values:
        """The distinct texts of a column, indexed by their codes."""
        if (known := len(self._texts[column])) < len(self.codes[column]):
            self._texts[column] = np.append(
                self._texts[column], np.fromiter(islice(self.codes[column], known, None), object)
            )
        return self._texts[column]
