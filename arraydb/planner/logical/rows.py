"""The relational nodes whose result is a table."""

from collections.abc import Sequence
from dataclasses import field

from arraydb_operators.expressions.nodes import Expression, columns_like
from arraydb_operators.relational.aggregates.functions import Aggregate
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.filter_and_project import Computed
from arraydb_operators.relational.cells.rows import OrderedRows, Rows, positioned
from arraydb_operators.relational.grouping.top_rows import Leading
from arraydb_operators.relational.grouping.window import fold_of
from arraydb_operators.relational.tables.filter_and_project import ComputedTable, Numbered
from arraydb_operators.relational.tables.grouped import Grouped
from arraydb_operators.relational.tables.keys import SortKey
from arraydb_operators.relational.tables.running import Running
from arraydb_operators.relational.tables.sort import Sorted
from arraydb_operators.relational.tables.table import Limited, Table
from arraydb_operators.relational.tables.union_all import Chained

from .plans import Plan, Relation, RowOperation, node


@node
class ListCells(RowOperation):
    """A row of formulas for each cell of an array that is present."""

    columns: Sequence[str]
    outputs: Sequence[Expression]
    ordered: bool = True
    """Whether the rows must come in row-major order."""
    limit: int | None = None
    """No more rows than this will be read."""

    def operator(self, array: CellArray) -> Table:
        computed = Computed(array, self.outputs)
        return OrderedRows(computed, self.limit) if self.ordered else Rows(computed)

    def describe(self) -> str:
        return "Rows" if self.ordered else "Rows, in any order"


@node
class ListPositions(RowOperation):
    """The positions and the attributes of an array's cells, and then of those of `second`, if there is one."""

    columns: Sequence[str]
    second: Plan | None = None

    def sources(self) -> Sequence[Relation]:
        return [self.source, self.second] if self.second else [self.source]

    def operator(self, first: CellArray, second: CellArray | None = None) -> Table:
        return positioned(first) if second is None else Chained(positioned(first), positioned(second))

    def describe(self) -> str:
        return "Rows of both" if self.second else "Rows"


@node
class TopCells(RowOperation):
    """ORDER BY with LIMIT on an array: only the first `count` rows are ever kept."""

    columns: Sequence[str]
    outputs: Sequence[Expression]
    keys: Sequence[SortKey]
    count: int

    def operator(self, array: CellArray) -> Table:
        return Leading(Computed(array, self.outputs), self.keys, self.count)

    def describe(self) -> str:
        return f"Sort, keeping {self.count}"


@node
class FilterRows(RowOperation):
    """The rows for which the predicate is true."""

    predicate: Expression

    def operator(self, table: Table) -> Table:
        return ComputedTable(table, columns_like(table.types), self.predicate)

    def describe(self) -> str:
        return "Filter"


@node
class ProjectRows(RowOperation):
    """The same rows, with a formula for each column."""

    columns: Sequence[str]
    outputs: Sequence[Expression]

    def operator(self, table: Table) -> Table:
        return ComputedTable(table, self.outputs)

    def describe(self) -> str:
        return "Compute"


@node
class NumberRows(RowOperation):
    """The same rows, with their numbers in one more column."""

    columns: Sequence[str]

    def operator(self, table: Table) -> Table:
        return Numbered(table)

    def describe(self) -> str:
        return "Number the rows"


@node
class AggregateRows(RowOperation):
    """A row for each distinct value of the first `key_count` columns: those columns, and then the totals."""

    columns: Sequence[str]
    key_count: int
    totals: Sequence[Aggregate]

    def operator(self, table: Table) -> Table:
        return Grouped(table, columns_like(table.types[: self.key_count]), self.totals)

    def describe(self) -> str:
        names = ", ".join(each.name for each in self.totals)
        return f"Group rows by {self.key_count} key(s)" + (names and f": {names}")


@node
class RunningTotals(RowOperation):
    """Sorted rows, each with the totals so far among those that agree in the `partition` columns."""

    columns: Sequence[str]
    partition: Sequence[int]
    totals: Sequence[tuple[Aggregate, int]]
    """Each aggregate, with the number of the column that holds its argument."""

    def operator(self, table: Table) -> Table:
        return Running(table, self.partition, [(fold_of(total), number) for total, number in self.totals])

    def describe(self) -> str:
        return f"Running {', '.join(total.name for total, _ in self.totals)}"


@node
class Sort(RowOperation):
    """The rows in the order of the keys."""

    keys: Sequence[SortKey]
    limit: int | None = None
    """No more rows than this will be read."""

    def operator(self, table: Table) -> Table:
        return Sorted(table, self.keys, self.limit)

    def describe(self) -> str:
        return "Sort"


@node
class Limit(RowOperation):
    """LIMIT and OFFSET."""

    count: int | None
    offset: int = 0

    def operator(self, table: Table) -> Table:
        return Limited(table, self.count, self.offset)

    def describe(self) -> str:
        return f"Limit to {'all' if self.count is None else self.count} from {self.offset}"


@node
class SetAside(RowOperation):
    """Formulas of the source's rows that a stage has already computed and kept, so the source is not read again."""

    columns: Sequence[str]
    outputs: Sequence[Expression]
    combine: str | None
    """The aggregate that combined the rows of one cell, if any did."""
    kept: Table = field(compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.derive(inputs=[self.source])

    def sources(self) -> Sequence[Relation]:
        return []

    def operator(self) -> Table:
        return self.kept

    def describe(self) -> str:
        return f"Read {self.name}"
