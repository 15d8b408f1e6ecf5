"""What a driver is told when it prepares a statement: the types of its parameters, and the schema of its result.

Nothing runs and no file is read for this, so both are the best that can be known. The result's own schema counts.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from arraydb_storage import Error
from arraydb_storage.schema.types import CALENDARS, Type

from ....api.connection import Connection
from ....api.result import arrow_schema
from ....language import syntax
from ....planner.binder.sql.scope import Scope, as_table
from ....planner.binder.stages import StageNeededError, recording_stages
from ....planner.binder.statement_binder import Binder
from ....planner.binder.views import without_files

Key = str | int
_UNKNOWN = pa.schema([("result", pa.null())])
"""JDBC takes a statement without columns for an update."""
_OF_ONE_TYPE = frozenset({"=", "<>", "<", "<=", ">", ">=", "is between", "is in", "is distinct", "is like", "is ilike"})
_ARITHMETIC = frozenset({"+", "-", "*", "/", "%", "pow"})


def nodes_of(statements: Sequence[syntax.Statement]) -> Iterator[Any]:
    """Every node, in the order of the text."""
    pending: list[Any] = list(statements[::-1])
    while pending:
        yield (node := pending.pop())
        pending += reversed(syntax.children(node))


def parameter_types(statements: Sequence[syntax.Statement], connection: Connection) -> dict[Key, Type]:
    """A parameter has the type of the column that it is compared with or stored in, or the one that its place needs."""
    nodes, found = list(nodes_of(statements)), dict[Key, Type]()
    if not any(isinstance(node, syntax.Parameter) for node in nodes):
        return found
    written = [node.name for node in nodes if isinstance(node, syntax.Insert | syntax.Update)]
    read = [node.name for node in nodes if isinstance(node, syntax.Reference) and node.part is None]
    stored = {name: _columns(name, connection) for name in dict.fromkeys([*written, *read])}
    for node in nodes:
        for operand, type in _typed_operands(node, stored):
            if isinstance(operand, syntax.Parameter) and type is not None:
                found.setdefault(operand.key, "text" if type in CALENDARS else type)
    return found


def _columns(name: syntax.Name, connection: Connection) -> dict[str, Type]:
    """The columns of what is stored under a name, by their names in lower case. Most names are columns themselves."""
    with suppress(Error, StageNeededError), recording_stages(), without_files(connection.engine):
        if name.text in connection:
            fields = Scope.of(_binder(connection, ()).relation(syntax.Reference(name))).fields
            return {each.name.casefold(): each.expression.type for each in fields}
    return {}


def _typed_operands(node: Any, stored: Mapping[syntax.Name, Mapping[str, Type]]) -> Iterator[tuple[Any, Type | None]]:
    def type_of(column: syntax.Name) -> Type | None:
        types = {each.get(column.text.casefold()) for each in stored.values()} - {None}
        return types.pop() if len(types) == 1 else None

    match node:
        case syntax.Call(name, arguments) if name in _OF_ONE_TYPE:
            columns = (each.part or each.name for each in arguments if isinstance(each, syntax.Reference))
            type = next(filter(None, map(type_of, columns)), None)
            yield from ((each, type) for each in arguments)
        case syntax.Call(name, arguments) if name in _ARITHMETIC:
            yield from ((each, "float64") for each in arguments)
        case syntax.Cast(operand, type):
            yield operand, type
        case syntax.Insert(name, syntax.Values(rows), columns):
            types = [stored[name].get(each.text.casefold()) for each in columns] or list(stored[name].values())
            yield from (pair for row in rows for pair in zip(row, types, strict=False))
        case syntax.Update(name, assignments):
            yield from ((each.expression, stored[name].get(each.name.text.casefold())) for each in assignments)
        case _:
            yield from ((each, "int64") for each in _counts(node))


def _counts(node: Any) -> Sequence[Any]:
    """The operands that must be whole numbers."""
    match node:
        case syntax.Select():
            return node.limit, node.offset
        case syntax.Subscript():
            return node.items
        case syntax.Range():
            return node.start, node.stop, node.step
        case syntax.Reference():
            return (node.version,)
    return ()


def result_schema(statement: syntax.Statement, stand_ins: Any, connection: Connection) -> pa.Schema:
    """The query is bound as plain EXPLAIN binds it, with `stand_ins` for its parameters."""
    if isinstance(statement, syntax.Query):
        with suppress(Error, StageNeededError), recording_stages(), without_files(connection.engine):
            rows = as_table(_binder(connection, stand_ins).relation(statement.source))
            return arrow_schema(rows.columns, rows.outline.types)
    return _UNKNOWN


def _binder(connection: Connection, parameters: Any) -> Binder:
    return Binder(connection.database.store, connection.engine, parameters)
