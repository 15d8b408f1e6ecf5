"""Bulk ingest: a table becomes an array, or more cells of one."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyarrow as pa

from arraydb_operators.run import Run
from arraydb_operators.tables.arrow import our_type
from arraydb_storage import ConflictError, NotFoundError, QueryError
from arraydb_storage.types import NUMBERS

from ...array import Array
from ...connection import Connection
from ...formats.columnar import long_form
from ...planner.operands import matching
from ...planner.tables import TablePlan, given_table
from . import messages
from .messages import CommandStatementIngest
from .upload import Upload

_ROW = "row"
_PREFIX = "arraydb."


def check_target(command: CommandStatementIngest, connection: Connection) -> Array | None:
    """The array that has the name, if the command allows for that."""
    name, wishes = command.table, command.table_definition_options
    if command.temporary or command.catalog or command.schema:
        raise QueryError("there are no catalogs, schemas or temporary tables; ingest under a plain name")
    if name not in connection:
        if wishes.if_not_exist != messages.CREATE_IF_MISSING:
            raise NotFoundError(f"there is no array '{name}' to append to")
        return None
    if not isinstance(target := connection[name], Array):
        raise ConflictError(f"'{name}' is a model; choose another name")
    if wishes.if_exists not in (messages.APPEND_IF_EXISTS, messages.REPLACE_IF_EXISTS):
        raise ConflictError(f"the array '{name}' already exists; append to it, replace it or choose another name")
    return target


def ingest(command: CommandStatementIngest, upload: Upload, connection: Connection) -> None:
    target, options = check_target(command, connection), _options(command, upload.schema)
    columns = upload.schema.names
    counter = next(name for extra in range(len(columns) + 1) if not matching(name := _ROW + "_" * extra, columns))
    if target is not None and command.table_definition_options.if_exists == messages.APPEND_IF_EXISTS:
        _append(target, upload, counter)
        return
    if "dims" not in options and target is not None and all(matching(name, columns) for name in target.dims):
        options = {"dims": target.dims, "default": target.schema.attributes[0].default, **options}
    if "dims" in options:
        rows = _rows(upload)
    else:
        # Text and times can only be dimensions, and numbering the rows keeps equal ones apart.
        labelled = [each.name for each in upload.schema if our_type(each.type) not in NUMBERS]
        rows, options["dims"] = _rows(upload, counter), [counter, *labelled]
        if len(labelled) == len(columns):
            options.setdefault("aggregate", "count")
    connection.create(command.table, rows, replace=target is not None, **{"default": None, **options})


def _append(target: Array, upload: Upload, counter: str) -> None:
    schema = target.schema
    places = [*schema.dims, *(each.name for each in schema.attributes)]
    if extra := [name for name in upload.schema.names if not matching(name, places)]:
        raise QueryError(f"'{target.name}' has no place for the column '{extra[0]}'; it has {', '.join(places)}")
    numbered = next((each for each in schema.dimensions if each.name == counter), None)
    if upload.rows:
        target.append(_rows(upload, counter, numbered.start + numbered.length) if numbered else _rows(upload))


def _options(command: CommandStatementIngest, schema: pa.Schema) -> dict[str, Any]:
    """ADBC sends no options with the command, so they may also come in the metadata of the table's schema."""
    metadata = {key.decode(errors="replace"): value for key, value in (schema.metadata or {}).items()}
    given = {key.removeprefix(_PREFIX): value for key, value in metadata.items() if key.startswith(_PREFIX)}
    options = {}
    for name, text in {**given, **command.options}.items():
        if name not in ("dims", "default", "aggregate", "chunks"):
            raise QueryError(f"ingest has no option '{name}'; it takes dims, default, aggregate and chunks")
        try:
            options[name] = json.loads(text)
        except ValueError:
            raise QueryError(f'the ingest option {name} must be JSON, such as ["i", "j"], 0 or "sum"') from None
    return options


def _rows(upload: Upload, counter: str | None = None, start: int = 0) -> TablePlan:
    """With a last column `counter`, if given, which numbers them from `start`."""
    schema = pa.schema([*upload.schema, *([(counter, pa.int64())] if counter else [])])

    def read(numbers: Sequence[int], run: Run) -> Iterator[pa.RecordBatch]:
        first = start
        for batch in upload.batches():
            if counter:
                batch = batch.append_column(counter, pa.array(np.arange(first, first := first + len(batch))))
            yield batch.select(numbers or [0])

    contents = long_form(schema, read, nullcontext)
    return given_table("the upload", contents.names, contents.table)
