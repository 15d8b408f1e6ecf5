"""WHERE and the SELECT list, on a table."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from arraydb_storage import Block, Vector

from ...expressions.nodes import Column, Expression
from ...runtime.run import Run
from ..cell_array import Wanted
from .table import Table

if TYPE_CHECKING:
    import pyarrow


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

    def arrow_batches(self, wanted: Wanted, run: Run) -> Iterator["pyarrow.RecordBatch"]:
        """Columns that are only selected pass through as Arrow."""
        numbers = [each.number for each in (self._outputs[number] for number in wanted) if isinstance(each, Column)]
        if self._where is None and len(numbers) == len(wanted):
            return self._source.arrow_batches(numbers, run)
        return super().arrow_batches(wanted, run)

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


class Numbered(Table):
    """The source's columns, and then the number of each row."""

    def __init__(self, source: Table) -> None:
        self._source, self.types = source, (*source.types, "int64")

    def arrow_batches(self, wanted: Wanted, run: Run) -> Iterator["pyarrow.RecordBatch"]:
        import pyarrow  # It is slow to import.

        done = 0
        for batch in self._source.arrow_batches(range(len(self._source.types)), run):
            numbers = pyarrow.array(np.arange(done, done := done + batch.num_rows))
            yield batch.append_column("number", numbers).select(list(wanted))

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        done, last = 0, len(self._source.types)
        for rows in self._source.batches([number for number in wanted if number != last], run):
            vectors = {**rows.vectors, last: Vector(np.arange(done, done := done + rows.shape[0]))}
            yield Block(rows.shape, {number: vectors[number] for number in wanted})
