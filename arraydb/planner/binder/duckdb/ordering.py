"""The order of a query's rows. Ours is fixed, but DuckDB's sorts are not stable and its groups come in any order."""

from sqlglot import exp

from arraydb_operators.relational.aggregates.functions import AGGREGATES

from ....runtime.duckdb.connection import function_names
from .tree import function_name, own_nodes

_AGGREGATE_MACROS = frozenset(
    {"geomean", "geometric_mean", "json_group_array", "json_group_object", "json_group_structure", "wavg"}
)
_SEE_ORDER = frozenset({"first", "last", "arbitrary", "list", "array_agg", "string_agg", "group_concat", "listagg"})


def has_aggregate(node: exp.Expr) -> bool:
    for each in own_nodes(node):
        name = function_name(each)
        if name and not _is_window_function(each) and _is_aggregate(name):
            return True
    return False


def _is_aggregate(name: str) -> bool:
    return name in AGGREGATES or name in _AGGREGATE_MACROS or name in function_names("aggregate")


def _is_window_function(node: exp.Expr) -> bool:
    while isinstance(node.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls):
        node = node.parent
    return isinstance(node.parent, exp.Window) and node.arg_key == "this"


def is_grouped(select: exp.Select) -> bool:
    return bool(select.args.get("group") or select.args.get("having")) or has_aggregate(select)


def is_of_one_source(select: exp.Select) -> bool:
    """Whether each of its rows is one row of its only source."""
    distinct = select.args.get("distinct")
    has_join = any(isinstance(node, exp.Join | exp.Pivot | exp.Lateral) for node in own_nodes(select))
    return not (has_join or (distinct and not distinct.args.get("on")) or is_grouped(select))


def sees_order(select: exp.Select) -> bool:
    """Whether the result depends on the order in which the sources' rows come."""
    for node in own_nodes(select):
        is_positional = isinstance(node, exp.Join) and node.method == "POSITIONAL"
        is_unordered_window = isinstance(node, exp.Window) and not node.args.get("order")
        if is_positional or is_unordered_window or function_name(node) in _SEE_ORDER:
            return True
    return is_of_one_source(select)


def needs_row_numbers(select: exp.Select) -> bool:
    """Whether DuckDB would disturb the order of the one source: by a sort, or by a window without an order."""
    windows = [node for node in own_nodes(select) if isinstance(node, exp.Window)]
    only_partitions = select.parent is None and bool(windows) and not any(each.args.get("order") for each in windows)
    return (
        (bool(select.args.get("order")) or only_partitions) and not orders_by_all(select) and is_of_one_source(select)
    )


def orders_by_all(query: exp.Expr) -> bool:
    order = query.args.get("order")
    return order is not None and any(isinstance(each.this, exp.Var) for each in order.expressions)


def add_keys(query: exp.Expr, keys: list[exp.Expr]) -> None:
    if keys and not orders_by_all(query):
        earlier = query.args["order"].expressions if query.args.get("order") else []
        query.set("order", exp.Order(expressions=[*earlier, *(exp.Ordered(this=key) for key in keys)]))


def order_groups(select: exp.Select) -> None:
    """Groups and distinct rows come in the order of their keys, after any ORDER BY."""
    group, distinct = select.args.get("group"), select.args.get("distinct")
    has_star = any(item.is_star or item.find(exp.Columns, exp.Explode, exp.Unnest) for item in select.expressions)
    positions: dict[int, exp.Expr] = {
        number: exp.Literal.number(number) for number in range(1, len(select.expressions) + 1)
    }
    if distinct and not distinct.args.get("on"):
        add_keys(select, [exp.var("ALL")] * (not select.args.get("order")) if has_star else list(positions.values()))
    elif distinct or not group:
        return
    elif group.args.get("all"):
        keys = [key for number, key in positions.items() if not has_aggregate(select.expressions[number - 1])]
        add_keys(select, [] if has_star else keys)
    elif not group.find(exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple):
        add_keys(select, [each.copy() for each in group.expressions if each.find(exp.Column) or each.is_int])
