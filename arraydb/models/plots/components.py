"""The picture of a model: its components along each mode or as maps, and its family's own panels."""

from collections.abc import Callable, Iterator
from functools import partial
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import Dimension, Labels, QueryError
from arraydb_storage.schema.values import Values

from ...formats.extras import optional
from ..family import ModelValue
from .axis import lay_out, shortened
from .colouring import find_labels, scatter
from .figures import panel_rows, panels, share_bottom_axis
from .marks import (
    DISTINCT,
    MOST_POINTS,
    colour_bar,
    component_style,
    draw_map,
    draw_series,
    is_continuous,
    mapped_modes,
    named_modes,
    span,
    style_alone,
    thinned,
)
from .options import PlotOptions

_MOST_SLICES = 12
Drawing = Callable[[Any], object]


class _Column(NamedTuple):
    """The drawings of one mode, or of the two that are mapped."""

    each: list[Drawing]
    """One for each component."""
    together: Drawing | None = None
    rank: int = 0
    """How many components `together` shows."""


def draw_model(model: ModelValue, options: PlotOptions, figure: Any) -> None:
    columns, own, record = list(_columns(model, options)), list(model.family.panels(model)), model.record
    extra: list[Drawing] = []
    if options.convergence and record["history"]:
        extra.append(partial(_convergence, record["lead_in"], record["history"], record["converged"]))
    if not columns and not own:
        raise QueryError(f"a {model.family.title} model has no picture")
    # The fit of a PCA includes its mean, so beside the variance explained it would mislead.
    fit = "" if isnan(record["fit"]) or "explained" in model.parts else f", fit {record['fit']:.4f}"
    title = f"{model.family.name.upper()} of {shortened(record['source'], 20 * min(3, len(columns) + len(own)))}{fit}"
    if options.layout == "components":
        if not columns:
            raise QueryError(f"a {model.family.title} model has no components to give a row each; leave out layout")
        return _draw_rows(model, [*(each.each for each in columns), *([each] for each in extra)], title, figure)
    drawings = [draw for each in columns for draw in ([each.together] if each.together else each.each)] + own + extra
    for panel, draw in zip(panels(figure, len(drawings), title), drawings, strict=True):
        draw(panel)
    if any(each.together for each in columns):
        _legend(figure, model, max(each.rank for each in columns if each.together))
    return None


def _draw_rows(model: ModelValue, columns: list[list[Drawing]], title: str, figure: Any) -> None:
    grid = panel_rows(figure, max(map(len, columns)), len(columns), title)
    for drawings, column in zip(columns, grid.T, strict=True):
        for at, panel in enumerate(column):
            panel.set_visible(at < len(drawings))
        for panel, draw in zip(column, drawings, strict=False):
            draw(panel)
            if panel.get_gid() != "map" and len(drawings) > 1:
                panel.set_title("")
        share_bottom_axis(column)
    for component, panel in enumerate(grid[:, 0] if grid[0, 0].get_gid() != "map" else ()):
        panel.set_ylabel(f"component {component}", color=component_style(component)["color"])


def joined_modes(model: ModelValue, options: PlotOptions) -> set[int]:
    """The modes whose factors are drawn as lines."""
    if options.lines is not None:
        return set(named_modes(model.dimensions, options.lines))
    return {n for n, each in model.factors.items() if each.ndim > 2 or is_continuous(model.dimensions[n], each)}


def _columns(model: ModelValue, options: PlotOptions) -> Iterator[_Column]:
    dimensions, joined = model.dimensions, joined_modes(model, options)
    coloured, labels = (None, None) if options.color is None else find_labels(dimensions, options.color)
    mapped = options.map and mapped_modes(dimensions, options.map)
    if mapped is None:
        mapped = () if coloured in (usual := model.family.usual_map(dimensions)) else usual
    if coloured in mapped:
        raise QueryError(f"'{options.color}' labels a dimension of the map; colour by the labels of another")
    if mapped:
        count = min(model.family.map_count(model, tuple(map(int, mapped))), DISTINCT)
        yield _Column([partial(_map, model, mapped, component) for component in range(count)])
    for mode, factor in model.factors.items():
        dimension, components = dimensions[mode], range(min(factor.shape[-1], DISTINCT))
        if factor.ndim > 2 and mode == coloured:
            raise QueryError(f"'{options.color}' labels the varying mode; colour by the labels of another")
        if mode in mapped:
            continue
        if factor.ndim > 2:
            each: list[Drawing] = [partial(_stacked_lines, dimension, factor[..., [at]], first=at) for at in components]
            yield _Column(each, partial(_stacked_lines, dimension, factor), factor.shape[-1])
        elif labels and mode == coloured:
            keyed = 0 if options.layout == "components" else components[-1]
            yield _Column([partial(_points, dimension, factor, at, labels, at == keyed) for at in components])
        else:
            alone = style_alone(dimension, mode in joined)
            each = [partial(draw_series, dimension, factor[:, [at]], style=alone, first=at) for at in components]
            together = partial(draw_series, dimension, factor, style="lines" if mode in joined else "points")
            yield _Column(each, together, factor.shape[-1])


