"""Deciding whether a SELECT runs on our operators or on DuckDB."""

from collections.abc import Iterator
from typing import Any

from arraydb_storage import QueryError

from ....language import syntax
from ...logical.plans import TablePlan
from ..binder_protocol import BinderProtocol

_BETTER_ON_OUR_SIDE = frozenset({"median", "quantile", "quantile_cont", "quantile_disc", "random"})
"""Our quantiles spill to disk, which DuckDB's do not, and our random numbers follow the `seed` setting."""


class NeedsDuckDbError(QueryError):
    """Our operators cannot run this query, though nothing is known to be wrong with it."""


def prefers_duckdb(binder: BinderProtocol, select: syntax.Select) -> bool:
    """Whether the query computes something from tables alone, one of which may be large."""
    if select.source is None or select.named or select == syntax.Select(source=select.source):
        return False if not isinstance(select.source, syntax.Join) or select.named else _of_large_tables(binder, select)
    return _of_large_tables(binder, select) and not any(name in _BETTER_ON_OUR_SIDE for name in _called(select))


def _of_large_tables(binder: BinderProtocol, select: syntax.Select) -> bool:
    operands = list(_operands(select.source))
    if any(isinstance(each, syntax.Select | syntax.Values | syntax.QueryText) for each in operands):
        return False
    relations = [binder.source(each) for each in operands]
    tables = [each for each in relations if isinstance(each, TablePlan)]
    return len(tables) == len(relations) and not all(each.quick for each in tables)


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
