"""The AFL operators that choose cells or attributes, or compute new attributes, such as `filter` and `apply`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from arraydb_operators.expressions.casts import typed
from arraydb_operators.expressions.chunk_skipping import split_condition
from arraydb_operators.expressions.logic import compare
from arraydb_operators.expressions.nodes import Expression
from arraydb_operators.relational.reshaping.selected import enclosing
from arraydb_storage import Dimension, PositionError, QueryError
from arraydb_storage.schema.types import DURATIONS, TIMES
from arraydb_storage.schema.values import Values

from ....language import syntax
from ....options import is_whole, shown
from ...logical.coordinates import meaning
from ...logical.plans import Plan
from ..slicing import sliced, take
from ..sql.aligning import moved, reschemed
from ..sql.formulas import Formulas
from ..sql.select import ONE_ROW
from .arguments import Arguments, distinct_names, with_attributes, written


@written("scan(array)", "The array itself.", "scan(a);")
def scan(arguments: Arguments) -> Plan:
    arguments.expect(1, 1)
    return arguments.array()


@written(
    "between(array, low, ..., high, ...)",
    "The same shape, with the cells outside a box empty. Bounds are inclusive, and NULL is open.",
    "between(a, 1, NULL, 2, 2);",
)
def between(arguments: Arguments) -> Plan:
    source = arguments.array()
    return _only(source, _box(arguments, source))


@written(
    "subarray(array, low, ..., high, ...)",
    "A box alone, with its origin at 0. Bounds are inclusive, and NULL is open.",
    "subarray(a, 1, NULL, 2, 2);",
)
def subarray(arguments: Arguments) -> Plan:
    source = arguments.array()
    part = take(source, _box(arguments, source))
    return reschemed(part, dimensions=tuple(replace(each, start=0, unbounded=False) for each in part.schema.dimensions))


@written(
    "slice(array, dimension, coordinate, ...)",
    "The array at one coordinate of some dimensions, which it loses.",
    "slice(x, time, 3);",
)
def slice_(arguments: Arguments) -> Plan:
    scope, nodes = arguments.scope(), arguments.nodes[1:]
    if len(nodes) % 2:
        raise arguments.wrong("each dimension needs a coordinate")
    key: list[int | slice] = [slice(None)] * len(scope.array.shape)
    for mode, node in zip(arguments.modes(scope, nodes[::2]), nodes[1::2], strict=True):
        dimension = scope.array.schema.dimensions[mode]
        if (bound := _bound(arguments, node, dimension)) is None:
            raise arguments.wrong(f"the coordinate of '{dimension.name}' cannot be NULL")
        if isinstance(bound, int) and not 0 <= bound < dimension.length:
            raise PositionError(f"{bound + dimension.start} is outside the dimension {dimension}")
        key[mode] = bound if isinstance(bound, int) else _labelled(arguments, node, dimension, bound)
    return sliced(scope.array, tuple(key))


@written(
    "filter(array, condition)",
    "The same shape, with the cells empty where a condition is not true.",
    "filter(a, v > 20);",
)
def filter_(arguments: Arguments) -> Plan:
    arguments.expect(2, 2)
    scope = arguments.scope()
    condition = Formulas(arguments.binder, scope, "filter").condition(arguments.nodes[1])
    choices, rest = split_condition(condition, scope.array.shape)
    spans = [range(span.start, span.stop) for span in map(enclosing, choices)]
    scope = replace(scope, source=_only(scope.array, spans))
    exact = not rest and list(map(len, spans)) == list(map(len, choices))
    return (scope if exact else scope.where(condition)).array


@written("apply(array, name, formula, ...)", "The array with more attributes.", "apply(a, root, sqrt(v));")
def apply(arguments: Arguments) -> Plan:
    scope, nodes = arguments.scope(), arguments.nodes[1:]
    if not nodes or len(nodes) % 2:
        raise arguments.wrong("it takes pairs of a new attribute's name and its formula")
    names, outputs = [each.name for each in scope.array.schema.attributes], scope.attributes
    aliases: dict[str, Expression] = {}
    for name, node in zip(nodes[::2], nodes[1::2], strict=True):
        if not isinstance(name, syntax.Reference) or name.part or name.version:
            raise arguments.wrong("it needs a name before each formula")
        formula = Formulas(arguments.binder, scope, "apply", aliases).bind(node)
        names.append(name.name.text)
        outputs.append(typed(formula))
        aliases[names[-1].casefold()] = outputs[-1]
    labels = (x.name for each in scope.array.schema.dimensions for x in each.labels if x.name)
    distinct_names([*scope.array.schema.dims, *labels, *names])
    arguments.filled = scope.filled
    return with_attributes(scope, names, outputs)


@written(
    "project(array, attribute, ...)",
    "The array with these attributes alone.",
    "project(apply(a, root, sqrt(v)), root);",
)
def project(arguments: Arguments) -> Plan:
    arguments.expect(2, None)
    scope = arguments.scope()
    columns = [arguments.attribute(scope, node) for node in arguments.nodes[1:]]
    distinct_names(names := [scope.array.schema.attributes[each.number].name for each in columns])
    return with_attributes(scope, names, columns)


def _only(source: Plan, box: Sequence[range]) -> Plan:
    """Empty the cells outside a box, without reading them."""
    if (part := take(source, box)) is source:
        return source
    return moved(part, [span.start for span in box], source.schema.dimensions)


def _box(arguments: Arguments, source: Plan) -> list[range]:
    dimensions, nodes = source.schema.dimensions, arguments.nodes[1:]
    if len(nodes) != 2 * (order := len(dimensions)):
        raise arguments.wrong(
            f"{source.name} has {order} dimension(s), so it needs {2 * order} bounds, not {len(nodes)}"
        )
    return [
        range(each.length)[_edge(arguments, low, each, False) : _edge(arguments, high, each, True)] or range(0)
        for each, low, high in zip(dimensions, nodes, nodes[order:], strict=False)
    ]


def _edge(arguments: Arguments, node: syntax.Expression, dimension: Dimension, high: bool) -> int | None:
    """Return the position at which a slice starts or, if `high`, stops."""
    bound = _bound(arguments, node, dimension)
    if not isinstance(bound, Expression):
        return None if bound is None else max(0, bound + high)
    labels = dimension.meaning.values
    if (labels[1:] >= labels[:-1]).all():
        return len(_where(dimension, "<=" if high else "<", bound))
    return _labelled(arguments, node, dimension, bound) + high


def _bound(arguments: Arguments, node: syntax.Expression, dimension: Dimension) -> int | Expression | None:
    """Bind a bound of a box: a position, a label, or `None` for NULL."""
    value = arguments.constant(node, f"a coordinate of '{dimension.name}'")
    if value is None or (isinstance(value, int) and is_whole(value)):
        return None if value is None else value - dimension.start
    label = Formulas(arguments.binder, ONE_ROW, "a bound").bind(node)
    if dimension.own_labels and (label.type == "text" or label.type in TIMES or label.type in DURATIONS):
        return label
    hint = ", and a label is written in quotes" if dimension.own_labels else ""
    raise arguments.wrong(f"{shown(value)} is not a coordinate of '{dimension.name}', which is a whole number{hint}")


def _where(dimension: Dimension, symbol: str, label: Expression) -> Values:
    return np.flatnonzero(compare(symbol, meaning(dimension, 0), label).along(dimension.length).values)


def _labelled(arguments: Arguments, node: syntax.Expression, dimension: Dimension, label: Expression) -> int:
    if len(found := _where(dimension, "=", label)) != 1:
        count, value = len(found) or "no", shown(arguments.binder.scalar(node))
        raise QueryError(
            f"'{dimension.name}' has {count} positions labelled {value}; give another label, or a coordinate"
        )
    return int(found[0])
