"""The physical plans of the relational nodes that hold all their cells while they are open."""

from collections.abc import Iterator
from contextlib import contextmanager

from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.materialise import from_rows, kept
from arraydb_operators.runtime.run import Run

from ..logical.cells import FromRows, Kept
from .plans import PhysicalArray, physical, runs
from .scans import RenamedPlan


@runs(Kept)
class KeptPlan(RenamedPlan):
    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with self._source.cells(run) as array, kept(array, run) as copy:
            yield copy

    def explain(self) -> list[str]:
        return [*self._source.explain(), "computed once and kept"]


@runs(FromRows)
class FromRowsPlan(PhysicalArray[FromRows]):
    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        node = self.node
        with (
            physical(node.rows).open(run) as rows,
            from_rows(node.outline, rows, node.describe_duplicate, run) as array,
        ):
            yield array

    def explain(self) -> list[str]:
        return ["Sort rows into cells"]
