"""Binding a SELECT, one clause after another."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from arraydb_operators.expressions.casts import typed, unified_exactly
from arraydb_operators.expressions.nodes import Constant, Expression
from arraydb_operators.expressions.python_values import vector_of
from arraydb_operators.relational.tables.keys import SortKey
from arraydb_operators.relational.tables.table import MemoryTable, joined
from arraydb_storage import Block, DataError, QueryError, Vector
from arraydb_storage.schema.definition import MAX_ORDER
from arraydb_storage.schema.types import Type

from ....language import syntax
from ....options import is_whole, shown
from ....schemas import Names
from ...logical.plans import Plan, Relation, TablePlan
from ...logical.rows import Limit, ProjectRows, Sort, TopCells
from ...logical.scans import GivenTable
from ..binder_protocol import BinderProtocol
from ..to_array import columns_of
from .formulas import AggregateCall, Formulas, WindowCall
from .from_clause import bind_source
from .grouping import group, grouped_rows
from .ordered_windows import OrderedWindowCall
from .replaced_dimensions import project_replacing
from .scope import Change, Scope, means, qualified
from .top_of_groups import row_number_in, top_of_groups
from .windows import with_windows

ONE_ROW = Scope.of(GivenTable("one row", [], MemoryTable([], Block((1,), {}))))


def bind_values(binder: BinderProtocol, values: syntax.Values) -> TablePlan:
    formulas, width = Formulas(binder, ONE_ROW, "VALUES"), len(values.rows[0])
    if any(len(row) != width for row in values.rows):
        raise QueryError("the rows of VALUES differ in length")
    columns = [_column(formulas, column) for column in zip(*values.rows, strict=True)]
    rows = Block((len(values.rows),), {number: vector for number, (vector, _) in enumerate(columns)})
    return GivenTable("VALUES", [f"col{n}" for n in range(width)], MemoryTable([type for _, type in columns], rows))


def _column(formulas: Formulas, nodes: Sequence[syntax.Expression]) -> tuple[Vector, Type]:
    plain = [node.value for node in nodes if isinstance(node, syntax.Literal)]
    if len(plain) == len(nodes) and len(set(map(type, plain))) == 1 and plain[0] is not None:
        with suppress(DataError):
            return vector_of(plain)
    bound, one = unified_exactly("VALUES", list(map(formulas.bind, nodes))), Block.dense((range(1),), {})
    rows = [Block((1,), {0: each.evaluate(one, None).pick((1,), ...)}) for each in bound]
    return joined(rows, [bound[0].type], [0]).vectors[0], bound[0].type


def bind_select(binder: BinderProtocol, select: syntax.Select) -> Relation:
    scope = ONE_ROW if select.source is None else bind_source(binder, select.source, select.where)
    names, outputs, aliases = _items(binder, scope, select.items)
    formulas = Formulas(binder, scope, None, aliases)
    keys = _keys(replace(formulas, clause="GROUP BY"), select.group, outputs)
    having = [_having(formulas, select.having, keys)] if select.having else []
    qualify = [formulas.condition(select.qualify)] if select.qualify else []
    sorting = [each for key in select.order for each in _sort_keys(formulas, key, names, outputs)]
    where = _plain(replace(formulas, clause="WHERE").condition(select.where), "WHERE") if select.where else None
    used, cells = (
        [*outputs, *(expression for expression, _ in sorting), *qualify, *having],
        isinstance(scope.source, Plan),
    )

    def apply(change: Change) -> None:
        used[:] = [each.substitute(change) for each in used]

    grouped = bool(keys or having) or any(_aggregates(each) for each in used)
    listing = bool(select.distinct or select.order or select.limit or select.offset or qualify)
    # Only the dimensions that the result shows need to shrink to the positions that have cells.
    modes = [key.only_mode for key in keys] if grouped else range(MAX_ORDER)
    shown_modes = [] if listing or None in modes else [mode for mode in modes if mode is not None]
    scope, change = scope.shrunk(shown_modes)
    apply(_also_in_totals(change))
    keys = [key.substitute(change) for key in keys]
    if where is not None:
        scope, change = scope.filtered(where.substitute(change), shown_modes)
        apply(_also_in_totals(change))
        keys = [key.substitute(change) for key in keys]
    if grouped:
        scope, change, cells = group(scope, keys, used, binder.engine.settings)
        apply(change)
    if having:
        scope, change = scope.filtered(_plain(used.pop(), "HAVING"))
        apply(change)
    scope, change = with_windows(scope, used, binder.engine, row_number_in(used[-1])[0] if qualify else None)
    apply(change)
    if qualify:
        scope, change = top_of_groups(scope, used.pop(), used, binder.engine.settings)
        apply(change)
    used = list(map(typed, used))
    limit, offset = (
        _count(binder, node, clause) for node, clause in ((select.limit, "LIMIT"), (select.offset, "OFFSET"))
    )
    if cells and not listing:
        return project_replacing(scope, names, used, binder.engine.settings)
    names = list(map(Names().free, names))
    return _table(scope, names, used, [key for _, key in sorting], select.distinct, limit, offset or 0)


def _table(
    scope: Scope,
    names: list[str],
    used: list[Expression],
    order: list[syntax.Order],
    distinct: bool,
    limit: int | None,
    offset: int,
) -> TablePlan:
    """Plan a SELECT whose result is a table. `used` has the outputs, and then the formula of each key of `order`."""
    outputs, sorting = used[: len(names)], used[len(names) :]
    hidden = [each for each in dict.fromkeys(sorting) if each not in outputs]
    end = None if limit is None else limit + offset
    if distinct and hidden:
        raise QueryError("with DISTINCT, ORDER BY can use only what is selected")
    columns = [*names, *(f"key{number}" for number in range(len(hidden)))]
    formulas = outputs + hidden
    keys = [
        SortKey(formulas.index(each), key.descending, key.nulls_first) for each, key in zip(sorting, order, strict=True)
    ]
    plan: TablePlan
    if keys and end is not None and not distinct and isinstance(scope.source, Plan):
        plan = TopCells(scope.source, columns, formulas, keys, end)
    else:
        if distinct:
            plan = grouped_rows(scope, outputs, [], names)
        else:
            plan = scope.rows(columns, formulas, limit=None if keys else end)
        plan = Sort(plan, keys, end) if keys else plan
    if limit is not None or offset:
        plan = Limit(plan, limit, offset)
    return ProjectRows(plan, names, columns_of(plan)[: len(names)]) if hidden else plan


def _items(
    binder: BinderProtocol, scope: Scope, items: Sequence[syntax.Aliased | syntax.Star]
) -> tuple[list[str], list[Expression], dict[str, Expression]]:
    """Bind the SELECT list. Return the outputs' names, their formulas, and the aliases."""
    names, outputs, aliases = [], [], dict[str, Expression]()
    for item in items:
        if isinstance(item, syntax.Star):
            excluded = [scope.need(name, table or item.table) for name, table in item.exclude]
            fields = [each for each in scope.starred(item.table) if each not in excluded]
            names += [each.name for each in fields]
            outputs += [each.expression for each in fields]
            continue
        node, name = item.expression, item.name.text
        outputs.append(Formulas(binder, scope, None, aliases).bind(node))
        if not isinstance(name, syntax.Unnamed):
            aliases[name.casefold()] = outputs[-1]
        elif isinstance(node, syntax.Reference):
            found = scope.find(*qualified(node))
            name = found.name if found else node.name.text
        names.append(name)
    if not names:
        raise QueryError("the query selects nothing; * needs FROM")
    return names, outputs, aliases


