"""The picture of an array or a table: lines, points or bars, a map, or a map for each slice."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from arraydb_operators.arrays.chunked import other_modes
from arraydb_storage import Dimension, Labels, QueryError, Schema
from arraydb_storage.errors import suggest
from arraydb_storage.schema.types import NUMBERS
from arraydb_storage.schema.values import Values

from ...labels.geography import geographic_modes
from ...labels.matching import has_repeats
from ...labels.numpy_values import as_numpy
from ...modes import matching
from .axis import caption, is_categorical, lay_out, names, shortened
from .colouring import find_labels, scatter
from .figures import legend_beside, panels
from .marks import DISTINCT, colour_bar, colour_scale, draw_map, draw_series, is_continuous, mapped_modes, style_alone
from .options import PlotOptions

_MOST_MAPS = 24


class Layout(NamedTuple):
    """What an array's modes become. Those of length 1 have no part."""

    axes: tuple[int, ...]
    """The horizontal axis, or the vertical and the horizontal one of a map."""
    series: int | None
    """The mode that has a line or a map for each position."""


def array_layout(name: str, schema: Schema, options: PlotOptions) -> Layout:
    dimensions, modes = schema.dimensions, [mode for mode, side in enumerate(schema.shape) if side > 1]
    if not schema.cells or not schema.shape:
        raise QueryError(f"{name} has no {'cells' if schema.shape else 'dimensions'} to draw")
    mapped = mapped_modes(dimensions, options.map) if options.map else geographic_modes(dimensions)
    if len(modes) < 2 and options.style != "map":
        return Layout((modes[0] if modes else 0,), None)
    if len(modes) == 2 and not options.map and options.style != "map":
        short, long = sorted(modes, key=lambda mode: (schema.shape[mode], mode))
        is_few = schema.shape[short] <= DISTINCT and not is_continuous(
            dimensions[short], np.zeros((schema.shape[short], 1))
        )
        if options.style or (is_few and not mapped and not is_categorical(dimensions[long].meaning)):
            return Layout((long,), short)
    mapped = mapped or tuple(modes[-2:])
    rest = [mode for mode in modes if mode not in mapped]
    if (
        len(mapped) < 2
        or options.style not in (None, "map")
        or len(rest) > 1
        or any(schema.shape[n] > _MOST_MAPS for n in rest)
    ):
        raise QueryError(
            f"{name} has the dimensions {', '.join(f'{x.name} ({x.length})' for x in dimensions)}, but lines take one "
            f"or two, and maps two, or a third of at most {_MOST_MAPS} positions; take a slice, or aggregate"
        )
    if len(schema.attributes) > 1:
        raise QueryError(f"a map shows one attribute, and {name} has {len(schema.attributes)}; select one")
    return Layout(mapped, rest[0] if rest else None)


def draw_array(
    name: str, schema: Schema, layout: Layout, values: Sequence[Values], options: PlotOptions, figure: Any
) -> None:
    """`values` has an array for each attribute."""
    dimensions, drawn = schema.dimensions, (*layout.axes, *([] if layout.series is None else [layout.series]))
    order, sides = (*drawn, *other_modes(len(dimensions), drawn)), [schema.shape[mode] for mode in layout.axes]
    values = [each.transpose(order).reshape(*sides, -1).astype(float) for each in values]
    titles, series = [caption(each.name, each.units) for each in schema.attributes], None
    if layout.series is not None:
        series = dimensions[layout.series]
    if len(layout.axes) == 2:
        if options.color:
            raise QueryError("color is for points, and this is a map")
        return _draw_maps(name, [dimensions[mode] for mode in layout.axes], series, values[0], titles[0], figure)
    along = dimensions[layout.axes[0]]
    # Attributes may differ in units, so each has a panel of its own.
    for panel, own, title in zip(panels(figure, len(values), shortened(name, 60)), values, titles, strict=True):
        panel.set_ylabel(title, parse_math=False)
        if options.color:
            mode, labels = find_labels(dimensions, options.color)
            if series or mode != layout.axes[0]:
                raise QueryError("color needs an array of one dimension")
            positions, places = lay_out(panel, along)
            scatter(panel, places, own[positions, 0], labels.take(positions), labels.name or along.name, key=True)
            continue
        style = options.style or (None if series else style_alone(along, is_continuous(along, own)))
        handles = draw_series(along, own, panel, style)[:DISTINCT]
        if series:
            legend_beside(panel, handles, names(series.meaning, np.arange(len(handles))), shortened(series.name))
    return None


def _draw_maps(
    name: str, axes: Sequence[Dimension], series: Dimension | None, images: Values, title: str, figure: Any
) -> None:
    """All the maps share one scale."""
    own, scale = panels(figure, images.shape[2], shortened(name, 60)), colour_scale(images)
    meshes = [draw_map(axes[0], axes[1], images[..., at], panel, scale) for at, panel in enumerate(own)]
    if series is None:
        return colour_bar(meshes[0], own[0], title)
    for panel, text in zip(own, names(series.meaning, np.arange(len(own))), strict=True):
        panel.set_title(f"{shortened(series.name)} {text}", fontsize="medium", parse_math=False)
    figure.colorbar(meshes[0], ax=own, shrink=0.8).set_label(title, parse_math=False)
    return None


def draw_table(name: str, columns: Mapping[str, Labels], options: PlotOptions, figure: Any) -> None:
    """The first column is horizontal, and the other columns of numbers are vertical, unless the options say."""

    def column(given: str) -> str:
        if not (found := matching(given, columns)):
            raise QueryError(f"{name} has no column '{given}'{suggest(given, columns)}")
        return found[0]

    across, colour = column(options.x) if options.x else next(iter(columns)), options.color and column(options.color)
    others = [key for key, each in columns.items() if key not in (across, colour) and each.type in NUMBERS]
    up = list(map(column, options.y)) if options.y else others
    if not up or options.style == "map" or any(columns[each].type not in NUMBERS for each in up):
        raise QueryError(
            f"a table is drawn as columns of numbers, y, against another column, x; {name} has no such pair"
        )
    null = columns[across].vector.nulls()
    rows = np.arange(len(columns[across].values)) if null is None else np.flatnonzero(~null)
    if not len(rows):
        raise QueryError(f"{name} has no rows to draw")
    labels = replace(columns[across].take(rows), name="")
    along, is_unique = Dimension(across, len(rows), labels=(labels,)), not has_repeats(labels.values)
    is_sorted = is_unique and not is_categorical(labels) and bool((labels.values[1:] > labels.values[:-1]).all())
    style = options.style or ("lines" if is_sorted else "bars" if is_unique and is_categorical(labels) else "points")
    for panel, key in zip(panels(figure, len(up), shortened(name, 60)), up, strict=True):
        values = as_numpy(columns[key].vector, columns[key].type)[rows].astype(float)
        panel.set_ylabel(caption(key, columns[key].units), parse_math=False)
        if style == "points" or colour:
            _draw_points(along, values, columns[colour].take(rows) if colour else None, colour or "", panel)
        else:
            draw_series(along, values[:, None], panel, style)


def _draw_points(along: Dimension, values: Values, colours: Labels | None, title: str, panel: Any) -> None:
    """Rows with the same text stand above each other."""
    if is_categorical(along.meaning):
        _, firsts, places = np.unique(along.meaning.values, return_index=True, return_inverse=True)
        lay_out(panel, along.take(firsts))
    else:
        order, places = lay_out(panel, along)
        values, colours = values[order], colours and colours.take(order)
    scatter(panel, places, values, colours, title, key=True)
