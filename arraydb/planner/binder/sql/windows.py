"""Aggregates with OVER: each partition's total is computed once, and looked up from each of its rows."""

from collections.abc import Sequence
from dataclasses import replace

from arraydb_operators.expressions.nodes import Expression
from arraydb_operators.relational.aggregates.functions import Aggregate
from arraydb_operators.relational.joins.lookup import Link
from arraydb_operators.relational.joins.table_lookup import Matched
from arraydb_operators.relational.tables.table import row_bytes
from arraydb_storage import Block, LimitError

from ....runtime.engine import Engine
from ...logical.cells import AggregateCells, Kept
from ...logical.plans import Plan
from ...logical.rows import Limit
from ..stages import Pending, stage_rows
from .formulas import WindowCall
from .grouping import aggregated, axes_of, grouped_rows
from .ordered_windows import OrderedWindowCall, with_ordered_window
from .scope import Change, Scope


def with_windows(
    scope: Scope, used: Sequence[Expression], engine: Engine, left: Expression | None
) -> tuple[Scope, Change]:
    """Return a scope that has the totals of every window in `used`, and how the formulas change to read them.

    The window that is `left` stays as it is.
    """
    partitions: dict[tuple[Expression, ...], list[WindowCall]] = {}
    for window in dict.fromkeys(part for each in used for part in each.walk() if isinstance(part, WindowCall)):
        partitions.setdefault(tuple(dict.fromkeys(window.operands[len(window.aggregate.arguments) :])), []).append(
            window
        )
    first, found = scope, dict[Expression, Expression]()
    for keys, windows in partitions.items():
        totals = [replace(each.aggregate, arguments=each.operands[: len(each.aggregate.arguments)]) for each in windows]
        axes = axes_of(first.source, keys, engine.settings) if isinstance(first.source, Plan) else None
        if axes is None:
            found |= dict(zip(windows, _matched(first, keys, totals, engine), strict=True))
        else:
            plan = aggregated(first, axes, totals, [f"total{n}" for n in range(len(totals))], engine.settings)
            links = [Link(mode, 0 if isinstance(axis.grouping, bool) else axis.grouping) for mode, axis in axes.items()]
            scope = scope.beside(Kept(plan) if isinstance(plan, AggregateCells) else plan, links, covered=True)
            found |= dict(zip(windows, scope.attributes[-len(totals) :], strict=True))
    for ordered in dict.fromkeys(part for each in used for part in each.walk() if isinstance(part, OrderedWindowCall)):
        if ordered != left:
            scope, found[ordered] = with_ordered_window(scope, first, ordered, engine.settings)
    return scope, found.get


def _matched(
    scope: Scope, keys: tuple[Expression, ...], totals: Sequence[Aggregate], engine: Engine
) -> list[Expression]:
    plan, count = grouped_rows(scope, keys, totals), len(keys)
    with engine.run() as run:
        most = run.spare_bytes // (8 * row_bytes(plan.outline.types))
    if (rows := stage_rows("the totals of OVER", Limit(plan, most + 1), engine)) is None:
        return [Pending(each.type, plan, may_be_null=True) for each in totals]
    if rows.shape[0] > most:
        raise LimitError(
            f"OVER has more than {most:,} partitions by value; raise memory_limit, or partition by dimensions"
        )
    shared = {number: rows.vectors[number] for number in range(count)}
    return [
        Matched(
            each.type, Block(rows.shape, {**shared, count: rows.vectors[count + n]}), operands=keys, may_be_null=True
        )
        for n, each in enumerate(totals)
    ]
