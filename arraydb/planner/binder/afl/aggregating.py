"""Aggregates over whole dimensions, over blocks, over moving windows and along a dimension."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from arraydb_operators.expressions.functions import call
from arraydb_operators.expressions.nodes import Along, Constant
from arraydb_operators.relational.aggregates.functions import Aggregate
from arraydb_operators.relational.cells.cell_array import CellArray
from arraydb_operators.relational.grouping.sparse_window import Neighbours
from arraydb_operators.relational.grouping.window import Reach, Windowed, fold_of, windowed
from arraydb_operators.relational.tables.keys import SortKey
from arraydb_operators.relational.tables.running import Running
from arraydb_operators.relational.tables.sort import Sorted
from arraydb_operators.runtime.run import Run
from arraydb_storage import Attribute, Dimension, QueryError

from ....labels.reshaping import coarsened
from ....language import syntax
from ....runtime.settings import Settings
from ....schemas import plan_schema
from ...physical.derived import Derived, FromRows, Kept, transposed
from ...physical.plans import Plan
from ...physical.tables import TablePlan
from ..sql.grouping import Axis, aggregated
from ..sql.scope import Scope
from ..sql.units import aggregated_attribute
from ..to_array import columns_of
from .aligning import columns_in, is_sparse, moved, named_apart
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


class Window(Plan):
    def __init__(self, source: Plan, reaches: Sequence[Reach], totals: Mapping[str, Aggregate], heading: str) -> None:
        self._source, self._reaches, self._totals, self._heading = source, reaches, list(totals.values()), heading
        self.inputs, self.name, self.outline = [source], source.name, Windowed(source.outline, self._totals)
        self.schema = plan_schema(*_fields(source, totals))

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with self._source.cells(run) as source, windowed(source, self._reaches, self._totals, run) as array:
            yield array

    @property
    def signature(self) -> None:
        return None

    def explain(self) -> list[str]:
        return [self._heading]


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
    spans = ", ".join(f"{name} -{x[0]}:{x[1]}" for name, x in zip(source.schema.dims, reaches, strict=True) if any(x))
    heading = f"Window {_folded_names(totals)} over {spans or 'each cell'}"
    if not is_sparse(source):
        return Window(source, reaches, totals, heading)
    cells, own = _arguments(scope, list(totals.values()))
    return Derived(heading, [Kept(cells)], *_fields(source, totals), lambda array: Neighbours(array, reaches, own))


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
    heading = f"Cumulate {_folded_names(totals)} along {source.schema.dims[mode]}"
    if not is_sparse(source):
        reaches = [(length if each == mode else 0, 0) for each, length in enumerate(source.shape)]
        return Window(source, reaches, totals, heading)
    like, others = Windowed(source.outline, list(totals.values())), [each for each in range(order) if each != mode]
    schema = plan_schema(*_fields(source, totals), like.population)
    inputs = [*(Along("int64", each) for each in range(order)), *(each.argument for each in totals.values())]
    folds = [(fold_of(each), order + number) for number, each in enumerate(totals.values())]
    keys, names = list(map(SortKey, [*others, mode])), columns_in(schema)
    rows = scope.rows(names, inputs, ordered=False)
    rows = TablePlan(heading, [rows], [*names, *totals], lambda table: Running(Sorted(table, keys), others, folds))
    columns = columns_of(rows)
    rows = Scope.of(rows).rows(names, columns[:order] + columns[len(inputs) :])
    return FromRows(rows, schema, like.population, like.nullable)


def _numbers_and_aggregates(
    arguments: Arguments, scope: Scope, each: int, noun: str, least: int
) -> tuple[list[int], dict[str, Aggregate]]:
    """There are `each` numbers for every dimension."""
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


def _folded_names(totals: Mapping[str, Aggregate]) -> str:
    """Refuses those that need all of a window's values at once."""
    for each in totals.values():
        if not each.streams:
            kind = "DISTINCT" if each.distinct else f"{each.name.split()[0]} of {each.argument.type}"
            raise QueryError(f"{kind} is not supported here; use count, sum, avg, min, max, var or stdev of numbers")
    return ", ".join(each.name for each in totals.values())


def _fields(source: Plan, totals: Mapping[str, Aggregate]) -> tuple[tuple[Dimension, ...], list[Attribute]]:
    """They have no default, since an empty cell's window has no one value."""
    sources = source.schema.attributes
    attributes = [aggregated_attribute(Attribute(name, each.type), each, sources) for name, each in totals.items()]
    return named_apart(source.schema.dimensions, attributes), attributes


def _arguments(scope: Scope, totals: Sequence[Aggregate]) -> tuple[Plan, list[Aggregate]]:
    """An array of the aggregates' arguments, and the aggregates as they apply to it."""
    plan = with_attributes(scope, [f"argument{n}" for n in range(len(totals))], [each.argument for each in totals])
    return plan, [replace(each, argument=x) for each, x in zip(totals, Scope.of(plan).attributes, strict=True)]
