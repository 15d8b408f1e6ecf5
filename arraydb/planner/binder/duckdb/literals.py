"""The values of parameters as literals, which sqlglot quotes."""

from typing import Any

import numpy as np
from sqlglot import exp

from arraydb_operators.expressions.casts import cast as our_cast
from arraydb_storage import Block
from arraydb_storage.schema.types import DURATIONS, zone_of

from ....runtime.duckdb.exchange import SQL_TYPES
from ..sql.formulas import check_exact, constant
from .tree import call, cast


def literal(value: Any) -> exp.Expr:
    if isinstance(value, bytes | bytearray | memoryview):
        return call("from_hex", exp.Literal.string(value.hex()))
    if isinstance(value, list | tuple | set) or np.ndim(value):
        return exp.Array(expressions=[literal(each) for each in value])
    bound = constant(value)
    check_exact(value)
    if bound.value is None:
        return exp.Null()
    if bound.type == "bool":
        return exp.Boolean(this=bool(bound.value))
    if bound.type.startswith(("int", "uint")) and bound.type not in DURATIONS:
        number = exp.Literal.number(int(bound.value))
        return exp.Paren(this=number) if bound.value < 0 else number
    if bound.type == "interval":
        return call("to_microseconds", exp.Literal.number(int(bound.value.astype(np.int64))))
    text = our_cast(bound, "text").evaluate(Block.dense((range(1),), {}), None).values.item()
    if bound.type == "text":
        return _text(text)
    return cast(_text(text), "TIMESTAMPTZ" if zone_of(bound.type) else SQL_TYPES[bound.type])


def _text(text: str) -> exp.Expr:
    """DuckDB's SQL cannot hold the character NUL."""
    first, *rest = map(exp.Literal.string, text.split("\0"))
    return call("concat_ws", call("chr", exp.Literal.number(0)), first, *rest) if rest else first
