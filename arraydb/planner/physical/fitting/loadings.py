"""Running LOADINGS."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from arraydb_operators.expressions.python_values import vector_of
from arraydb_operators.relational.tables.table import MemoryTable, Table
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, Vector
from arraydb_storage.schema.types import DTYPES
from arraydb_storage.schema.values import Values

from ....models.loadings import loadings, units
from ...logical.fitting.loadings import Loadings
from ...logical.plans import TablePlan
from ..plans import PhysicalTable, runs
from .models import open_model


def filled_table(node: TablePlan, columns: Iterable[Values]) -> Table:
    vectors = {}
    for number, (column, type) in enumerate(zip(columns, node.outline.types, strict=True)):
        values, null = vector_of(column)[0]
        vectors[number] = Vector(values.astype(DTYPES[type], copy=False), null)
    return MemoryTable(node.outline.types, Block(vectors[0].values.shape, vectors))


@runs(Loadings)
class LoadingsPlan(PhysicalTable[Loadings]):
    @contextmanager
    def open(self, run: Run) -> Iterator[Table]:
        with open_model(self.node.model, run) as value:
            columns = loadings(value, units(value, run) if self.node.original else None)
        yield filled_table(self.node, columns.values())

    def explain(self) -> list[str]:
        return ["Loadings" + " in the original units" * self.node.original]
