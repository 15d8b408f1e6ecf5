"""The physical plan of a moving window over a dense array."""

from collections.abc import Iterator
from contextlib import contextmanager

from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.grouping.window import windowed
from arraydb_operators.runtime.run import Run

from ..logical.windows import Window
from .plans import PhysicalArray, physical, runs


@runs(Window)
class WindowPlan(PhysicalArray[Window]):
    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        node = self.node
        with physical(node.source).cells(run) as source, windowed(source, node.reaches, node.totals, run) as array:
            yield array

    def explain(self) -> list[str]:
        return [self.node.describe()]