def _having(formulas: Formulas, node: syntax.Expression, keys: Sequence[Expression]) -> Expression:
    """Outside aggregates and keys, an alias comes before a column of the same name."""
    aliases = formulas.aliases
    hidden = {each.expression: aliases.get(each.name.casefold()) for each in formulas.scope.fields if not each.yields}
    return formulas.condition(node).substitute(lambda each: each if each in keys else hidden.get(each))


def _aggregates(expression: Expression) -> bool:
    return any(isinstance(each, AggregateCall) and not isinstance(each, WindowCall) for each in expression.walk())


def _plain(expression: Expression, clause: str) -> Expression:
    if any(isinstance(each, AggregateCall | OrderedWindowCall) for each in expression.walk()):
        raise QueryError(f"an aggregate or OVER cannot stand in {clause}; filter the result of a subquery")
    return expression


def _also_in_totals(change: Change) -> Change:
    def deeper(each: Expression) -> Expression | None:
        if isinstance(each, AggregateCall) and not isinstance(each, WindowCall):
            arguments = tuple(argument.substitute(change) for argument in each.aggregate.arguments)
            return replace(each, aggregate=replace(each.aggregate, arguments=arguments))
        return change(each)

    return deeper


def _by_position(node: syntax.Expression, outputs: Sequence[Expression], clause: str) -> Expression | None:
    if not (isinstance(node, syntax.Literal) and is_whole(node.value)):
        return None
    if node.value not in range(1, len(outputs) + 1):
        raise QueryError(f"{clause} {node.value} is not among the {len(outputs)} selected columns")
    return outputs[int(node.value) - 1]  # type: ignore[arg-type]


def _keys(formulas: Formulas, nodes: Sequence[syntax.Expression], outputs: Sequence[Expression]) -> list[Expression]:
    if list(nodes) == [syntax.Star()]:
        return [
            each
            for each in outputs
            if not isinstance(each, Constant)
            and not any(isinstance(part, AggregateCall | OrderedWindowCall) for part in each.walk())
        ]
    return [_plain(_by_position(node, outputs, "GROUP BY") or formulas.bind(node), "GROUP BY") for node in nodes]


def _sort_keys(
    formulas: Formulas, key: syntax.Order, names: Sequence[str], outputs: Sequence[Expression]
) -> list[tuple[Expression, syntax.Order]]:
    """A bare name means an output before it means a column."""
    node = key.expression
    if isinstance(node, syntax.Star):
        return [(each, key) for each in outputs]
    bare = node.name if isinstance(node, syntax.Reference) and node.part is None else None
    named = next((each for name, each in zip(names, outputs, strict=True) if bare and means(bare, name)), None)
    return [(named or _by_position(node, outputs, "ORDER BY") or formulas.bind(node), key)]


def _count(binder: BinderProtocol, node: syntax.Expression | None, clause: str) -> int | None:
    value = binder.scalar(node) if node else None
    if value is not None and not (is_whole(value) and value >= 0):
        raise QueryError(f"{clause} needs a whole number of at least 0, not {shown(value)}")
    return None if value is None else int(value)
