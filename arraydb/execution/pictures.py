"""Computing what the picture of a result shows, for COPY and for `plot`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from arraydb_operators.arrays.binned import binned
from arraydb_operators.arrays.materialise import to_numpy
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray
from arraydb_operators.relational.tables.table import joined
from arraydb_operators.runtime.run import Run
from arraydb_storage import Dimension, Labels, LimitError, QueryError, Schema
from arraydb_storage.schema.types import NUMBERS
from arraydb_storage.schema.values import Values

from ..labels.numpy_values import as_numpy
from ..models.family import ModelValue
from ..models.plots.arrays import Layout, array_layout, draw_array, draw_table
from ..models.plots.components import draw_model
from ..models.plots.diagnostics import draw_intervals, draw_outliers, draw_overlay, draw_scores
from ..models.plots.figures import Picture
from ..models.plots.options import PlotOptions, plot_options
from ..models.plots.ranks import draw_ranks
from ..modes import matching
from ..planner.binder.sql.scope import Scope
from ..planner.binder.sql.units import units_of
from ..planner.binder.table_metadata import column_entries
from ..planner.logical.fitting.models import ModelPlan, TableOfFits
from ..planner.logical.plans import Plan, Relation, TablePlan
from ..planner.physical.fitting.models import models_behind, open_model
from ..planner.physical.plans import physical
from ..planner.physical.sparsity import MAX_FILLED_CELLS
from ..schemas import plan_schema

_MOST_ROWS, _MOST_SIDE, _MOST_ALONG = 1 << 20, 1500, 1 << 16
Draw = Callable[[Any], None]


def bind_picture(source: Relation | ModelPlan, given: Mapping[str, Any]) -> Callable[[Run], Picture]:
    """Wrong options are refused here, before anything is computed."""
    gather: Callable[[PlotOptions, Run], Draw]
    if isinstance(source, ModelPlan):
        options, gather = plot_options("model", given), partial(_model, source)
    elif isinstance(source, TableOfFits):
        options, gather = plot_options(source.picture, given), partial(_fits, source)
    elif isinstance(source, TablePlan) or given.get("x") or given.get("y"):
        options, gather = plot_options("table", given), partial(_table, source)
    elif _selects_a_table(source) and not given.get("map") and given.get("style") != "map":
        options, gather = plot_options("table", given), partial(_selected_columns, source)
    elif source.picture and not given.get("style") and (source.picture != "scores" or source.shape[-1] > 1):
        options, gather = plot_options(source.picture, given), partial(_samples, source)
    else:
        options = plot_options("array", given)
        gather = partial(_array, source, array_layout(source.name, source.schema, options))
    return lambda run: Picture(gather(options, run), options)


def _selects_a_table(source: Plan) -> bool:
    """Whether a query shows labels or text in place of a dimension, which the picture of its array would leave out."""
    if source.visible is None or all(x.name in source.visible for x in source.schema.dimensions if x.length > 1):
        return False
    numbers = {each.name for each in source.schema.attributes if each.type in NUMBERS}
    others = set(source.visible) - numbers - set(source.schema.dims)
    return bool(others and numbers.intersection(source.visible[1:]))


def _selected_columns(source: Plan, options: PlotOptions, run: Run) -> Draw:
    """A dimension that is selected comes first, and so is horizontal."""
    columns, long = _columns(source, run), [each.name for each in source.schema.dimensions if each.length > 1]
    shown = sorted(map(str.__str__, source.columns), key=lambda name: name not in long)
    shown += matching(options.color or "", columns)
    return partial(draw_table, _title(source), {name: columns[name] for name in shown}, options)


def _value(model: ModelPlan, run: Run) -> ModelValue:
    with open_model(model, run) as value:
        return value.lasting(run)


def _model(model: ModelPlan, options: PlotOptions, run: Run) -> Draw:
    return partial(draw_model, _value(model, run), options)


def _columns(source: Relation, run: Run) -> dict[str, Labels]:
    """An array's further labels are columns too."""
    fields = {each.name: each.expression for each in Scope.of(source).fields} if isinstance(source, Plan) else {}
    plan = Scope.of(source).rows(list(fields), list(fields.values())) if isinstance(source, Plan) else source
    batches, count = [], 0
    with physical(plan).open(run) as table:
        for batch in table.batches(wanted := range(len(table.types)), run):
            batches.append(joined([batch], table.types, wanted))
            if (count := count + batch.shape[0]) > _MOST_ROWS:
                raise LimitError(
                    f"a picture of a table takes at most {_MOST_ROWS:,} rows; aggregate them, or take some"
                )
        rows = joined(batches, table.types, wanted)
    columns = zip(map(str.__str__, plan.columns), table.types, strict=True)
    if isinstance(source, Plan):
        units = {name: units_of(each, source.schema.attributes) for name, each in fields.items()}
    else:
        units = {name: column_entries(source, name) for name in source.columns}
    return {
        name: Labels.of(name, type, rows.vectors[at].pick(rows.shape, ...), units.get(name))
        for at, (name, type) in enumerate(columns)
    }


