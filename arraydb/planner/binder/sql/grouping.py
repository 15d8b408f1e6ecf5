"""GROUP BY. Keys that each follow one dimension are folded along axes and give an array; any others give a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from arraydb_operators.expressions.chunk_skipping import MAX_TESTED, in_batches, values_at
from arraydb_operators.expressions.nodes import Along, Column, Constant, Expression, Random, columns_like
from arraydb_operators.relational.aggregates.folds import Count
from arraydb_operators.relational.aggregates.functions import Aggregate, aggregate, arguments_of, reading
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.grouping.aggregated import Aggregated, Grouping, largest_group
from arraydb_operators.relational.joins.lookup import Mapped
from arraydb_operators.relational.tables.keys import group_numbers
from arraydb_storage import Attribute, Block, DataError, Dimension, Labels, QueryError
from arraydb_storage.buffer.pool import chunk_cells
from arraydb_storage.schema.types import NUMBERS
from arraydb_storage.schema.values import Values

from ....labels.matching import distinct
from ....runtime.settings import Settings
from ....schemas import Names, plan_schema
from ...logical.cells import AggregateCells, FromRows, Kept
from ...logical.coordinates import meaning, position_in
from ...logical.plans import Plan, TablePlan
from ...logical.rows import AggregateRows
from .formulas import AggregateCall, WindowCall
from .projection import default_of
from .scope import Change, Scope
from .units import aggregated_attribute, units_of

_KEPT_CELLS = 1 << 16


@dataclass(frozen=True)
class Axis:
    """How the positions of one mode are grouped: the result's dimension, and each key's value along it."""

    grouping: Grouping | Expression
    """A dimension that is too long to list has a formula for each position's group."""
    dimension: Dimension
    keys: dict[Expression, Labels | None]
    """Each key's values along the dimension. A lone key needs none here, since they are the dimension's own labels."""


def axes_of(source: Plan, keys: Sequence[Expression], settings: Settings) -> dict[int, Axis] | None:
    """Return how each mode is grouped, or `None` unless every key is a function of one dimension and is never NULL."""
    axes = {}
    if any(key.only_mode is None for key in keys):
        return None
    for mode, dimension in enumerate(source.schema.dimensions):
        own, labels = [key for key in keys if key.only_mode == mode], dimension.own_labels
        if meaning(dimension, mode) in own and not (labels and len(distinct(labels.values)) < dimension.length):
            axes[mode] = Axis(True, replace(dimension, unbounded=False), {})
        elif own:
            if dimension.length > MAX_TESTED:
                return None
            fits = dimension.length <= settings.listed_positions
            try:
                axis = _listed_axis(dimension, own) if fits else _long_axis(dimension, own)
            except DataError:  # It may be at a position that has no cell.
                return None
            if axis is None:
                return None
            axes[mode] = axis
    return axes


def _listed_axis(dimension: Dimension, keys: Sequence[Expression]) -> Axis | None:
    vectors = [key.along(dimension.length) for key in keys]
    if any((null := each.nulls()) is not None and null.any() for each in vectors):
        return None
    numbers, examples = group_numbers(Block((dimension.length,), dict(enumerate(vectors))), range(len(keys)))
    values = {
        key: Labels("", key.type, each.values[examples], metadata=units_of(key, ()))
        for key, each in zip(keys, vectors, strict=True)
    }
    return Axis(numbers, dimension_of(dimension.name, list(values.values())), dict(values))


def _long_axis(dimension: Dimension, keys: Sequence[Expression]) -> Axis | None:
    """The same groups as `_listed_axis`, found a batch at a time. Only the result's labels are kept in memory."""
    if len(keys) > 1:  # The result is a table in any case.
        return None
    (key,), parts = keys, list[Values]()
    run = range(0)  # The values so far, for as long as they are whole numbers without a gap.
    for positions in in_batches(range(dimension.length)):
        vector = values_at(key, positions)
        if (null := vector.nulls()) is not None and null.any():
            return None
        values = distinct(vector.values)
        if not parts and key.type == "int64" and (longer := _extended(run, values)):
            run = longer
            continue
        parts += [np.arange(run.start, run.stop), values] if run and not parts else [values]
        if sum(map(len, parts[1:])) > 2 * len(parts[0]):
            parts = [distinct(np.concatenate(parts))]
    if not parts:
        position = Mapped("int64", lambda vector: vector.values - run.start, operands=(key,))
        return Axis(position, Dimension(dimension.name, len(run), run.start), {key: None})
    groups = dimension_of(dimension.name, [Labels("", key.type, distinct(np.concatenate(parts)))])
    return Axis(position_in(groups, key), groups, {key: None})


def _extended(run: range, values: Values) -> range | None:
    """Extend a run of whole numbers by some distinct sorted ones. Return `None` if that would leave a gap."""
    low, stop = int(values[0]), int(values[-1]) + 1
    if stop - low > len(values) or (run and (low > run.stop or stop < run.start)):
        return None
    return range(min(low, run.start), max(stop, run.stop)) if run else range(low, stop)


def dimension_of(name: str, keys: list[Labels]) -> Dimension:
    values = keys[0].values
    if len(keys) == 1 and keys[0].type == "int64" and len(values) and int(values[-1]) - int(values[0]) < len(values):
        return Dimension(name, len(values), int(values[0]))
    return Dimension(name, len(values), labels=tuple(keys) if len(keys) == 1 else ())


