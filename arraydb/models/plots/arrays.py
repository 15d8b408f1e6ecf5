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
from .colouring import draw_curves, find_labels, legend_title, scatter
from .figures import legend_beside, panels
from .marks import (
    DISTINCT,
    colour_bar,
    colour_scale,
    draw_map,
    draw_series,
    is_continuous,
    mapped_modes,
    style_alone,
    thinned,
)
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
        if options.color and options.style not in (None, "lines"):
            raise QueryError("color draws two dimensions as lines; leave out style, or give x and y")
        short, long = sorted(modes, key=lambda mode: (schema.shape[mode], mode))
        is_few = schema.shape[short] <= DISTINCT and not is_continuous(
            dimensions[short], np.zeros((schema.shape[short], 1))
        )
        if options.color:
            coloured = find_labels(dimensions, options.color)[0]
            return Layout((short,), long) if coloured == long else Layout((long,), short)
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
            raise QueryError("color is for points and lines, and this is a map")
        return _draw_maps(name, [dimensions[mode] for mode in layout.axes], series, values[0], titles[0], figure)
    along = dimensions[layout.axes[0]]
    # Attributes may differ in units, so each has a panel of its own.
    grid = panels(figure, len(values), shortened(name, 60))
    _share_scale(grid, values, [each.units for each in schema.attributes])
    for panel, own, title in zip(grid, values, titles, strict=True):
        panel.set_ylabel(title, parse_math=False)
        if options.color:
            mode, labels = find_labels(dimensions, options.color)
            coloured = series or along
            if dimensions[mode] is not coloured:
                raise QueryError(
                    f"color needs labels of '{coloured.name}', and '{options.color}' labels another dimension"
                )
            (positions, places), key = lay_out(panel, along), labels.name or coloured.name
            if series:
                places, lines = thinned(places, own[positions])
                draw_curves(panel, [np.c_[panel.convert_xunits(places), each] for each in lines.T], labels, key)
            else:
                scatter(panel, places, own[positions, 0], labels.take(positions), key, key=True)
            continue
        style = options.style or (None if series else style_alone(along, is_continuous(along, own)))
        handles = draw_series(along, own, panel, style)[:DISTINCT]
        if series:
            key = legend_title(series.name, len(handles), series.length)
            legend_beside(panel, handles, names(series.meaning, np.arange(len(handles))), key)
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
    texts = [key for key, each in columns.items() if key != across and is_categorical(each)]
    if not colour and not is_unique and len(texts) == 1:
        colour = texts[0]
    colours = columns[colour].take(rows) if colour else None
    is_joined = colours and (options.style == "lines" or (not options.style and _are_series(labels, colours)))
    drawn = [as_numpy(columns[key].vector, columns[key].type)[rows].astype(float) for key in up]
    own = panels(figure, len(up), shortened(name, 60))
    _share_scale(own, drawn, [columns[key].units for key in up])
    for panel, key, values in zip(own, up, drawn, strict=True):
        panel.set_ylabel(caption(key, columns[key].units), parse_math=False)
        if colours and is_joined:
            _draw_groups(along, values, colours, colour or "", panel)
        elif style == "points" or colours:
            _draw_points(along, values, colours, colour or "", panel)
        else:
            draw_series(along, values[:, None], panel, style)


def _are_series(across: Labels, groups: Labels) -> bool:
    """Whether each of a few groups has the same rising places, as a GROUP BY of the two gives."""
    kinds, codes = np.unique(groups.values, return_inverse=True)
    if is_categorical(across) or not 1 < len(kinds) <= DISTINCT or len(set(np.bincount(codes).tolist())) > 1:
        return False
    places = across.values[np.argsort(codes, kind="stable")].reshape(len(kinds), -1)
    return places.shape[1] > 1 and bool((places == places[0]).all() and (places[0, 1:] > places[0, :-1]).all())


def _draw_groups(along: Dimension, values: Values, groups: Labels, title: str, panel: Any) -> None:
    """A line through the rows of each group."""
    rows, places = _placed_rows(along, panel)
    groups, values = groups.take(rows), values[rows]
    known = np.ones(len(rows), bool) if (null := groups.vector.nulls()) is None else ~null
    codes = np.where(known, np.unique(groups.values, return_inverse=True)[1], -1)
    order = np.lexsort((places, codes))
    members = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    curves = [np.c_[panel.convert_xunits(places[each]), values[each]] for each in members]
    draw_curves(panel, curves, groups.take(np.array([each[0] for each in members])), title)


def _share_scale(own: Sequence[Any], values: Sequence[Values], units: Sequence[Any]) -> None:
    """Panels in the same units get one scale if their values overlap, so that their heights can be compared."""
    finite = [each[np.isfinite(each)] for each in values]
    if not units[0] or any(each != units[0] for each in units) or not all(map(len, finite)):
        return
    if max(each.min() for each in finite) <= min(each.max() for each in finite):
        for panel in own[1:]:
            panel.sharey(own[0])


def _placed_rows(along: Dimension, panel: Any) -> tuple[Values, Values]:
    """The rows to draw, and their places on the axis. Rows with the same text stand above each other."""
    if not is_categorical(along.meaning):
        return lay_out(panel, along)
    _, firsts, places = np.unique(along.meaning.values, return_index=True, return_inverse=True)
    lay_out(panel, along.take(firsts))
    return np.arange(along.length), places


def _draw_points(along: Dimension, values: Values, colours: Labels | None, title: str, panel: Any) -> None:
    rows, places = _placed_rows(along, panel)
    scatter(panel, places, values[rows], colours and colours.take(rows), title, key=True)
