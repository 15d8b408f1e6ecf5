"""What a query may ask of DuckDB. Its connection is locked too, so this is the first of two barriers."""

import re
from difflib import get_close_matches

from sqlglot import exp

from arraydb_operators.expressions.functions import FUNCTIONS
from arraydb_operators.relational.aggregates.functions import AGGREGATES
from arraydb_storage import QueryError
from arraydb_storage.errors import suggest

from ....language.query_text import TABLE_FUNCTIONS
from ....runtime.duckdb.connection import function_names
from .tree import function_name

_REACHES_OUTSIDE = re.compile(
    r"current_(?!date|time|local).*|(duckdb|pg|pragma|has|inet|txid|session|json_(de)?serialize)_.*|.*_description"
    r"|getvariable|getenv|setseed|(next|curr|set)val|sleep_ms|write_log|in_search_path|get_block_size|format_type"
    r"|version|user|stats"
)
"""The functions that read or change DuckDB's settings, catalog or process."""


def check_functions(tree: exp.Expr) -> None:
    for node in tree.walk():
        if _REACHES_OUTSIDE.fullmatch(name := function_name(node)):
            raise QueryError(f"the function '{name}' is not supported")
        if isinstance(node, exp.Command | exp.Describe | exp.Into | exp.DML | exp.DDL):
            raise QueryError(f"a query cannot hold {node.key.upper()}")


def check_table(table: exp.Table) -> None:
    """It must be a plain name, or a call of one of the few table functions."""
    is_allowed = isinstance(table.this, exp.Identifier) or function_name(table.this) in TABLE_FUNCTIONS
    if not is_allowed or table.args.get("db") or table.args.get("when"):
        raise QueryError(f"'{table.this.name}' cannot stand for a table")


def scalar_functions() -> list[str]:
    return [
        name for name in function_names("scalar", "macro") if not (name[0] == "_" or _REACHES_OUTSIDE.fullmatch(name))
    ]


def check_known(tree: exp.Expr) -> None:
    """Name a function that does not exist. DuckDB's own message would suggest internal functions and extensions."""
    known = function_names("scalar", "macro", "aggregate", "window") | TABLE_FUNCTIONS | {*FUNCTIONS, *AGGREGATES}
    for node in tree.find_all(exp.Anonymous):
        if (name := function_name(node)) not in known:
            offered = [each for each in sorted(known) if each.isidentifier() and not _REACHES_OUTSIDE.fullmatch(each)]
            near = get_close_matches(name, offered, cutoff=0.75)
            raise QueryError(f"there is no function '{name}'{suggest(name, near)}")
