"""Connections to DuckDB that can reach nothing but the streams they are given, and its errors as ours."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from arraydb_storage import CancelledError, DataError, Error, InputOutputError, LimitError, QueryError

if TYPE_CHECKING:
    import pyarrow

Connection = duckdb.DuckDBPyConnection
LEAST_MEMORY = 64_000_000
"""DuckDB gets this much beside its share of the memory limit."""

_CONFINED = {
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_FOR_EACH_CONNECTION = "SET enable_progress_bar = false; SET errors_as_json = true"
_KINDS: list[tuple[type[Exception] | tuple[type[Exception], ...], type[Error]]] = [
    (duckdb.InterruptException, CancelledError),
    (duckdb.OutOfMemoryException, LimitError),
    (duckdb.IOException, InputOutputError),
    ((duckdb.DataError, duckdb.InvalidInputException), DataError),
]


class DuckDbSyntaxError(QueryError):
    """Its position is an offset in the text that DuckDB was given."""


def connect(
    memory: int = LEAST_MEMORY,
    threads: int = 1,
    spill_folder: Path | None = None,
    zone: str = "UTC",
    frugal: bool = False,
) -> Connection:
    """An empty database in memory. Its settings are locked, and it has no access to files, URLs or extensions.

    If it is `frugal`, it ranks the rows of each group by a sort, since its quicker way cannot spill.
    """
    limits: dict[str, Any] = {
        "memory_limit": f"{memory}B",
        "threads": threads,
        "temp_directory": str(spill_folder or ""),
    }
    connection = duckdb.connect(config={**_CONFINED, **limits})
    if frugal:
        connection.execute("SET GLOBAL disabled_optimizers = 'top_n_window_elimination'")
    connection.execute("SET GLOBAL TimeZone = ?", [zone])
    settings = "error_on_division_by_zero = false", "enable_external_access = false"
    connection.execute("; ".join(f"SET GLOBAL {setting}" for setting in settings))
    connection.execute(_FOR_EACH_CONNECTION)
    connection.execute("SET allowed_configs = ['enable_progress_bar', 'errors_as_json']; SET lock_configuration = true")
    return connection


def cursor_of(database: Connection) -> Connection:
    """Another connection to the same instance. What is registered on it is its own."""
    connection = database.cursor()
    connection.execute(_FOR_EACH_CONNECTION)
    return connection


@cache
def _for_planning() -> Connection:
    return connect()


_inherited: list[Connection] = []


def _forget_in_child() -> None:
    """A forked child must neither use nor close its parent's connection."""
    if _for_planning.cache_info().currsize:
        _inherited.append(_for_planning())
        _for_planning.cache_clear()


os.register_at_fork(after_in_child=_forget_in_child)


@contextmanager
def planning() -> Iterator[Connection]:
    """A connection for parsing and for finding types."""
    with our_errors(), closing(cursor_of(_for_planning())) as connection:
        yield connection


def check_syntax(text: str) -> None:
    """Raise `DuckDbSyntaxError` if DuckDB cannot parse this. sqlglot accepts much that is wrong."""
    with planning() as connection:
        connection.extract_statements(text)


@cache
def function_names(*kinds: str) -> frozenset[str]:
    """The names of DuckDB's functions of some kinds: "scalar", "macro", "aggregate" or "window"."""
    with planning() as connection:
        query = "SELECT function_name FROM duckdb_functions() WHERE function_type IN ?"
        return frozenset(name for (name,) in connection.execute(query, [list(kinds)]).fetchall())


@contextmanager
def our_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise _translated(error) from None


def result_batches(connection: Connection, sql: str, rows: int) -> Iterator["pyarrow.RecordBatch"]:
    """Run a query. Arrow turns an error that comes after the query has begun into an `OSError`, which this undoes."""
    try:
        yield from connection.sql(sql).to_arrow_reader(rows)
    except OSError as error:
        kind = str(error).partition(" Error: ")[0].title().replace(" ", "").replace("Io", "IO")
        raise getattr(duckdb, f"{kind}Exception", duckdb.Error)(str(error)) from None


def _translated(error: duckdb.Error) -> Error:
    text = str(error)
    try:
        details = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        message = str(details["exception_message"])
    except (ValueError, KeyError):
        details, message = {}, text.partition("Error: ")[2] or text
    # Later lines list candidates by their placeholders, or advise settings that are not the user's to change.
    message = message.partition("\n")[0].rstrip("!. ")
    message = message[:1].lower() + message[1:] if message[1:2].islower() else message
    if isinstance(error, duckdb.ParserException):
        syntax_error = DuckDbSyntaxError(message)
        syntax_error.position = int(details["position"]) if "position" in details else None
        return syntax_error
    kind = next((ours for theirs, ours in _KINDS if isinstance(error, theirs)), QueryError)
    return kind(f"the query does not fit in memory ({message}); raise memory_limit" if kind is LimitError else message)
