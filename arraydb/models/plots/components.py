"""The picture of a model: its components along each mode, its family's own panels, and how its fit converged."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import isnan
from typing import Any

import numpy as np

from arraydb_storage import Dimension, Labels, QueryError
from arraydb_storage.errors import suggest
from arraydb_storage.schema.values import Values

from ...formats.extras import optional
from ...modes import matching
from ...options import list_of, option, text
from ..family import ModelValue
from .axis import is_categorical, lay_out, shortened
from .colouring import find_labels, scatter
from .figures import panels

_DISTINCT = 10
"""The components that get a colour or a panel of their own."""
_MARKED_POINTS, _MOST_POINTS, _MOST_SLICES = 30, 4000, 12


@dataclass(frozen=True)
class PlotOptions:
    color: str | None = option(text, "the labels by which to colour their mode's points", None)
    map: tuple[str, ...] | None = option(list_of(text), "two dimensions, up and across, to draw as images", None)


def draw_model(model: ModelValue, options: PlotOptions, figure: Any) -> None:
    drawings, record = [*_drawings(model, options), *model.family.panels(model)], model.record
    if record["history"]:
        drawings.append(partial(_convergence, record["lead_in"], record["history"], record["converged"]))
    if not drawings:
        raise QueryError(f"a {model.family.title} model has no picture")
    fit = "" if isnan(record["fit"]) else f", fit {record['fit']:.4f}"
    title = f"{model.family.name.upper()} of {shortened(record['source'], 20 * min(3, len(drawings)))}{fit}"
    for panel, draw in zip(panels(figure, len(drawings), title), drawings, strict=True):
        draw(panel)
    if model.factors:
        _legend(figure, model)


def _drawings(model: ModelValue, options: PlotOptions) -> Iterator[Callable[[Any], None]]:
    """The panels that show the factors."""
    dimensions = model.dimensions
    mapped = model.family.usual_map(dimensions) if options.map is None else _mapped_modes(model, options.map)
    coloured, labels = (None, None) if options.color is None else find_labels(dimensions, options.color)
    if coloured in mapped:
        raise QueryError(f"'{options.color}' labels a dimension of the map; colour by the labels of another")
    for component in range(min(model.ranks[0], _DISTINCT) if mapped else 0):
        yield partial(_map, model, mapped, component)
    for mode, factor in model.factors.items():
        if factor.ndim > 2:
            if mode == coloured:
                raise QueryError(f"'{options.color}' labels the varying mode; colour by the labels of another")
            if mode not in mapped:
                yield partial(_stacked_lines, dimensions[mode], factor)
        elif labels and mode == coloured:
            for component in range(min(factor.shape[1], _DISTINCT)):
                yield partial(_points, dimensions[mode], factor, component, labels)
        elif mode not in mapped:
            yield partial(draw_lines, dimensions[mode], factor)


def _mapped_modes(model: ModelValue, given: tuple[str, ...]) -> tuple[int, ...]:
    if not model.family.shares_components:
        title = model.family.title
        raise QueryError(f"map needs a CP model, in which a component spans the modes; plot a {title} model without it")
    dims, modes = [each.name for each in model.dimensions], []
    for name in given:
        if not (found := matching(name, dims)):
            raise QueryError(f"the model has no dimension '{name}' to map{suggest(name, dims)}")
        modes.append(dims.index(found[0]))
        if model.dimensions[modes[-1]].length < 2:
            raise QueryError(f"'{name}' has one position, which makes no image; map another dimension")
    if len(modes) != 2 or modes[0] == modes[1]:
        raise QueryError("map takes two different dimensions, as in ['lat', 'lon']")
    return tuple(modes)


def component_style(component: int) -> dict[str, Any]:
    if component < _DISTINCT:
        return {"color": f"C{component}", "zorder": 3 - component / _DISTINCT}
    return {"color": "0.8", "zorder": 1}


def draw_lines(dimension: Dimension, factor: Values, panel: Any) -> None:
    order, places = lay_out(panel, dimension)
    places, factor = _thinned(places, factor[order])
    # No line reaches a row between two NULL ones.
    known = np.pad(~np.isnan(factor).all(axis=1), 1)
    marked = known[1:-1] & (len(factor) <= _MARKED_POINTS or ~(known[:-2] | known[2:]))
    width = 0.6 if is_categorical(dimension.meaning) else 1.3
    for component, values in enumerate(factor.T):
        panel.plot(
            places, values, linewidth=width, marker="o", markersize=4, markevery=marked, **component_style(component)
        )
    _span(panel, places)


def _stacked_lines(dimension: Dimension, factors: Values, panel: Any) -> None:
    """Evenly spaced slices' factors on top of each other, which shows how far they shift."""
    order, places = lay_out(panel, dimension)
    shown = factors[:: -(-len(factors) // _MOST_SLICES)]
    for factor in shown:
        at, thinned = _thinned(places, factor[order])
        for component, values in enumerate(thinned.T):
            panel.plot(at, values, linewidth=0.7, alpha=0.7, **component_style(component))
    count = "all" if len(shown) == len(factors) else f"{len(shown)} of"
    panel.set_title(f"{count} {len(factors)} slices", fontsize="medium")
    _span(panel, places)


def _thinned(places: Values, factor: Values) -> tuple[Values, Values]:
    """The lowest and highest value of each short run, which draw the same picture as all of them."""
    if len(places) <= _MOST_POINTS:
        return places, factor
    starts = np.linspace(0, len(places), _MOST_POINTS // 2, endpoint=False).astype(int)
    extremes = np.stack([np.fmin.reduceat(factor, starts), np.fmax.reduceat(factor, starts)], axis=1)
    return places[starts].repeat(2), extremes.reshape(-1, factor.shape[1])


def _span(panel: Any, places: Values) -> None:
    """NULL rows at either end stay on the axis, where their absence shows."""
    if len(places):
        panel.update_datalim([(end, 0) for end in panel.convert_xunits(places[[0, -1]])], updatey=False)


def _points(dimension: Dimension, factor: Values, component: int, labels: Labels, panel: Any) -> None:
    order, places = lay_out(panel, dimension)
    last = component + 1 == min(factor.shape[1], _DISTINCT)
    title, labels = labels.name or dimension.name, labels.take(order)
    scatter(panel, places, factor[order, component], labels, title, key=last)
    _span(panel, places)
    _name(panel, component)


def _map(model: ModelValue, modes: tuple[int, ...], component: int, panel: Any) -> None:
    up, across = (model.dimensions[mode] for mode in modes)
    (rows, y), (columns, x) = lay_out(panel, up, "y"), lay_out(panel, across)
    rows, y, columns, x = (each[:: 1 + 4 * len(each) // _MOST_POINTS] for each in (rows, y, columns, x))
    image, note = model.family.image(model, modes, component, rows, columns)
    if model.holes and set(modes) <= set(model.factors):
        image[~model.holes.seen(model.numbers.shape, modes, [rows, columns])] = np.nan
    reach = np.nanmax(np.abs(image), initial=0) or 1
    mesh = panel.pcolormesh(x, y, image, cmap="RdBu_r", vmin=-reach, vmax=reach, shading="nearest", rasterized=True)
    panel.set_facecolor("0.6")  # NULL must not look like zero, which is white.
    panel.figure.colorbar(mesh, ax=panel)
    _name(panel, component, note)


def _name(panel: Any, component: int, note: str = "") -> None:
    colour = component_style(component)["color"]
    panel.set_title(f"component {component}{note}", color=colour, fontsize="medium", parse_math=False)


def _convergence(lead_in: list[float], history: list[float], converged: bool, panel: Any) -> None:
    sweeps = np.arange(1, len(history) + 1)
    panel.plot(sweeps, history, color="0.2", marker="o", markersize=4, markevery=[-1])
    if lead_in:
        panel.plot(np.arange(1 - len(lead_in), 2), [*lead_in, history[0]], color="0.6", linestyle=":")
    panel.set(xlabel="sweep (dotted: as a start)" if lead_in else "sweep", ylabel="estimated fit")
    panel.set_title("converged" if converged else "not converged", fontsize="medium", color="k" if converged else "C3")
    panel.locator_params("x", integer=True, nbins=5, min_n_ticks=1)
    panel.ticklabel_format(axis="y", useOffset=False)


def _legend(figure: Any, model: ModelValue) -> None:
    rank, line = max(model.ranks), optional("matplotlib.lines", "plot").Line2D
    texts = [str(component) for component in range(min(rank, _DISTINCT))]
    part, heading = model.family.strength
    if has_weights := part in model.parts:
        texts = [f"{name} ({weight:.4g})" for name, weight in zip(texts, model.parts[part], strict=False)]
    if rank > _DISTINCT:
        texts.append(f"{_DISTINCT} to {rank - 1}" if rank > _DISTINCT + 1 else str(_DISTINCT))
    figure.legend(
        [line([], [], linewidth=3, **component_style(component)) for component in range(len(texts))],
        texts,
        title=f"component ({heading})" if has_weights else "component of each mode",
        loc="outside lower center",
        ncols=min(len(texts), int(figure.get_figwidth() / 1.5)),
        frameon=False,
        fontsize="small",
    )
