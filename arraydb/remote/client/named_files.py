"""Finding the files that a script names. A client opens no other files, whatever its server asks for."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from arraydb_storage import Error

from ...language import syntax
from ...language.afl_statements import as_statement
from ...language.parser import parse
from ...planner.binder.afl import AFL
from ...planner.binder.names import Parameters
from ...planner.binder.operator_table import ARRAY_OPTIONS, OPERATORS
from ...planner.binder.sql.file_functions import FILE_FUNCTIONS
from ...planner.binder.statement_binder import Binder
from ...runtime.engine import Engine


def named_files(text: str, parameters: Parameters, engine: Engine) -> tuple[set[str], set[str]]:
    """Return the paths that the script reads, and the paths that it writes."""
    binder, read, written = Binder(None, engine, parameters), set[str](), set[str]()  # type: ignore[arg-type]
    for statement in map(as_statement, parse(text)):
        if isinstance(statement, syntax.Explain):
            statement = statement.statement
        for node in _in_place_of_arrays(statement):
            read.update(_paths(node, binder))
        if isinstance(statement, syntax.CopyTo):
            written.update(_paths(statement.path, binder))
    return read, written


def _in_place_of_arrays(node: Any) -> Iterator[Any]:
    """Yield the nodes that stand where an array is expected. Text in such a place is a path."""
    match node:
        case syntax.CopyFrom(_, path):
            yield path
        case syntax.SetLabels(values=table, keyed=True):
            yield table
        case syntax.Join(left, right):
            yield from (left, right)
        case syntax.Call(name, arguments, options) if _is_operator(name):
            yield from (*arguments, *map(options.get, ("init", *ARRAY_OPTIONS)))
        case syntax.QueryText(sources=sources):
            yield from sources
        case syntax.Select(named=named):
            yield from named
    yield getattr(node, "source", None)
    for child in syntax.children(node):
        yield from _in_place_of_arrays(child)


def _paths(node: Any, binder: Binder) -> Iterator[str]:
    if isinstance(node, syntax.Aliased | syntax.List):
        for item in node.items if isinstance(node, syntax.List) else [node.expression]:
            yield from _paths(item, binder)
    elif node is not None and _is_constant(node):
        with suppress(Error):
            value = binder.value(node)
            yield from (
                each for each in (value if isinstance(value, list | tuple) else [value]) if isinstance(each, str)
            )


def _is_operator(name: str) -> bool:
    return name in OPERATORS or name in AFL or name in FILE_FUNCTIONS


def _is_constant(node: Any) -> bool:
    """Whether the node can be evaluated without the database and without opening a file."""
    if isinstance(node, syntax.Reference | syntax.Select | syntax.Values | syntax.Subscript | syntax.Join):
        return False
    if isinstance(node, syntax.QueryText | syntax.Describe):
        return False
    is_operator = isinstance(node, syntax.Call) and _is_operator(node.name)
    return not is_operator and all(map(_is_constant, syntax.children(node)))
