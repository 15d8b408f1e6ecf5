"""Running MATCH and SPLIT_HALF."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run

from ....models.cp.match import best_pairs
from ...logical.fitting.match import MatchComponents
from ..plans import PhysicalTable, runs
from .loadings import filled_table
from .models import open_model


@runs(MatchComponents)
class MatchComponentsPlan(PhysicalTable[MatchComponents]):
    @contextmanager
    def open(self, run: Run) -> Iterator[Table]:
        # Each model is released before the next is opened, since a fit may need all the memory.
        with open_model(self.node.first, run.aside()) as value:
            first = replace(value, holes=None).lasting(run)
        with open_model(self.node.second, run.aside()) as second:
            columns = best_pairs(first, second, self.node.compared, run)
        yield filled_table(self.node, columns.values())

    def explain(self) -> list[str]:
        return [f"Match components over {', '.join(each.name for each in self.node.compared)}"]
