"""Planning the statements that create or change a stored table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from arraydb_storage import QueryError, Store

from ..language import syntax
from ..planner.binder.statement_binder import Binder
from ..planner.logical.stored_tables import ScanTable
from ..planner.logical.writes import Write
from ..planner.physical.writes import WritePlan
from .writes import tables
from .writes.assignments import bind_update
from .writes.stored_types import inserted_rows


@dataclass(frozen=True)
class TableStatements:
    store: Store
    binder: Binder
    explains: bool

    def plan(self, statement: syntax.Statement) -> WritePlan | None:
        """Return `None` unless the statement changes a table."""
        binder = self.binder
        match statement:
            case syntax.CreateTable():
                return self._create(statement)
            case syntax.Insert(name, _, columns, on_conflict) if self.is_table(name):
                if on_conflict:
                    raise QueryError(f"ON CONFLICT needs the dimensions of an array, and {name.text} is a table")
                names = [each.text for each in columns]
                return self.change(
                    "Insert into", name, lambda x: tables.insert_rows(x, inserted_rows(binder, statement, x), names)
                )
            case syntax.Update(name, assignments) if self.is_table(name):
                action = "Update" if assignments else "Delete from"
                return self.change(action, name, lambda x: tables.update_rows(x, *bind_update(binder, statement, x)))
            case syntax.Rename(name, to, syntax.Name() as column) if self.is_table(name):
                return self.change("Rename in", name, lambda x: tables.rename_column(x, column.text, to.text))
            case syntax.SetMetadata(name, entries) if self.is_table(name):
                values = {key: binder.value(value) for key, value in entries.items()}
                return self.change("Describe", name, lambda x: tables.set_metadata(x, values))
        return None

    def is_table(self, name: syntax.Name) -> bool:
        version = self.store.latest(self.binder.name(name))
        return version is not None and version.kind == "table"

    def change(self, action: str, given: syntax.Name, plan: Callable[[ScanTable], tables.TableChange]) -> WritePlan:
        """Bind after taking the write lock, so that the change sees the latest version. EXPLAIN binds without it."""
        name = self.binder.name(given)

        def bind(target: ScanTable) -> tables.TableChange:
            self.binder.steps[name, None] = target
            return plan(target)

        inputs = bind(tables.table_in(self.store.snapshot(name))).inputs if self.explains else ()
        return WritePlan(Write(action, name, inputs), partial(tables.commit_table, self.store, name, bind))

    def storing(self, name: str, change: tables.TableChange, replace: bool) -> WritePlan:
        perform = partial(tables.store_table, self.store, name, change, replace)
        return WritePlan(Write("Store", f"the table {name}", change.inputs), perform)

    def _create(self, statement: syntax.CreateTable) -> WritePlan:
        name = self.binder.name(statement.name)
        if (
            self.store.check_free(name, "table", replace=statement.replace or statement.if_not_exists)
            and statement.if_not_exists
        ):
            return WritePlan(Write("Keep", f"the table {name}, which exists"), lambda run: None)
        if statement.source is None:
            change = tables.empty_table(
                [each[0] for each in statement.columns], [each[1] for each in statement.columns]
            )
        else:
            change = tables.table_from(self.binder.relation(statement.source))
        return self.storing(name, change, statement.replace)
