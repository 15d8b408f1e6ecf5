"""Drawing values along one dimension as lines, points or bars, and over two as a map."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraydb_storage import Dimension, QueryError
from arraydb_storage.errors import suggest
from arraydb_storage.schema.values import Values

from ...labels.geography import geographic_modes
from ...modes import matching
from .axis import is_categorical, lay_out, shortened

DISTINCT = 10
"""The components or series that get a colour or a panel of their own."""
MOST_POINTS, _MARKED_POINTS, _MOST_BARS = 4000, 30, 200
_TRACE = 0.05
_THINGS = re.compile(
    r"(sample|neuron|unit|trial|subject|patient|run|batch|user|item|cell|channel|station|component|member)s?(_?id)?"
)


def component_style(component: int) -> dict[str, Any]:
    if component < DISTINCT:
        return {"color": f"C{component}", "zorder": 3 - component / DISTINCT}
    return {"color": "0.8", "zorder": 1}


def named_modes(dimensions: Sequence[Dimension], given: Sequence[str]) -> tuple[int, ...]:
    dims = [each.name for each in dimensions]
    for name in given:
        if not matching(name, dims):
            raise QueryError(f"there is no dimension '{name}' to draw{suggest(name, dims)}")
    return tuple(dims.index(matching(name, dims)[0]) for name in given)


def mapped_modes(dimensions: Sequence[Dimension], given: Sequence[str]) -> tuple[int, ...]:
    if len(modes := named_modes(dimensions, given)) != 2 or modes[0] == modes[1]:
        raise QueryError("map takes two different dimensions, as in ['lat', 'lon']")
    for each in (dimensions[mode] for mode in modes):
        if each.length < 2:
            raise QueryError(f"'{each.name}' has one position, which makes no image; map another dimension")
    return modes


def is_continuous(dimension: Dimension, values: Values) -> bool:
    """Whether something lies between its positions, as in time, and not as among samples.

    If neither its name nor its labels tell, `values`, which are I x R, must change gradually.
    """
    labels, name = dimension.meaning, dimension.name.casefold()
    if is_categorical(labels) or _THINGS.fullmatch(name):
        return False
    if labels.values.dtype.kind in "fMm" or labels.units or name in ("time", "year", "month", "day", "hour"):
        return True
    ordered = values[np.argsort(labels.values, kind="stable")].astype(float)
    known = ordered[~np.isnan(ordered).any(1)]
    return len(known) > 3 and bool(np.square(np.diff(known, axis=0)).sum() < np.square(known - known.mean(0)).sum())


def draw_series(
    dimension: Dimension, values: Values, panel: Any, style: str | None = None, first: int = 0
) -> list[Any]:
    """Draw each column of I x R `values` in the colour of its number, counted from `first`. Returns their handles."""
    style = style or ("lines" if is_continuous(dimension, values) else "points")
    order, places = lay_out(panel, dimension)
    places, values = thinned(places, values[order])
    # No line reaches a row between two NULL ones.
    known = np.pad(~np.isnan(values).all(axis=1), 1)
    marked = known[1:-1] & (len(values) <= _MARKED_POINTS or ~(known[:-2] | known[2:]))
    handles = []
    for at, each in enumerate(values.T):
        look = component_style(first + at)
        if style == "bars":
            width = 0.8 * (np.diff(np.unique(places)).min() if len(set(places.tolist())) > 1 else 1) / values.shape[1]
            handles.append(
                panel.bar(places + (at - (values.shape[1] - 1) / 2) * width, each, width, linewidth=0, **look)
            )
        elif style == "points":
            handles += panel.plot(places, each, "o", markersize=4 if len(each) <= 100 else 2, markeredgewidth=0, **look)
        else:
            handles += panel.plot(places, each, linewidth=1.3, marker="o", markersize=3, markevery=marked, **look)
    span(panel, places)
    return handles


def style_alone(dimension: Dimension, is_joined: bool) -> str:
    """For a panel that has one series."""
    return "lines" if is_joined else "bars" if dimension.length <= _MOST_BARS else "points"


def thinned(places: Values, values: Values) -> tuple[Values, Values]:
    """The lowest and highest value of each short run, which draw the same picture as all of them."""
    if len(places) <= MOST_POINTS:
        return places, values
    starts = np.linspace(0, len(places), MOST_POINTS // 2, endpoint=False).astype(int)
    extremes = np.stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)], axis=1)
    return places[starts].repeat(2), extremes.reshape(-1, values.shape[1])


def span(panel: Any, places: Values) -> None:
    """NULL rows at either end stay on the axis, where their absence shows."""
    if len(places):
        panel.update_datalim([(end, 0) for end in panel.convert_xunits(places[[0, -1]])], updatey=False)


def colour_scale(values: Values) -> dict[str, Any]:
    """Values of both signs get a diverging scale that is white at 0, unless one sign is only a trace, as noise is."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    if min(-low, high) > _TRACE * (reach := max(-low, high)):
        return {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    return {"cmap": "viridis", "vmin": low, "vmax": high}


def draw_map(up: Dimension, across: Dimension, image: Values, panel: Any, scale: dict[str, Any] | None = None) -> Any:
    (rows, y), (columns, x) = lay_out(panel, up, "y"), lay_out(panel, across)
    mesh = panel.pcolormesh(
        x, y, image[np.ix_(rows, columns)], shading="nearest", rasterized=True, **scale or colour_scale(image)
    )
    panel.set(facecolor="0.75", gid="map")  # NULL must not look like any value.
    if is_categorical(up.meaning):
        panel.invert_yaxis()
    if geographic_modes([up, across]) == (0, 1) and up.own_labels:
        # Degrees are drawn to scale at the middle latitude, unless that would leave only a strip.
        aspect = 1 / max(0.2, np.cos(np.radians((y[0] + y[-1]) / 2)))
        panel.set_aspect(aspect if 0.25 < aspect * np.ptp(y) / np.ptp(x) < 2 else "auto")
    return mesh


def colour_bar(mesh: Any, panel: Any, title: str = "") -> None:
    """It is as high as the map, whatever the map's aspect."""
    bar = panel.figure.colorbar(mesh, cax=panel.inset_axes([1.03, 0, 0.035, 1]))
    bar.set_label(shortened(title, 40), parse_math=False)
