"""Replacing texts by integer codes, which are many times cheaper to sort, compare and spill."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count, islice
from operator import call
from typing import Any

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.schema.values import Values

from ...runtime.run import Run
from ..cell_array import Wanted
from .table import Table, batch_bytes

_ENTRY_BYTES = 200
"""About what one distinct text takes here, besides two copies of its characters."""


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
        self._bytes = dict.fromkeys(self.codes, 0)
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
        """Only distinct texts become Python objects. Each batch is coded while the next one is read."""
        from .arrow_batches import small_blocks  # Arrow is slow to import.
        from .arrow_texts import ArrowCoder

        coders = {at: ArrowCoder(partial(self._coded, n)) for at, n in enumerate(wanted) if n in self.codes}
        batches, done = self._source.with_dictionaries(run).arrow_batches(wanted, run), list[Any]()
        batch = next(batches, None)
        while batch is not None:
            steps = [partial(next, batches, None), *(partial(x.codes, batch.column(at)) for at, x in coders.items())]
            run.map(call, steps, lambda _, result: done.append(result), task_bytes=min(batch.nbytes, batch_bytes(run)))
            for at in reversed(coders):
                batch = batch.set_column(at, str(wanted[at]), done.pop())
            yield from small_blocks(batch, self.types, wanted, run)
            batch = done.pop()

    def _coded(self, column: int, texts: list[str]) -> Values:
        known = len(codes := self.codes[column])
        numbers = np.fromiter(map(codes.__getitem__, texts), np.int64, len(texts))
        added = len(codes) - known
        self._bytes[column] += added * _ENTRY_BYTES + 2 * sum(map(len, islice(reversed(codes), added)))
        if sum(self._bytes.values()) > self._room:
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
