"""Aggregates over whole dimensions, over blocks, over moving windows and along a dimension."""

from collections.abc import Mapping, Sequence

import numpy as np

from arraydb_operators.expressions.functions import call
from arraydb_operators.expressions.nodes import Along, Constant
from arraydb_operators.relational.aggregates.functions import Aggregate, arguments_of, reading
from arraydb_operators.relational.grouping.window import Windowed
from arraydb_operators.relational.tables.keys import SortKey
from arraydb_storage import Attribute, Dimension, QueryError

from ....labels.reshaping import coarsened
from ....language import syntax
from ....runtime.settings import Settings
from ....schemas import plan_schema
from ...logical.cells import FromRows, Kept
from ...logical.plans import Plan
from ...logical.reshaping import transposed
from ...logical.rows import RunningTotals, Sort
from ...logical.windows import SparseWindow, Window
from ..sql.aligning import columns_in, is_sparse, moved, named_apart
from ..sql.grouping import Axis, aggregated
from ..sql.scope import Scope
from ..sql.units import aggregated_attribute
from ..to_array import columns_of
from .arguments import Arguments, is_aggregate, with_attributes, written
from .reshaping import reshaped

_LONGEST_GROUPING = 1 << 20
"""A longer dimension is not given a number for each position, but is folded into one row for each block."""


@written(
    "aggregate(array, aggregate(attribute) [AS name], ..., dimension, ...)",
    "Aggregate over all but the named dimensions.",
    "aggregate(x, avg(v), max(v) AS top, i);",
)
def aggregate(arguments: Arguments) -> Plan:
    scope, nodes = arguments.scope(), arguments.nodes[1:]
    totals = arguments.aggregates(scope, [each for each in nodes if not isinstance(each, syntax.Reference)])
    modes = arguments.modes(scope, [each for each in nodes if isinstance(each, syntax.Reference)])
    return by_dimensions(scope, modes, totals, arguments.binder.engine.settings)


def by_dimensions(scope: Scope, modes: Sequence[int], totals: Mapping[str, Aggregate], settings: Settings) -> Plan:
    axes = {mode: Axis(True, scope.array.schema.dimensions[mode], {}) for mode in sorted(modes)}
    plan = aggregated(scope, axes, list(totals.values()), list(totals), settings)
    return transposed(plan, tuple(map(list(axes).index, modes)))


