"""Running aggregates over rows that are already in order."""

from collections.abc import Iterator, Sequence

import numpy as np

from arraydb_storage import Block

from ...runtime.run import Run
from ..aggregates.folds import Fold, State
from ..aggregates.moving_windows import part, ranges, singles
from ..cell_array import Wanted
from .table import Table


class Running(Table):
    """The source's columns, and then each fold of one of them, from the first row of the row's group to itself.

    A group is a run of rows that agree in the columns `keys`, which are never NULL.
    """

    def __init__(self, source: Table, keys: Sequence[int], folds: Sequence[tuple[Fold, int]]) -> None:
        self._source, self._keys, self._folds = source, keys, dict(enumerate(folds, len(source.types)))
        self.types = (*source.types, *(fold.type for fold, _ in folds))

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        folds = {number: self._folds[number] for number in wanted if number in self._folds}
        read = {*self._keys, *(folds[number][1] if number in folds else number for number in wanted)}
        last, carried = None, dict[int, State]()
        for rows in self._source.batches(sorted(read), run):
            if not rows.shape[0]:
                continue
            keys = [rows.vectors[key].values for key in self._keys]
            numbers, changes = np.arange(rows.shape[0]), np.zeros(rows.shape, bool)
            for values in keys:
                changes[1:] |= values[1:] != values[:-1]
            starts, vectors = np.maximum.accumulate(numbers * changes), dict(rows.vectors)
            going_on = np.flatnonzero(starts == 0) if last == [values[0] for values in keys] else None
            for number, (fold, column) in folds.items():
                state = ranges(fold, singles(fold, rows, column), starts, numbers + 1)
                if going_on is not None:
                    fold.add(state, going_on, part(carried[number], np.zeros_like(going_on)))
                vectors[number], carried[number] = fold.finish(state), part(state, [-1])
            last = [values[-1] for values in keys]
            yield Block(rows.shape, {number: vectors[number] for number in wanted})