def aggregated(
    scope: Scope, axes: dict[int, Axis], totals: Sequence[Aggregate], names: Sequence[str], settings: Settings
) -> Plan:
    """Plan the aggregates as an array over the dimensions of `axes`, with attributes called `names`."""
    source = scope.array
    given = [axes[mode].grouping if mode in axes else False for mode in range(len(source.shape))]
    taken = Names()
    free = list(map(taken.free, names))
    dimensions = [replace(axis.dimension, name=taken.free(axis.dimension.name)) for axis in axes.values()]
    dimensions = list(map(taken.labelled, dimensions))
    attributes = [
        aggregated_attribute(Attribute(name, each.type, _default(each, scope)), each, source.schema.attributes)
        for name, each in zip(free, totals, strict=True)
    ]
    # A formula is not folded along its axis. Keeping its mode whole still tells the types, and whether cells exist.
    groupings = [True if isinstance(each, Expression) else each for each in given]
    like = Aggregated(source.outline, groupings, totals)
    cells, room = prod(each.length for each in dimensions), chunk_cells(settings.memory_limit)
    listed = not any(isinstance(each, Expression) for each in given)
    if listed and _folds_directly(source.outline, groupings, totals, cells, room):
        plan = AggregateCells(source, groupings, totals, dimensions=dimensions, attributes=attributes)
        return Kept(plan) if cells <= min(_KEPT_CELLS, room) else plan
    rows = grouped_rows(scope, [_group_of(mode, axis.grouping) for mode, axis in axes.items()], totals)
    population = min(cells, like.population)
    return FromRows(rows, plan_schema(dimensions, attributes, population), population, like.nullable, like.full)


def _group_of(mode: int, grouping: Grouping | Expression) -> Expression:
    if isinstance(grouping, Expression):
        return grouping
    return Along("int64", mode, 0, None if isinstance(grouping, bool) else Labels("", "int64", grouping))


def _folds_directly(
    source: CellArray, groupings: Sequence[Grouping], totals: Sequence[Aggregate], groups: int, room: int
) -> bool:
    """Whether the groups can be computed along axes, with `room` cells at once. If not, their rows are sorted."""
    ranked = [each for each in totals if not each.streams]
    if any(each.distinct or each.argument.type not in NUMBERS[1:] for each in ranked):
        return False
    if all(each is False for each in groupings):
        return True
    if source.sparse:
        return not ranked and groups <= min(max(_KEPT_CELLS, source.population), room // 8)
    return not ranked or 0 < largest_group(source.shape, groupings) <= room


def _default(total: Aggregate, scope: Scope) -> float | None:
    """Return an aggregate's value for a group without cells: 0 for a count, and for a sum if empty cells mean 0."""
    return (
        0
        if isinstance(total.method, Count) or (total.name == "sum" and default_of(total.argument, scope) == 0)
        else None
    )


def grouped_rows(
    scope: Scope, keys: Sequence[Expression], totals: Sequence[Aggregate], names: Sequence[str] = ()
) -> TablePlan:
    """Plan a row for each group, with its keys and then its aggregates."""
    inputs = [*keys, *arguments_of(totals)]
    names = names or [f"column{number}" for number in range(len(inputs))]
    columns = columns_like(each.type for each in inputs)
    rows = scope.rows(names, inputs, ordered=False)
    return AggregateRows(rows, names[: len(keys) + len(totals)], len(keys), reading(totals, columns[len(keys) :]))


def group(
    scope: Scope, keys: Sequence[Expression], used: Sequence[Expression], settings: Settings
) -> tuple[Scope, Change, bool]:
    """Plan GROUP BY.

    Return the groups, how the formulas in `used` change to be evaluated on them, and whether the groups are the cells
    of an array.
    """
    keys = list(dict.fromkeys(keys))
    found = (
        part
        for each in used
        for part in each.walk()
        if isinstance(part, AggregateCall) and not isinstance(part, WindowCall)
    )
    totals = list(dict.fromkeys(part.aggregate for part in found))
    axes = axes_of(scope.source, keys, settings) if isinstance(scope.source, Plan) else None
    replacements: dict[Expression, Expression] = {}
    if axes is None:
        result = Scope.of(grouped_rows(scope, keys, totals))
        replacements, columns = dict(zip(keys, result.attributes, strict=False)), result.attributes[len(keys) :]
    else:
        computed = totals or [aggregate("count", [])]
        result = Scope.of(aggregated(scope, axes, computed, [f"total{n}" for n in range(len(computed))], settings))
        columns = result.attributes
        for mode, (axis, dimension) in enumerate(zip(axes.values(), result.array.schema.dimensions, strict=True)):
            for key, labels in axis.keys.items():
                replacements[key] = (
                    meaning(dimension, mode) if len(axis.keys) == 1 else Along(key.type, mode, 0, labels)
                )

    def change(each: Expression) -> Expression | None:
        if each in replacements:
            return replacements[each]
        if isinstance(each, AggregateCall) and not isinstance(each, WindowCall):
            return columns[totals.index(each.aggregate)]
        if isinstance(each, Along) and axes and each.mode in axes and axes[each.mode].grouping is True:
            return replace(each, mode=list(axes).index(each.mode))
        if isinstance(each, Along | Column):
            name = next((field.name for field in scope.fields if each in (field.expression, field.index)), "a column")
            raise QueryError(f"'{name}' must be in GROUP BY, or inside an aggregate")
        if isinstance(each, Random):
            return result.drawing(each)
        return each if isinstance(each, Constant) else None

    return result, change, axes is not None and all(len(axis.keys) < 2 for axis in axes.values())