@written(
    "regrid(array, block length, ..., aggregate(attribute) [AS name], ...)",
    "Aggregate blocks, given a length for each dimension.",
    "regrid(x, 2, 2, 6, avg(v));",
)
def regrid(arguments: Arguments) -> Plan:
    scope, settings = arguments.scope(), arguments.binder.engine.settings
    given, totals = _numbers_and_aggregates(arguments, scope, 1, "block length", 1)
    dimensions, axes = scope.array.schema.dimensions, {}
    sides = [max(1, min(side, each.length)) for side, each in zip(given, dimensions, strict=True)]
    blocks = list(map(coarsened, dimensions, sides))
    longest = min(_LONGEST_GROUPING, settings.listed_positions)
    long = [side > 1 and each.length > longest for each, side in zip(dimensions, sides, strict=True)]
    if any(long) and not scope.array.outline.sparse:
        return _regrid_by_rows(scope, sides, blocks, totals, settings)
    for mode, (each, side) in enumerate(zip(dimensions, sides, strict=True)):
        if long[mode]:
            axes[mode] = Axis(call("//", [Along("int64", mode), Constant("int64", side)]), blocks[mode], {})
        else:
            axes[mode] = Axis(np.arange(each.length) // side if side > 1 else True, blocks[mode], {})
    return aggregated(scope, axes, list(totals.values()), list(totals), settings)


def _regrid_by_rows(
    scope: Scope, sides: list[int], blocks: list[Dimension], totals: Mapping[str, Aggregate], settings: Settings
) -> Plan:
    source, own = _arguments(scope, list(totals.values()))
    pairs = [length for each, side in zip(blocks, sides, strict=True) for length in (each.length, side)]
    padded = [Dimension(each.name, each.length * side) for each, side in zip(blocks, sides, strict=True)]
    split = reshaped(moved(source, [0] * len(sides), padded), [Dimension(f"d{n}", x) for n, x in enumerate(pairs)])
    axes = {2 * mode: Axis(True, each, {}) for mode, each in enumerate(blocks)}
    return aggregated(Scope.of(split), axes, own, list(totals), settings)


@written(
    "window(array, before, after, ..., aggregate(attribute) [AS name], ...)",
    "Aggregate each cell's neighbourhood, given its reach before and after in each dimension.",
    "window(a, 0, 0, 1, 1, avg(v));",
)
def window(arguments: Arguments) -> Plan:
    scope = arguments.scope()
    source, (numbers, totals) = scope.array, _numbers_and_aggregates(arguments, scope, 2, "reach", 0)
    pairs = zip(numbers[::2], numbers[1::2], source.shape, strict=True)
    reaches = [(min(before, length), min(after, length)) for before, after, length in pairs]
    _check_streaming(totals)
    dimensions, attributes = _fields(source, totals)
    if not is_sparse(source):
        return Window(source, reaches, list(totals.values()), plan_schema(dimensions, attributes))
    cells, own = _arguments(scope, list(totals.values()))
    return SparseWindow(Kept(cells), reaches, own, dimensions=dimensions, attributes=attributes)


@written(
    "cumulate(array, aggregate(attribute) [AS name], ... [, dimension])",
    "Aggregate each cell and all before it, by default along the first dimension.",
    "cumulate(a, sum(v), j);",
)
def cumulate(arguments: Arguments) -> Plan:
    scope, nodes = arguments.scope(), arguments.nodes[1:]
    named = len(nodes) > 1 and isinstance(nodes[-1], syntax.Reference)
    source, totals = scope.array, arguments.aggregates(scope, nodes[:-1] if named else nodes)
    if not source.shape:
        raise arguments.wrong(f"{source.name} has no dimension to go along")
    mode, order = arguments.mode(scope, nodes[-1]) if named else 0, len(source.shape)
    _check_streaming(totals)
    if not is_sparse(source):
        reaches = [(length if each == mode else 0, 0) for each, length in enumerate(source.shape)]
        return Window(source, reaches, list(totals.values()), plan_schema(*_fields(source, totals)), mode)
    like, others = Windowed(source.outline, list(totals.values())), [each for each in range(order) if each != mode]
    schema = plan_schema(*_fields(source, totals), like.population)
    inputs = [*(Along("int64", each) for each in range(order)), *(each.argument for each in totals.values())]
    folds = [(each, order + number) for number, each in enumerate(totals.values())]
    keys, names = list(map(SortKey, [*others, mode])), columns_in(schema)
    rows = scope.rows(names, inputs, ordered=False)
    rows = RunningTotals(Sort(rows, keys), [*names, *totals], others, folds)
    columns = columns_of(rows)
    rows = Scope.of(rows).rows(names, columns[:order] + columns[len(inputs) :])
    return FromRows(rows, schema, like.population, like.nullable)


def _numbers_and_aggregates(
    arguments: Arguments, scope: Scope, each: int, noun: str, least: int
) -> tuple[list[int], dict[str, Aggregate]]:
    """Read `each` numbers for every dimension, and then the aggregates."""
    nodes, order = arguments.nodes[1:], len(scope.array.shape)
    count = next((at for at, node in enumerate(nodes) if is_aggregate(node)), min(len(nodes), each * order))
    if count != each * order:
        raise arguments.wrong(
            f"{scope.array.name} has {order} dimension(s), so it needs {each * order} number(s), not {count}"
        )
    if any(isinstance(node, syntax.Literal) for node in nodes[count:]):
        raise arguments.wrong("chunk lengths or a method after the aggregates are not supported")
    numbers = [arguments.whole(node, f"a {noun}", least) for node in nodes[:count]]
    return numbers, arguments.aggregates(scope, nodes[count:])


def _check_streaming(totals: Mapping[str, Aggregate]) -> None:
    """Refuse the aggregates that need all of a window's values at once."""
    for each in totals.values():
        if not each.streams or len(each.arguments) > 1:
            kind = "DISTINCT" if each.distinct else f"{each.name.split()[0]} of {each.argument.type}"
            raise QueryError(f"{kind} is not supported here; use count, sum, avg, min, max, var or stdev of numbers")


def _fields(source: Plan, totals: Mapping[str, Aggregate]) -> tuple[tuple[Dimension, ...], list[Attribute]]:
    """Return a window's dimensions and attributes.

    The attributes have no default, since empty cells' windows differ.
    """
    sources = source.schema.attributes
    attributes = [aggregated_attribute(Attribute(name, each.type), each, sources) for name, each in totals.items()]
    return named_apart(source.schema.dimensions, attributes), attributes


def _arguments(scope: Scope, totals: Sequence[Aggregate]) -> tuple[Plan, list[Aggregate]]:
    """Return an array of the aggregates' arguments, and the aggregates rewritten to read that array."""
    plan = with_attributes(scope, [f"argument{n}" for n in range(len(arguments_of(totals)))], arguments_of(totals))
    return plan, reading(totals, Scope.of(plan).attributes)
