"""Bulk ingest: storing a table that a driver uploads as a new array, or appending it to an existing one."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyarrow as pa

from arraydb_operators.relational.tables.arrow import our_type
from arraydb_operators.relational.tables.decimals import Bounds
from arraydb_operators.runtime.run import Run
from arraydb_storage import Attribute, ConflictError, Dimension, NotFoundError, QueryError, Schema
from arraydb_storage.grid import automatic_chunks
from arraydb_storage.schema.definition import MAX_ORDER
from arraydb_storage.schema.types import NUMBERS

from ....api.array import Array
from ....api.connection import Connection
from ....formats.arrow.long_form import decimal_bounds, long_form
from ....modes import matching
from ....planner.binder.to_array import columns_for, into_schema
from ....planner.logical.plans import Plan, TablePlan
from ....planner.logical.scans import GivenTable
from ....runtime.engine import Engine
from . import messages
from .messages import CommandStatementIngest
from .upload_spool import Upload

_PREFIX = "arraydb."


def check_target(command: CommandStatementIngest, connection: Connection) -> str | None:
    """Return "array" or "table" if one has that name. Raise if the command's options do not allow for the case."""
    name, wishes = command.table, command.table_definition_options
    if command.temporary or command.catalog or command.schema:
        raise QueryError("there are no catalogs, schemas or temporary tables; ingest under a plain name")
    if name not in connection:
        if wishes.if_not_exist != messages.CREATE_IF_MISSING:
            raise NotFoundError(f"there is no array '{name}' to append to")
        return None
    if (kind := connection.database.find(name)[1]) not in ("array", "table"):
        raise ConflictError(f"'{name}' is a {kind}; choose another name")
    if wishes.if_exists not in (messages.APPEND_IF_EXISTS, messages.REPLACE_IF_EXISTS):
        raise ConflictError(f"the {kind} '{name}' already exists; append to it, replace it or choose another name")
    return kind


def ingest(command: CommandStatementIngest, upload: Upload, connection: Connection) -> None:
    kind, options = check_target(command, connection), _options(command, upload.schema)
    columns, appends = upload.schema.names, command.table_definition_options.if_exists == messages.APPEND_IF_EXISTS
    if kind == "table" and appends:
        name, *names = (
            '"{}"'.format(each.replace('"', '""')) for each in (connection.database.find(command.table)[0], *columns)
        )
        connection.sql(f"INSERT INTO {name} ({', '.join(names)}) FROM ?", [_rows(upload)])
        return
    if kind == "table" or not (kind or options or _can_be_numbered(upload)):
        connection.create(command.table, _rows(upload), replace=kind is not None, **options)
        return
    target: Array | None = connection[command.table] if kind else None
    if target is not None and appends:
        _append(target, upload)
        return
    if "dims" not in options and target is not None and all(matching(name, columns) for name in target.dims):
        options = {"dims": target.dims, "default": target.schema.attributes[0].default, **options}
    rows = _rows(upload) if "dims" in options else _numbered(upload, connection.engine)
    connection.create(command.table, rows, replace=target is not None, **{"default": None, **options})


def _can_be_numbered(upload: Upload) -> bool:
    """An array has few dimensions, and their labels are never NULL."""
    types = [our_type(each) for each in upload.schema.types]
    labels = [number for number, type in enumerate(types) if type not in NUMBERS]
    if len(labels) >= MAX_ORDER:
        return False
    return not any(batch.column(number).null_count for batch in upload.batches() for number in labels)


def _numbered(upload: Upload, engine: Engine) -> Plan:
    """Make an array of rows without `dims`.

    Text and times become dimensions, and a row number keeps equal rows apart.
    """
    rows = _rows(upload, first=0)
    types = dict(zip(rows.columns, rows.outline.types, strict=True))
    dims = [rows.columns[len(upload.schema)], *(name for name, type in types.items() if type not in NUMBERS)]
    schema = Schema(
        tuple(Dimension(name, 0, unbounded=True) for name in dims),
        tuple(Attribute(name, type) for name, type in types.items() if name not in dims),
        automatic_chunks([None] * len(dims)),
        automatic=True,
    )
    return into_schema(rows, columns_for(rows, schema), schema, None, engine, empty=True)


def _append(target: Array, upload: Upload) -> None:
    schema = target.schema
    places = [*schema.dims, *(each.name for each in schema.attributes)]
    if extra := [name for name in _rows(upload).columns if not matching(name, places)]:
        raise QueryError(f"'{target.name}' has no place for the column '{extra[0]}'; it has {', '.join(places)}")
    numbered = next((each for each in schema.dimensions if each.name == _unused("row", upload.schema.names)), None)
    if upload.rows:
        target.append(_rows(upload, numbered.start + numbered.length if numbered else None))


def _options(command: CommandStatementIngest, schema: pa.Schema) -> dict[str, Any]:
    """Return the ingest options.

    ADBC sends none with the command, so they may also be in the metadata of the table's schema.
    """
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


def _unused(name: str, columns: list[str]) -> str:
    while matching(name, columns):
        name += "_"
    return name


def _rows(upload: Upload, first: int | None = None) -> TablePlan:
    """Return the upload as a table.

    With `first`, add a column of row numbers from there, and a column of ones if no other column is numeric.
    """
    added = [] if first is None else ["row"]
    added += ["count"] if added and not any(our_type(each.type) in NUMBERS for each in upload.schema) else []
    schema = pa.schema([*upload.schema, *((_unused(name, upload.schema.names), pa.int64()) for name in added)])

    def read(numbers: Sequence[int], run: Run) -> Iterator[pa.RecordBatch]:
        start = first or 0
        for batch in upload.batches():
            more = np.arange(start, start := start + len(batch)), np.ones(len(batch), np.int64)
            yield pa.record_batch([*batch.columns, *more[: len(added)]], schema).select(numbers or [0])

    def bounds(number: int) -> Bounds | None:
        return decimal_bounds(batch.column(number) for batch in upload.batches())

    contents = long_form(schema, read, nullcontext, bounds)
    return GivenTable("the upload", contents.names, contents.table)
