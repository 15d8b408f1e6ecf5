"""Creating and changing stored tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from arraydb_operators.expressions.nodes import Expression, null_of
from arraydb_operators.relational.tables.stored import RowGroupWriter, change_rows, table_parts
from arraydb_operators.runtime.run import Run
from arraydb_storage import ConflictError, QueryError, Snapshot, Store, Writer
from arraydb_storage.schema.types import Type

from ...modes import matching
from ...planner.binder.sql.scope import Scope, as_table
from ...planner.binder.table_metadata import as_table_metadata
from ...planner.binder.to_array import find_column
from ...planner.logical.plans import Plan, Relation, Step, TablePlan
from ...planner.logical.stored_tables import ScanTable, column_types, row_count, table_record
from ...planner.physical.plans import physical
from .stored_types import as_stored


@dataclass(frozen=True)
class TableChange:
    """A new version of a table, planned against the version that it will follow."""

    columns: Mapping[str, Type]
    metadata: Mapping[str, Any]
    inputs: Sequence[Step] = ()
    write: Callable[[RowGroupWriter, Run], None] = lambda groups, run: None
    clears: bool = False
    """Whether the new version keeps no row of the previous one."""


def table_in(snapshot: Snapshot) -> ScanTable:
    if snapshot.version.kind != "table":
        raise ConflictError(f"'{snapshot.version.name}' is no longer a table")
    return ScanTable(snapshot)


def store_table(store: Store, name: str, change: TableChange, replace: bool, run: Run) -> None:
    with store.create(name, table_parts(len(change.columns)), kind="table", replace=replace) as writer:
        _write(change, writer, None, run)


def commit_table(store: Store, name: str, plan: Callable[[ScanTable], TableChange], run: Run) -> None:
    """Take the table's write lock, then plan the change and write it, so that no other writer's update is lost."""
    with store.update(name) as writer:
        assert writer.base is not None
        change = plan(target := table_in(writer.base))
        if change.clears:
            writer.clear(table_parts(len(change.columns)))
        _write(change, writer, None if change.clears else target, run)


def _write(change: TableChange, writer: Writer, earlier: ScanTable | None, run: Run) -> None:
    from ...formats.schema_json import plain  # Deferred for start-up time.

    groups = RowGroupWriter(writer, len(change.columns), earlier.table if earlier else None, run)
    change.write(groups, run)
    writer.metadata = table_record(change.columns, groups.finish(), plain(change.metadata))


def _unchanged(target: ScanTable) -> TableChange:
    return TableChange(column_types(target.snapshot.version), target.metadata)


def _appending(change: TableChange, rows: TablePlan) -> TableChange:
    def write(groups: RowGroupWriter, run: Run) -> None:
        with physical(rows).open(run) as table:
            groups.append(table.arrow_batches(range(len(table.types)), run))

    return replace(change, inputs=[rows], write=write)


def empty_table(names: Sequence[str], types: Sequence[Type]) -> TableChange:
    for number, name in enumerate(names):
        if matching(name, names[:number]):
            raise QueryError(f"a table's columns need distinct names, and '{name}' comes twice")
    if not names:
        raise QueryError("a table needs a column")
    return TableChange(dict(zip(map(str.__str__, names), types, strict=True)), {}, clears=True)


def table_from(source: Relation) -> TableChange:
    """Plan a table of the source's rows and metadata."""
    rows = as_table(source)
    metadata = as_table_metadata(source) if isinstance(source, Plan) else source.metadata
    return _appending(replace(empty_table(rows.columns, rows.outline.types), metadata=metadata), rows)


def insert_rows(target: ScanTable, source: Relation, columns: Sequence[str]) -> TableChange:
    """Plan an INSERT into the target's `columns`, by default all of them. Any others are NULL."""
    scope, change = Scope.of(source), _unchanged(target)
    given = [each.expression for each in scope.fields if each.shown]
    numbers = [find_column(name, target.columns, target.name) for name in columns] or range(len(target.columns))
    if len(given) != len(numbers) or len(set(numbers)) < len(numbers):
        wanted = ", ".join(target.columns[number] for number in numbers)
        raise QueryError(f"INSERT needs one value for each of {wanted}, and was given {len(given)}")
    values = dict(zip(numbers, given, strict=True))
    outputs = [
        _as_column(values[number], target, number) if number in values else null_of(type)
        for number, type in enumerate(change.columns.values())
    ]
    return _appending(change, scope.rows(target.columns, outputs))


def import_rows(target: ScanTable, source: Relation, *, append: bool, replace: bool) -> TableChange:
    """Plan a COPY into a table. Its columns are matched by name."""
    if replace:
        return table_from(source)
    if not append and row_count(target.snapshot.version):
        raise ConflictError(
            f"the table '{target.name}' already has rows; add the option append or replace, or choose another name"
        )
    if missing := [name for name in target.columns if not matching(name, source.columns)]:
        raise QueryError(
            f"{source.name} has no column '{missing[0]}', which the table {target.name} has; to leave it NULL, "
            "INSERT the others"
        )
    return insert_rows(target, source, source.columns)


def _as_column(value: Expression, target: ScanTable, number: int) -> Expression:
    return as_stored(value, target.outline.types[number], target.columns[number])


def update_rows(target: ScanTable, values: Mapping[int, Expression], where: Expression | None) -> TableChange:
    """Plan an UPDATE or, without `values`, a DELETE. Only the groups in which a row changes are written."""
    if where is None and not values:
        return replace(_unchanged(target), clears=True)
    outputs = {number: _as_column(value, target, number) for number, value in values.items()}

    def write(groups: RowGroupWriter, run: Run) -> None:
        change_rows(target.table, groups, outputs, where, run)

    return replace(_unchanged(target), inputs=[target], write=write)


def rename_column(target: ScanTable, column: str, to: str) -> TableChange:
    old = target.columns[find_column(column, target.columns, target.name)]
    renamed = empty_table([to if name == old else name for name in target.columns], target.outline.types)
    entries = {to if key == old and isinstance(x, Mapping) else key: x for key, x in target.metadata.items()}
    return TableChange(renamed.columns, entries)


def set_metadata(target: ScanTable, entries: Mapping[str, Any]) -> TableChange:
    """Plan new metadata entries. A value of `None` removes its entry."""
    merged = {**target.metadata, **entries}
    return replace(_unchanged(target), metadata={key: value for key, value in merged.items() if value is not None})
