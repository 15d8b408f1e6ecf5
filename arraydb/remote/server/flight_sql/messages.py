"""The messages of FlightSql.proto and Flight.proto that the server uses, with the fields that it uses."""

from typing import TYPE_CHECKING, Any

import proto
from google.protobuf.any_pb2 import Any as Packed
from google.protobuf.message import DecodeError

from arraydb_storage import QueryError

__protobuf__ = proto.module(package="arraydb.flight_sql")
"""Not Arrow's own package, whose names another library in the process may have registered."""
_TYPE_URL = "type.googleapis.com/arrow.flight.protocol.sql."

if TYPE_CHECKING:

    class Message:
        def __init__(self, **fields: Any) -> None: ...

else:
    Message = proto.Message


class CommandGetSqlInfo(Message):
    info = proto.RepeatedField(proto.UINT32, number=1)


class CommandGetCatalogs(Message):
    pass


class CommandGetDbSchemas(Message):
    catalog = proto.Field(proto.STRING, number=1)
    db_schema_filter_pattern = proto.Field(proto.STRING, number=2)


class CommandGetTables(Message):
    catalog = proto.Field(proto.STRING, number=1)
    db_schema_filter_pattern = proto.Field(proto.STRING, number=2)
    table_name_filter_pattern = proto.Field(proto.STRING, number=3, optional=True)
    table_types = proto.RepeatedField(proto.STRING, number=4)
    include_schema = proto.Field(proto.BOOL, number=5)


class CommandGetTableTypes(Message):
    pass


class CommandStatementQuery(Message):
    query = proto.Field(proto.STRING, number=1)


class CommandStatementUpdate(Message):
    query = proto.Field(proto.STRING, number=1)


class CommandPreparedStatementQuery(Message):
    prepared_statement_handle = proto.Field(proto.BYTES, number=1)


class CommandPreparedStatementUpdate(Message):
    prepared_statement_handle = proto.Field(proto.BYTES, number=1)


CREATE_IF_MISSING = 1
APPEND_IF_EXISTS, REPLACE_IF_EXISTS = 2, 3


class TableDefinitionOptions(Message):
    if_not_exist = proto.Field(proto.INT32, number=1)
    if_exists = proto.Field(proto.INT32, number=2)


class CommandStatementIngest(Message):
    table_definition_options = proto.Field(TableDefinitionOptions, number=1)
    table = proto.Field(proto.STRING, number=2)
    schema = proto.Field(proto.STRING, number=3)
    catalog = proto.Field(proto.STRING, number=4)
    temporary = proto.Field(proto.BOOL, number=5)
    options = proto.MapField(proto.STRING, proto.STRING, number=1000)


class TicketStatementQuery(Message):
    statement_handle = proto.Field(proto.BYTES, number=1)


class DoPutUpdateResult(Message):
    record_count = proto.Field(proto.INT64, number=1)


class DoPutPreparedStatementResult(Message):
    prepared_statement_handle = proto.Field(proto.BYTES, number=1)


class ActionCreatePreparedStatementRequest(Message):
    query = proto.Field(proto.STRING, number=1)


class ActionCreatePreparedStatementResult(Message):
    prepared_statement_handle = proto.Field(proto.BYTES, number=1)
    dataset_schema = proto.Field(proto.BYTES, number=2)
    parameter_schema = proto.Field(proto.BYTES, number=3)
    is_update = proto.Field(proto.BOOL, number=4, optional=True)


class ActionClosePreparedStatementRequest(Message):
    prepared_statement_handle = proto.Field(proto.BYTES, number=1)


class CancelFlightInfoRequest(Message):
    info = proto.Field(proto.BYTES, number=1)
    """A FlightInfo, which pyarrow decodes."""


CANCELLED, NOT_CANCELLABLE = 1, 3


class CancelFlightInfoResult(Message):
    status = proto.Field(proto.INT32, number=1)


CLOSED = 1


class CloseSessionResult(Message):
    status = proto.Field(proto.INT32, number=1)


def encode(message: Message) -> bytes:
    kind: Any = type(message)
    return bytes(kind.serialize(message))


def decode(kind: Any, data: bytes) -> Any:
    try:
        return kind.deserialize(data)
    except DecodeError:
        raise QueryError(f"the request is not a valid {kind.__name__}") from None


def pack(message: Message) -> bytes:
    """Encode a message with the name of its type, as Flight SQL requires for commands, tickets and its own actions."""
    return bytes(Packed(type_url=_TYPE_URL + type(message).__name__, value=encode(message)).SerializeToString())


def unpack(data: bytes | None, *expected: type[Message]) -> Any:
    try:
        packed = Packed.FromString(data or b"")
    except DecodeError:
        packed = Packed()
    for kind in expected:
        if packed.type_url == _TYPE_URL + kind.__name__:
            return decode(kind, packed.value)
    if packed.type_url.startswith(_TYPE_URL):
        raise QueryError(f"the server does not support {packed.type_url.removeprefix(_TYPE_URL)} in this call")
    raise QueryError("the request is not one of Flight SQL")
