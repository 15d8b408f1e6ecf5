"""The physical plan that reads a stored table."""

from contextlib import AbstractContextManager, nullcontext

from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run

from ..logical.stored_tables import ScanTable, row_count
from .plans import PhysicalTable, runs


@runs(ScanTable)
class ScanTablePlan(PhysicalTable[ScanTable]):
    def open(self, run: Run) -> AbstractContextManager[Table]:
        return nullcontext(self.node.outline)

    def explain(self) -> list[str]:
        return [f"Scan the table {self.node.stored_as} of {row_count(self.node.snapshot.version):,} rows"]
