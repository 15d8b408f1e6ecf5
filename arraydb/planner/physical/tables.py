"""The plan of a table: rows that are not the cells of an array."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import MappingProxyType
from typing import Any

from arraydb_operators.expressions.python_values import vector_of
from arraydb_operators.relational.tables.table import MemoryTable, Table
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block

from .plans import Plan, Step

_FEW_ROWS = 1 << 14


class TablePlan(Step):
    """`build` makes the table from the opened inputs, and does no work."""

    metadata: Mapping[str, Any] = MappingProxyType({})
    """What a file or a data frame says of itself and of its columns; see `table_metadata.py`."""

    def __init__(
        self, heading: str, inputs: Sequence["Relation"], columns: Sequence[str], build: Callable[..., Table]
    ) -> None:
        self._heading, self._relations, self.columns, self._build = heading, inputs, tuple(columns), build
        self.inputs, self.name = inputs, inputs[0].name if inputs else heading
        self.outline: Table = build(*(each.outline for each in inputs))

    @contextmanager
    def open(self, run: Run) -> Iterator[Table]:
        with opened(self._relations, run) as inputs:
            yield self._build(*inputs)

    def exhaust(self, run: Run) -> None:
        with self.open(run) as table:
            for _ in table.batches(range(len(self.columns)), run):
                run.check()

    def over(self, *inputs: Any) -> Table:
        """The table, from inputs that are already open."""
        return self._build(*inputs)

    @property
    def in_memory(self) -> Block | None:
        """Its rows, if they are few and lie ready."""
        table = self.outline
        is_ready = type(self) is TablePlan and not self.inputs and isinstance(table, MemoryTable)
        return table.rows if is_ready and table.rows.shape[0] <= _FEW_ROWS else None  # type: ignore[attr-defined]

    @property
    def quick(self) -> bool:
        return super().quick if self.inputs else isinstance(self.outline, MemoryTable)

    @property
    def signature(self) -> None:
        return None

    def explain(self) -> list[str]:
        return [self._heading]


Relation = Plan | TablePlan


@contextmanager
def opened(relations: Sequence[Relation], run: Run) -> Iterator[list[Any]]:
    """Arrays as cells, and tables."""
    with ExitStack() as held:
        yield [held.enter_context(each.cells(run) if isinstance(each, Plan) else each.open(run)) for each in relations]


def given_table(name: str, columns: Sequence[str], table: Table) -> TablePlan:
    plan = TablePlan(f"Read {name}", [], columns, lambda: table)
    plan.name = name
    return plan


def table_of(name: str, columns: Mapping[str, Any]) -> TablePlan:
    """From a list or a NumPy array for each column."""
    found = list(map(vector_of, columns.values()))
    rows = Block(found[0][0].values.shape if found else (0,), {n: vector for n, (vector, _) in enumerate(found)})
    return given_table(name, list(columns), MemoryTable([type for _, type in found], rows))
