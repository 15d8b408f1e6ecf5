"""Times that cross to DuckDB as structs, where they meet text. DuckDB would read and print the struct, not the time."""

import re
from collections.abc import Iterable

import numpy as np
from sqlglot import exp

from arraydb_operators.expressions.casts import cast as our_cast
from arraydb_storage import Block, QueryError
from arraydb_storage.schema.types import Type

from ....runtime.duckdb.exchange import is_opaque
from ..sql.formulas import constant
from .meanings import Types, operands
from .tree import cast, function_name, quoted

_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Between, exp.In)
_PRINT = frozenset({"concat", "concat_ws", "format", "printf", "string_agg", "group_concat", "listagg", "to_json"})


def adapt_opaque_times(tree: exp.Expr, columns: Iterable[tuple[str, Type]], zone: str) -> None:
    """Parse the text that is compared with such a time, and refuse to turn such a time into text."""
    types = Types(tree, columns)
    for node in list(tree.walk()):
        is_printed = isinstance(node, exp.DPipe) or function_name(node) in _PRINT
        is_printed |= isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.TEXT_TYPES)
        for each in operands(node) if is_printed or isinstance(node, _COMPARISONS) else ():
            each = each.this if isinstance(each, exp.Order) else each
            type = types.of(each.expressions[0] if isinstance(each, exp.Distinct) else each)
            if type is None or not is_opaque(type, zone):
                continue
            if is_printed:
                raise QueryError(f"a {type} cannot become text here; cast it in a subquery of its own array or table")
            for text in [other for other in operands(node) if other.is_string]:
                text.replace(opaque_literal(text.name, type))


def explain_opaque_time(error: QueryError) -> None:
    """If DuckDB has refused such a struct, raise an error that names the time and the way out."""
    if found := re.search(r'STRUCT\("?((?:timestamp|interval)\S*?)"? BIGINT\)', str(error)):
        raise QueryError(
            f"this query can only compare, sort and group a {found[1]}; compute from it in a subquery of its own "
            "array or table, and give a window's frame in ROWS"
        ) from None


def opaque_literal(text: str, type: Type) -> exp.Expr:
    value = our_cast(constant(text), type).evaluate(Block.dense((range(1),), {}), None).values
    count = cast(exp.Literal.number(np.asarray(value).astype(np.int64).item()), "BIGINT")
    return exp.Struct(expressions=[exp.PropertyEQ(this=quoted(type), expression=count)])
