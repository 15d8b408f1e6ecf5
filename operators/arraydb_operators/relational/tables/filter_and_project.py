"""WHERE and the SELECT list, on a table."""

from collections.abc import Iterator, Sequence

import numpy as np

from arraydb_storage import Block

from ...expressions.nodes import Expression
from ...runtime.run import Run
from ..cell_array import Wanted
from .table import Table


def needed(outputs: Sequence[Expression], wanted: Wanted, where: Expression | None = None) -> list[int]:
    """The source's columns that some outputs use."""
    return sorted(
        frozenset[int]().union(*(outputs[number].columns for number in wanted), where.columns if where else ())
    )


class ComputedTable(Table):
    """The rows' numbers are their positions in mode 0."""

    def __init__(self, source: Table, outputs: Sequence[Expression], where: Expression | None = None) -> None:
        self._source, self._outputs, self._where = source, outputs, where
        self.types = tuple(each.type for each in outputs)

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        done = 0
        for batch in self._source.batches(needed(self._outputs, wanted, self._where), run):
            rows = Block(batch.shape, batch.vectors, None, (np.arange(done, done + batch.shape[0]),))
            done += batch.shape[0]
            if self._where is not None:
                rows = rows.pick(np.broadcast_to(self._where.holds(rows, None), rows.shape))
            if rows.shape[0]:
                yield Block(
                    rows.shape, {n: self._outputs[n].evaluate(rows, None).pick(rows.shape, ...) for n in wanted}
                )
