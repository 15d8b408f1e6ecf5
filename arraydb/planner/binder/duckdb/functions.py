"""DuckDB's scalar functions inside our own formulas, so that a query that uses one can stay an array."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
from sqlglot import exp

from arraydb_operators.expressions.casts import folded
from arraydb_operators.expressions.nodes import Constant, Expression, Mask, with_nulls
from arraydb_operators.expressions.texts import check_length
from arraydb_operators.kernels.fillers import filler
from arraydb_operators.relational.tables.arrow import from_arrow, to_arrow
from arraydb_operators.relational.tables.keys import group_numbers
from arraydb_storage import Block, QueryError, Vector
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from ....runtime.duckdb.connection import planning
from ....runtime.duckdb.exchange import SQL_TYPES, from_duckdb, result_column
from ....runtime.duckdb.running import Stream, stream_schema
from ..sql.routing import NeedsDuckDbError
from . import guard
from .literals import literal
from .tree import call, cast, quoted, sql_of

_OPERATORS = {"is like": "like_escape", "is ilike": "ilike_escape"}
_NOT_OF_VALUES = frozenset({"alias", "columns", "regexp_split_to_table", "try", "unlist", "unnest", "unpack"})
"""These look like scalar functions, but act on their argument's syntax, or make several rows."""
_TABLE = "arguments"


@dataclass(frozen=True)
class DuckDbFunction(Expression):
    """Where an argument is text, the function is computed once for each distinct row of arguments in a block."""

    sql: str
    """The call, in which the operands are the columns 0, 1 and so on."""

    def evaluate(self, block: Block, active: Mask) -> Vector:
        vectors = [operand.evaluate(block, active) for operand in self.operands]
        shape = np.broadcast_shapes(*(np.shape(part) for vector in vectors for part in vector if part is not None))
        wanted = np.ones(shape, bool) if active is None else _wanted(active, shape)
        rows = Block((int(wanted.sum()),), {at: each.pick(shape, wanted) for at, each in enumerate(vectors)})
        values, null = filler(shape, self.type), np.zeros(shape, bool)
        if rows.shape[0]:
            numbers = np.arange(rows.shape[0])
            if any(operand.type == "text" for operand in self.operands):
                numbers, examples = group_numbers(rows, range(len(vectors)))
                rows = rows.pick(examples)
            found = self._computed(rows).pick(rows.shape, numbers)
            values[wanted], null[wanted] = found.values, False if found.null is None else found.null
        return with_nulls(values, null)

    def _computed(self, rows: Block) -> Vector:
        columns = {str(at): to_arrow(rows.vectors[at], each.type) for at, each in enumerate(self.operands)}
        with planning() as connection:
            connection.register(_TABLE, pa.table(columns))
            (column,) = from_duckdb(connection.sql(f"SELECT {self.sql} FROM {_TABLE}").to_arrow_table(), [self.type])
        found = from_arrow(column, self.type)
        if self.type == "text":
            check_length(max(map(len, found.values), default=0))
        return found


def _wanted(active: Values, shape: tuple[int, ...]) -> Values:
    """Which of the broadcast values some active cell uses. Only those may cause an error."""
    active = np.broadcast_to(active, np.broadcast_shapes(np.shape(active), shape))
    padded = (1,) * (active.ndim - len(shape)) + shape
    return np.asarray(active.any(tuple(axis for axis, side in enumerate(padded) if side == 1))).reshape(shape)


def duckdb_function(name: str, operands: Sequence[Expression]) -> Expression:
    """Raises `NeedsDuckDbError` unless it is a scalar function of types that both sides have."""
    if name in _NOT_OF_VALUES:
        raise NeedsDuckDbError(f"the function '{name}' can stand only in a query")
    if not operands or any(each.type not in (*SQL_TYPES, "null") or each.type == "interval" for each in operands):
        raise NeedsDuckDbError(
            f"the function '{name}' cannot take {', '.join(each.type for each in operands) or 'nothing'} here"
        )
    # Constants are written out, since some functions need them to be. One operand stays a column, to give the rows.
    varying = [each for each in operands if not isinstance(each, Constant)] or [Constant("bool", True)]
    arguments = [
        _constant(each) if isinstance(each, Constant) else exp.Column(this=quoted(str(varying.index(each))))
        for each in operands
    ]
    tree = call(_OPERATORS[name], *arguments, exp.Literal.string("")) if name in _OPERATORS else call(name, *arguments)
    guard.check_functions(tree)
    try:
        type, sql = _result(sql_of(tree), tuple(each.type for each in varying))
    except NeedsDuckDbError:
        guard.check_known(tree)
        raise
    return folded(DuckDbFunction(type, sql, operands=tuple(varying), may_be_null=True))


def _constant(constant: Constant) -> exp.Expr:
    if constant.value is None:
        return exp.Null() if constant.type == "null" else cast(exp.Null(), SQL_TYPES[constant.type])
    return literal(constant.value)


@lru_cache(256)
def _result(sql: str, types: tuple[Type, ...]) -> tuple[Type, str]:
    """Selecting a column beside the call refuses aggregates."""
    try:
        with planning() as connection:
            connection.register(_TABLE, Stream(stream_schema(list(map(str, range(len(types)))), types, "UTC")))
            given = connection.sql(f'SELECT {sql}, "0" FROM {_TABLE}').types[0]
    except QueryError as error:
        raise NeedsDuckDbError(str(error)) from None
    if given.id in ("list", "array", "struct", "map", "union", "blob", "time", "interval", "timestamp with time zone"):
        raise NeedsDuckDbError(f"an array cannot hold {given}")
    return result_column(given, sql, "UTC")