def _stacked_lines(dimension: Dimension, factors: Values, panel: Any, first: int = 0) -> None:
    """Evenly spaced slices' factors on top of each other, which shows how far they shift."""
    order, places = lay_out(panel, dimension)
    shown = factors[:: -(-len(factors) // _MOST_SLICES)]
    for factor in shown:
        at, values = thinned(places, factor[order])
        for component, each in enumerate(values.T, first):
            panel.plot(at, each, linewidth=0.7, alpha=0.7, **component_style(component))
    count = "all" if len(shown) == len(factors) else f"{len(shown)} of"
    panel.set_title(f"{count} {len(factors)} slices", fontsize="medium")
    span(panel, places)


def _points(dimension: Dimension, factor: Values, component: int, labels: Labels, has_key: bool, panel: Any) -> None:
    order, places = lay_out(panel, dimension)
    scatter(panel, places, factor[order, component], labels.take(order), labels.name or dimension.name, key=has_key)
    span(panel, places)
    _name(panel, component, f"component {component}")


def _map(model: ModelValue, modes: tuple[int, ...], component: int, panel: Any) -> None:
    whole = [model.dimensions[mode] for mode in modes]
    positions = [np.arange(0, each.length, 1 + 4 * each.length // MOST_POINTS) for each in whole]
    image, title = model.family.image(model, modes, component, *positions)
    if model.holes and set(modes) <= set(model.factors):
        image[~model.holes.seen(model.numbers.shape, modes, positions)] = np.nan
    up, across = (
        Dimension(each.name, len(at), labels=(each.meaning.take(at),)) if len(at) < each.length else each
        for each, at in zip(whole, positions, strict=True)
    )
    colour_bar(draw_map(up, across, image, panel), panel)
    _name(panel, component, title)


def _name(panel: Any, component: int, title: str) -> None:
    panel.set_title(title, color=component_style(component)["color"], fontsize="medium", parse_math=False)


def _convergence(lead_in: list[float], history: list[float], converged: bool, panel: Any) -> None:
    sweeps = np.arange(1, len(history) + 1)
    panel.plot(sweeps, history, color="0.2", marker="o", markersize=4, markevery=[-1])
    if lead_in:
        panel.plot(np.arange(1 - len(lead_in), 2), [*lead_in, history[0]], color="0.6", linestyle=":")
    panel.set(xlabel="sweep (dotted: as a start)" if lead_in else "sweep", ylabel="estimated fit")
    panel.set_title("converged" if converged else "not converged", fontsize="medium", color="k" if converged else "C3")
    panel.locator_params("x", integer=True, nbins=5, min_n_ticks=1)
    panel.ticklabel_format(axis="y", useOffset=False)


def _legend(figure: Any, model: ModelValue, rank: int) -> None:
    line = optional("matplotlib.lines", "plot").Line2D
    texts = [str(component) for component in range(min(rank, DISTINCT))]
    part, heading = model.family.strength
    if has_weights := part in model.parts:
        texts = [f"{name} ({weight:.4g})" for name, weight in zip(texts, model.parts[part], strict=False)]
    if rank > DISTINCT:
        texts.append(f"{DISTINCT} to {rank - 1}" if rank > DISTINCT + 1 else str(DISTINCT))
    figure.legend(
        [line([], [], linewidth=3, **component_style(component)) for component in range(len(texts))],
        texts,
        title=f"component ({heading})" if has_weights else "component of each mode",
        loc="outside lower center",
        ncols=min(len(texts), int(figure.get_figwidth() / 1.5)),
        frameon=False,
        fontsize="small",
    )
