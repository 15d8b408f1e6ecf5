"""The physical plan of a query that runs on DuckDB."""

import textwrap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from arraydb_operators.relational.tables.arrow_shelf import ArrowShelf
from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run
from arraydb_storage import LimitError

from ...runtime.duckdb.exchange import from_duckdb
from ...runtime.duckdb.running import run_query
from ..logical.duckdb import DuckDbQuery
from ..logical.plans import TablePlan
from .plans import PhysicalTable, physical, runs

_KEPT_BYTES = 1 << 24
_LINE_WIDTH = 100


@runs(DuckDbQuery)
class DuckDbQueryPlan(PhysicalTable[DuckDbQuery]):
    """Runs the query once, to its end, and keeps the rows.

    DuckDB may order rows differently each time, whereas a result must read the same whenever it is read or resumed.
    This also returns DuckDB's memory and threads to the pool before the first row is used.
    """

    _rows: ArrowShelf | None = None

    @contextmanager
    def open(self, run: Run) -> Iterator[Table]:
        if self._rows is None:
            with suppress(LimitError):
                self._rows = self._computed(run, frugal=False)
        if self._rows is None:
            self._rows = self._computed(run, frugal=True)
        yield self._rows

    def _computed(self, run: Run, *, frugal: bool) -> ArrowShelf:
        node, rows = self.node, ArrowShelf(self.node.types, min(_KEPT_BYTES, run.spare_bytes // 8))
        with ExitStack() as held:
            inputs = {
                name: (plan.columns, held.enter_context(_as_arrow(plan, run) if frugal else physical(plan).open(run)))
                for name, plan in node.streams.items()
            }
            run_query(
                node.sql,
                inputs,
                node.zone,
                lambda batch: rows.put(from_duckdb(batch, node.types), run),
                len(node.types),
                run,
                frugal,
            )
        return rows

    def explain(self) -> list[str]:
        streams = [f'streamed as "{name}": {", ".join(plan.columns)}' for name, plan in self.node.streams.items()]
        return ["Run on DuckDB", *textwrap.wrap(self.node.shown, _LINE_WIDTH), *streams]


@contextmanager
def _as_arrow(plan: TablePlan, run: Run) -> Iterator[Table]:
    """Rows that take no working memory to read. Any that must be computed go to a temporary file first."""
    with physical(plan).open(run) as table:
        if table.holds_arrow:
            yield table
            return
        rows = ArrowShelf(table.types, 0)
        for batch in table.arrow_batches(range(len(table.types)), run):
            run.check()
            rows.put(batch.columns, run)
    yield rows
