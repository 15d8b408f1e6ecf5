"""Flight SQL's metadata commands, which list the arrays and models and the server's capabilities.

Names are never qualified in our SQL, so there is one catalog with one schema, both without a name.
"""

from contextlib import suppress
from importlib.metadata import version
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arraydb_storage import NotFoundError

from ....api.connection import Connection
from . import messages

COMMANDS = (
    messages.CommandGetCatalogs,
    messages.CommandGetDbSchemas,
    messages.CommandGetTables,
    messages.CommandGetTableTypes,
    messages.CommandGetSqlInfo,
)
_TABLE_TYPES = {"model": "MODEL", "array": "TABLE", "table": "TABLE", "view": "VIEW"}
_INFO_VALUES = {
    "string_value": pa.string(),
    "bool_value": pa.bool_(),
    "bigint_value": pa.int64(),
    "int32_bitmask": pa.int32(),
    "string_list": pa.list_(pa.string()),
    "int32_to_int32_list_map": pa.map_(pa.int32(), pa.list_(pa.int32())),
}


def listing(command: messages.Message, connection: Connection, read_only: bool) -> pa.Table:
    match command:
        case messages.CommandGetSqlInfo():
            return _sql_info(list(command.info), read_only)
        case messages.CommandGetTables():
            return _tables(command, connection)
        case messages.CommandGetDbSchemas():
            schema = pa.schema([("catalog_name", pa.string()), _required("db_schema_name")])
            return _table(schema, [("", "")] if _is_ours(command) else [])
        case messages.CommandGetTableTypes():
            return _table(
                pa.schema([_required("table_type")]), [(each,) for each in dict.fromkeys(_TABLE_TYPES.values())]
            )
    return _table(pa.schema([_required("catalog_name")]), [("",)])


def _tables(command: messages.CommandGetTables, connection: Connection) -> pa.Table:
    fields = [("catalog_name", pa.string()), ("db_schema_name", pa.string())]
    fields += [_required("table_name"), _required("table_type")]
    pattern = command.table_name_filter_pattern or "%"
    rows = []
    for name in sorted(connection) if _is_ours(command) else ():
        with suppress(NotFoundError):  # It may be dropped meanwhile.
            type = _TABLE_TYPES[connection.database.find(name)[1]]
            if _is_like(name, pattern) and type in (command.table_types or [type]):
                rows.append(("", "", name, type, *([_columns(name, connection)] if command.include_schema else [])))
    return _table(pa.schema(fields + [_required("table_schema", pa.binary())] * command.include_schema), rows)


def _columns(name: str, connection: Connection) -> bytes:
    quoted = name.replace('"', '""')
    return bytes(connection.sql(f'FROM "{quoted}"').to_arrow_reader().schema.serialize())


def _is_ours(command: messages.CommandGetDbSchemas | messages.CommandGetTables) -> bool:
    return not command.catalog and _is_like("", command.db_schema_filter_pattern)


def _is_like(name: str, pattern: str) -> bool:
    return bool(pc.match_like(name, pattern).as_py())


def _sql_info(wanted: list[int], read_only: bool) -> pa.Table:
    known: dict[int, tuple[str, Any]] = {
        0: ("string_value", "arraydb"),  # FLIGHT_SQL_SERVER_NAME
        1: ("string_value", version("arraydb")),  # FLIGHT_SQL_SERVER_VERSION
        2: ("string_value", pa.__version__),  # FLIGHT_SQL_SERVER_ARROW_VERSION
        3: ("bool_value", read_only),  # FLIGHT_SQL_SERVER_READ_ONLY
        4: ("bool_value", True),  # FLIGHT_SQL_SERVER_SQL
        5: ("bool_value", False),  # FLIGHT_SQL_SERVER_SUBSTRAIT
        8: ("int32_bitmask", 0),  # FLIGHT_SQL_SERVER_TRANSACTION: none
        9: ("bool_value", True),  # FLIGHT_SQL_SERVER_CANCEL
        10: ("bool_value", True),  # FLIGHT_SQL_SERVER_BULK_INGESTION
        11: ("bool_value", False),  # FLIGHT_SQL_SERVER_INGEST_TRANSACTIONS_SUPPORTED
        500: ("bool_value", False),  # SQL_DDL_CATALOG
        501: ("bool_value", False),  # SQL_DDL_SCHEMA
        502: ("bool_value", True),  # SQL_DDL_TABLE
        504: ("string_value", '"'),  # SQL_IDENTIFIER_QUOTE_CHAR
        506: ("bool_value", True),  # SQL_ALL_TABLES_ARE_SELECTABLE
    }
    chosen = {number: each for number, each in known.items() if number in wanted or not wanted}
    members: dict[str, list[Any]] = {name: [] for name in _INFO_VALUES}
    kinds, offsets = [], []
    for member, value in chosen.values():
        kinds.append(list(members).index(member))
        offsets.append(len(members[member]))
        members[member].append(value)
    children = [pa.array(members[name], type) for name, type in _INFO_VALUES.items()]
    values = pa.UnionArray.from_dense(pa.array(kinds, "int8"), pa.array(offsets, "int32"), children, list(members))
    schema = pa.schema([_required("info_name", pa.uint32()), _required("value", values.type)])
    return pa.table([pa.array(chosen, "uint32"), values], schema)


def _required(name: str, type: pa.DataType | str = "string") -> pa.Field:
    return pa.field(name, type, nullable=False)


def _table(schema: pa.Schema, rows: list[Any]) -> pa.Table:
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
