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
        for rows in self._source.batches(wanted, run):
            vectors = dict(rows.vectors)
            for number in self.codes.keys() & vectors.keys():
                (texts, null), codes = vectors[number], self.codes[number]
                known = len(codes)
                vectors[number] = Vector(
                    np.fromiter(map(codes.__getitem__, texts.tolist()), np.int64, len(texts)), null
                )
                added = len(codes) - known
                self._room -= added * _ENTRY_BYTES + sum(map(len, islice(reversed(codes), added)))
            if self._room < 0:
                raise TooManyTexts
            yield Block(rows.shape, vectors)

    def texts(self, column: int) -> Values:
        """The distinct texts of a column, indexed by their codes."""
        if (known := len(self._texts[column])) < len(self.codes[column]):
            self._texts[column] = np.append(
                self._texts[column], np.fromiter(islice(self.codes[column], known, None), object)
            )
        return self._texts[column]
