"""Parsing SciDB's schema literals, such as `<v: double, n: int32 DEFAULT 0> [i=0:99; j=0:99:0:10; k=0:*,10,0]`."""

from itertools import count

from sqlglot.tokenizer_core import TokenType

from arraydb_storage.errors import LimitError, suggest
from arraydb_storage.schema.definition import MAX_ORDER
from arraydb_storage.schema.types import DTYPES, NUMBERS, timestamp_type, zone_of

from .syntax import AttributeSpec, DimensionSpec, SchemaLiteral
from .token_cursor import TokenCursor

_TYPES = {name: name for name in NUMBERS} | {
    "boolean": "bool",
    "tinyint": "int8",
    "smallint": "int16",
    "int": "int32",
    "integer": "int32",
    "bigint": "int64",
    "float": "float32",
    "real": "float32",
    "double": "float64",
    "utinyint": "uint8",
    "usmallint": "uint16",
    "uinteger": "uint32",
    "ubigint": "uint64",
}
ZONED = ("timestamptz", "timestamptz_ns")
"""The names of types that a zone may follow, as in `timestamptz[Asia/Tokyo]`."""
CAST_TYPES = (
    _TYPES | {name: name for name in (*DTYPES, *ZONED)} | {"varchar": "text", "string": "text", "datetime": "timestamp"}
)


def read_type(cursor: TokenCursor, types: dict[str, str]) -> str:
    first, typed = cursor.peek(), cursor.word("a type").text
    if typed.lower() not in types:
        hint = suggest(typed[:40], types) or f"; choose from {', '.join(dict.fromkeys(types.values()))}"
        raise cursor.error(f"there is no type '{typed[:40]}' here{hint}", first)
    if typed.lower() == "double":
        cursor.accept("precision")
    if typed.lower() in ZONED:
        return f"{typed.lower()}[{_zone(cursor)}]"
    return types[typed.lower()]


def _zone(cursor: TokenCursor) -> str:
    """Read a time zone in brackets, with or without quotes. Without brackets, the zone is UTC."""
    if not cursor.accept("["):
        return "UTC"
    first, zone = cursor.peek(), ""
    while not cursor.accept("]"):
        if cursor.ended:
            raise cursor.expected("]")
        zone += cursor.take().text
    if zone_of(timestamp_type(zone)) is None:
        raise cursor.error("expected a time zone, such as Asia/Tokyo or +09:00", first)
    return zone


def schema_literal(cursor: TokenCursor) -> SchemaLiteral:
    cursor.expect("<")
    if cursor.key() == ">":
        raise cursor.expected("an attribute's name")
    attributes = cursor.items(lambda: _attribute(cursor), ">")
    cursor.expect("[")
    order = count(1)

    def dimension() -> DimensionSpec:
        if next(order) > MAX_ORDER:
            raise cursor.error(f"the schema passes the limit of {MAX_ORDER} dimensions", kind=LimitError)
        return _dimension(cursor)

    return SchemaLiteral(attributes, cursor.items(dimension, "]", (";", ",")))


def _attribute(cursor: TokenCursor) -> AttributeSpec:
    name = cursor.word("an attribute's name").text
    cursor.expect(":")
    type = read_type(cursor, CAST_TYPES)
    default: float | None = None
    not_null = _not_null(cursor)
    if cursor.at(TokenType.VAR):
        cursor.expect("default")
        if type not in NUMBERS and cursor.key() != "null":
            raise cursor.error(f"an attribute of the type {type} has no default")
        if cursor.key() in ("true", "false"):
            default = cursor.expect("true", "false") == "true"
        elif not cursor.accept("null"):
            default = cursor.number("a number or NULL")
    return AttributeSpec(name, type, default, _not_null(cursor) or not_null)


def _not_null(cursor: TokenCursor) -> bool:
    """Read `NULL` or `NOT NULL`, if either is there. SciDB writes it before DEFAULT, and SQL often after."""
    if cursor.accept("not"):
        cursor.expect("null")
        return True
    cursor.accept("null")
    return False


def _dimension(cursor: TokenCursor) -> DimensionSpec:
    first, name = cursor.peek(), cursor.word("a dimension's name").text
    cursor.expect("=")
    low = cursor.integer("the first coordinate")
    cursor.expect(":")
    high = _integer_or_star(cursor, "the last coordinate")
    overlap, chunk = 0, None
    if cursor.accept(":"):
        overlap = cursor.integer("the overlap")
        chunk = _integer_or_star(cursor, "the chunk length") if cursor.accept(":") else None
    elif _comma_within_dimension(cursor):
        chunk = _integer_or_star(cursor, "the chunk length")
        overlap = cursor.integer("the overlap") if _comma_within_dimension(cursor) else 0

    if overlap:
        hint = f"write {name}={low}:{'*' if high is None else high}:0:<chunk length>"
        raise cursor.error(f"dimension '{name}' has an overlap of {overlap}, which is not supported; {hint}", first)
    if high is not None and high < low - 1:  # `0:-1` is how a dimension of no length is written.
        raise cursor.error(f"dimension '{name}' ends at {high}, before it starts at {low}", first)
    if chunk is not None and chunk < 1:
        raise cursor.error(f"dimension '{name}' needs a positive chunk length, not {chunk}", first)
    return DimensionSpec(name, low, high, chunk)


def _integer_or_star(cursor: TokenCursor, what: str) -> int | None:
    return None if cursor.accept("*") else cursor.integer(what)


def _comma_within_dimension(cursor: TokenCursor) -> bool:
    """Pass over a comma, unless it leads to the next dimension's name."""
    return not (cursor.at(TokenType.VAR, 1) or cursor.at(TokenType.IDENTIFIER, 1)) and cursor.accept(",")
