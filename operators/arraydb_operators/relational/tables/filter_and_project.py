"""WHERE and the SELECT list, on a table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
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
        self.holds_arrow = source.holds_arrow and where is None
        passed = source.dictionary_columns if self.holds_arrow else ()
        self.dictionary_columns = frozenset(
            number for number, each in enumerate(outputs) if isinstance(each, Column) and each.number in passed
        )

    def with_dictionaries(self, run: Run) -> Table:
        return ComputedTable(self._source.with_dictionaries(run), self._outputs) if self.holds_arrow else self

    def arrow_batches(self, wanted: Wanted, run: Run) -> Iterator["pyarrow.RecordBatch"]:
        """Columns that are only selected pass through as Arrow."""
        if not self.holds_arrow:
            yield from super().arrow_batches(wanted, run)
            return
        from .arrow import from_record_batch, record_batch, to_arrow  # Arrow is slow to import.

        formulas = [number for number in wanted if not isinstance(self._outputs[number], Column)]
        read, used, done = needed(self._outputs, wanted), needed(self._outputs, formulas), 0
        for batch in self._source.arrow_batches(read, run):
            rows = from_record_batch(batch.select(list(map(read.index, used))), self._source.types, used)
            rows = replace(rows, listed=(np.arange(done, done := done + batch.num_rows),) if formulas else ())
            columns = [
                batch.column(read.index(each.number))
                if isinstance(each, Column)
                else to_arrow(each.evaluate(rows, None).pick(rows.shape, ...), each.type)
                for each in map(self._outputs.__getitem__, wanted)
            ]
            yield record_batch(columns, wanted, batch.num_rows)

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
        self.holds_arrow, self.dictionary_columns = source.holds_arrow, source.dictionary_columns

    def with_dictionaries(self, run: Run) -> Table:
        return Numbered(self._source.with_dictionaries(run))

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
