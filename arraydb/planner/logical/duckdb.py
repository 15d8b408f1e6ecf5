"""The node of a query that runs on DuckDB. Its inputs are the streams of rows that cross the boundary."""

from collections.abc import Mapping, Sequence

from arraydb_operators.relational.tables.table import MemoryTable
from arraydb_storage import Block
from arraydb_storage.schema.types import Type

from .plans import TablePlan, node


@node
class DuckDbQuery(TablePlan):
    sql: str
    """A SELECT that the binder generated. Its columns are those that `exchange.from_duckdb` takes."""
    shown: str
    """The same query for EXPLAIN, without the conversion of its result."""
    streams: Mapping[str, TablePlan]
    zone: str
    columns: Sequence[str]
    types: Sequence[Type]

    def __post_init__(self) -> None:
        inputs = list(self.streams.values())
        name = inputs[0].name if inputs else "the query"
        self.derive(inputs=inputs, name=name, outline=MemoryTable(self.types, Block((0,), {})))

    @property
    def quick(self) -> bool:
        return False

    def defining_values(self) -> None:
        """DuckDB's functions may be volatile, and its sums depend on the order in which its threads finish."""
        return