def _table(source: Relation, options: PlotOptions, run: Run) -> Draw:
    if isinstance(source, Plan) and not options.y:
        options = replace(options, y=tuple(each.name for each in source.schema.attributes if each.name != options.x))
    return partial(draw_table, _title(source), _columns(source, run), options)


def _title(source: Relation) -> str:
    """A query has only the name of its first source, which would mislead."""
    return "" if source.is_query or (isinstance(source, TablePlan) and source.inputs) else source.name


def _fits(source: TableOfFits, options: PlotOptions, run: Run) -> Draw:
    table = {name: as_numpy(each.vector, each.type) for name, each in _columns(source, run).items()}
    plans = models_behind(source) if source.picture != "ranks" or options.starts else {}
    models = {key: [_value(each, run.aside()) for each in group] for key, group in plans.items()}
    if source.picture == "ranks":
        return partial(draw_ranks, source.name, table, models)
    if source.picture == "overlay":
        return partial(draw_overlay, source.name, table, list(models.values()), options)
    return partial(draw_intervals, source.name, table, models[0][0], options)


def _samples(source: Plan, options: PlotOptions, run: Run) -> Draw:
    dimensions = source.schema.dimensions
    with physical(source).cells(run) as cells:
        values = [to_numpy(AttributeArray(cells, None, number), run) for number in range(len(cells.types))]
    if source.picture == "scores":
        return partial(draw_scores, source.name, dimensions[:-1], values[0], options)
    return partial(draw_outliers, source.name, dimensions, values, options)


def _array(source: Plan, layout: Layout, options: PlotOptions, run: Run) -> Draw:
    """Each pixel of a large map is the mean of its cells. A long line keeps the extremes of each short run."""
    schema, is_map = source.schema, len(layout.axes) == 2
    numbers = [at for at, each in enumerate(schema.attributes) if each.type in NUMBERS]
    if not numbers:
        raise QueryError(f"{source.name} has no attribute of numbers to draw")
    if schema.cells > MAX_FILLED_CELLS and source.outline.sparse:
        raise LimitError(f"{source.name} has too many empty cells to draw; take a slice, or aggregate")
    most = [
        (_MOST_SIDE if is_map else _MOST_ALONG) if n in layout.axes else side for n, side in enumerate(schema.shape)
    ]
    bins, dimensions = map(list, zip(*map(_bins, schema.dimensions, most), strict=True))
    values: list[Values] = []
    with physical(source).cells(run) as cells:
        for at in numbers:
            tensor = AttributeArray(cells, schema.attributes[at].default, at)
            if dimensions == list(schema.dimensions):
                values.append(to_numpy(tensor, run, "Reading"))
            else:
                least, mean, greatest = binned(tensor, bins, run)
                values.append(mean if is_map else _alternating(least, greatest, layout.axes[0]))
    drawn: Schema = plan_schema(dimensions, [replace(schema.attributes[at], labels=()) for at in numbers])
    return partial(draw_array, _title(source), drawn, layout, values, options)


def _bins(dimension: Dimension, most: int) -> tuple[Values, Dimension]:
    """The bin of each position, and a dimension that has the label of each bin's middle. Neighbours share a bin."""
    if dimension.length <= most:
        return np.arange(dimension.length), dimension
    labels, size = dimension.meaning, -(-dimension.length // most)
    order = np.arange(dimension.length) if labels.type == "text" else np.argsort(labels.values, kind="stable")
    bins = np.empty(dimension.length, np.int64)
    bins[order] = np.arange(dimension.length) // size
    middles = order[np.minimum(np.arange(0, dimension.length, size) + size // 2, dimension.length - 1)]
    further = tuple(each.take(middles) for each in dimension.labels if each.name)
    return bins, Dimension(dimension.name, len(middles), labels=(labels.take(middles), *further))


def _alternating(least: Values, greatest: Values, axis: int) -> Values:
    """Of each two bins, the first gets the least value of both, and the second the greatest."""
    partners = np.minimum(np.arange(least.shape[axis]) ^ 1, least.shape[axis] - 1)
    found: Values = np.fmin(least, least.take(partners, axis))
    found.swapaxes(0, axis)[1::2] = np.fmax(greatest, greatest.take(partners, axis)).swapaxes(0, axis)[1::2]
    return found
