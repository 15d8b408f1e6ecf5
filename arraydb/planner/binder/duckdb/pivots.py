"""A PIVOT without a list of values, whose columns depend on the data. A stage finds the values first."""

from collections.abc import Callable

from sqlglot import exp

from arraydb_operators.expressions.python_values import to_python
from arraydb_storage import LimitError

from ....runtime.duckdb.exchange import is_opaque
from ....runtime.engine import Engine
from ...logical.plans import TablePlan
from ..stages import StageNeededError, stage_rows
from .literals import literal
from .opaque_times import opaque_literal
from .tree import cast, quoted, wrap

MAX_COLUMNS = 10_000


def list_pivot_values(tree: exp.Expr, plan: Callable[[exp.Expr], TablePlan], engine: Engine, zone: str) -> None:
    """Give each key of ON its `IN (...)`. `plan` plans another query of the same streams."""
    for pivot in reversed(list(tree.find_all(exp.Pivot))):
        is_statement = pivot.args.get("this") is not None and not pivot.args.get("unpivot")
        for key in list(pivot.expressions) if is_statement else ():
            if not isinstance(key, exp.In):
                values = _values(pivot, key.unalias(), plan, engine, zone)
                if isinstance(key, exp.Binary):  # IN would bind to its last operand.
                    key = wrap(key, lambda inner: exp.Paren(this=inner))
                wrap(key, lambda inner: exp.In(this=inner, expressions=values))  # noqa: B023


def _values(
    pivot: exp.Pivot, key: exp.Expr, plan: Callable[[exp.Expr], TablePlan], engine: Engine, zone: str
) -> list[exp.Expr]:
    query = exp.Select(expressions=[key.copy(), cast(key.copy(), "TEXT")], from_=exp.From(this=pivot.this.copy()))
    query = query.distinct().where(exp.Is(this=exp.Paren(this=key.copy()), expression=exp.Null()).not_())
    clauses, above = [], pivot.parent
    while above is not None:
        clauses += [above.args["with_"]] if above.args.get("with_") else []
        above = above.parent
    if clauses:
        named = [
            each.copy()
            for clause in reversed(clauses)
            for each in clause.expressions
            if not any(x is pivot for x in each.walk())
        ]
        query.set(
            "with_",
            exp.With(expressions=named, recursive=any(each.args.get("recursive") for each in clauses))
            if named
            else None,
        )
    query.set("order", exp.Order(expressions=[exp.Ordered(this=exp.Literal.number(1))]))
    values = plan(query.limit(MAX_COLUMNS + 1))
    if (rows := stage_rows("the columns of a PIVOT", values, engine)) is None:
        raise StageNeededError
    if rows.shape[0] > MAX_COLUMNS:
        raise LimitError(f"a PIVOT passes the limit of {MAX_COLUMNS:,} columns")
    if is_opaque(type := values.outline.types[0], zone):
        texts = map(str, to_python(rows.vectors[0], type))
        return [exp.Alias(this=opaque_literal(text, type), alias=quoted(text)) for text in texts] or [exp.Null()]
    return [literal(text) for text in to_python(rows.vectors[1], "text")] or [exp.Null()]
