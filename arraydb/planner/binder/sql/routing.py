"""Deciding whether a SELECT runs on our operators or on DuckDB."""

from collections.abc import Iterator
from typing import Any

from arraydb_storage import QueryError

from ....language import syntax
from ....language.query_text import TABLE_FUNCTIONS
from ...logical.plans import Plan
from ..binder_protocol import BinderProtocol

_BETTER_ON_OUR_SIDE = frozenset({"median", "quantile", "quantile_cont", "quantile_disc", "random"})
"""Our quantiles spill to disk, which DuckDB's do not, and our random numbers follow the `seed` setting."""


class NeedsDuckDbError(QueryError):
    """Our operators cannot run this query, though nothing is known to be wrong with it."""


def prefers_duckdb(binder: BinderProtocol, select: syntax.Select) -> bool:
    """Whether the query computes something from tables alone, one of which may be large."""
    only_picks = all(isinstance(x, syntax.Star) or isinstance(x.expression, syntax.Reference) for x in select.items)
    plain = syntax.Select(select.items, select.source, limit=select.limit, offset=select.offset)
    is_bare = only_picks and select == plain and not isinstance(select.source, syntax.Join)
    operands = [] if select.source is None or select.named or is_bare else list(_operands(select.source))
    if not operands or any(map(is_query, operands)):
        return False
    relations = [binder.source(each) for each in operands]
    if any(isinstance(each, Plan) for each in relations) or all(each.quick for each in relations):
        return False
    return _BETTER_ON_OUR_SIDE.isdisjoint(_called(select))


def is_query(operand: syntax.Expression) -> bool:
    """Whether a source is SQL, as opposed to a name or an operand in our own syntax."""
    is_function = isinstance(operand, syntax.Call) and operand.name in TABLE_FUNCTIONS
    return is_function or isinstance(operand, syntax.Select | syntax.Values | syntax.QueryText)


def _operands(node: Any) -> Iterator[syntax.Expression]:
    if isinstance(node, syntax.Join):
        yield from _operands(node.left)
        yield from _operands(node.right)
    else:
        yield node.expression if isinstance(node, syntax.Aliased) else node


def _called(node: Any) -> Iterator[str]:
    pending = [node]
    for each in pending:
        pending += syntax.children(each)
        if isinstance(each, syntax.Call):
            yield each.name
