"""The pictures of SCORES, OUTLIERS, SPLIT_HALF, MATCH and JACKKNIFE."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from arraydb_storage import Dimension, Labels, QueryError
from arraydb_storage.schema.values import Values

from ...formats.extras import optional
from ...labels.matching import rows_by_label
from ...modes import matching
from ..family import ModelValue
from .axis import lay_out, names, shortened
from .colouring import find_labels, scatter
from .components import joined_modes
from .figures import panel_rows, panels, share_bottom_axis
from .marks import DISTINCT, component_style, draw_series
from .options import PlotOptions

_MOST_NAMED, _MOST_PAIRED = 15, 4
_CORNERS = (
    ((3, 2), "left", "bottom"),
    ((3, -2), "left", "top"),
    ((-3, 2), "right", "bottom"),
    ((-3, -2), "right", "top"),
)


def _colours(dimensions: Sequence[Dimension], options: PlotOptions) -> tuple[Labels | None, str]:
    """A label for each sample, in row-major order."""
    if options.color is None:
        return None, ""
    mode, labels = find_labels(dimensions, options.color)
    return labels.take(np.indices([each.length for each in dimensions])[mode].ravel()), labels.name or dimensions[
        mode
    ].name


def _name_points(panel: Any, dimensions: Sequence[Dimension], chosen: Values, x: Values, y: Values) -> None:
    """A name goes to the first corner of its point where it covers no other name or named point, or is left out."""
    positions = np.unravel_index(chosen, [each.length for each in dimensions])
    texts = zip(*(names(each.meaning, at) for each, at in zip(dimensions, positions, strict=True)), strict=True)
    box_of = optional("matplotlib.transforms", "plot").Bbox
    taken = [box_of([point, point]) for point in panel.transData.transform(np.c_[x[chosen], y[chosen]])]
    for at, parts in zip(chosen, texts, strict=True):
        for offset, ha, va in _CORNERS:
            look = {"ha": ha, "va": va, "size": "small", "parse_math": False}
            text = panel.annotate(", ".join(parts), (x[at], y[at]), offset, textcoords="offset points", **look)
            if not (box := text.get_window_extent().padded(1)).count_overlaps(taken):
                taken.append(box)
                break
            text.remove()


def draw_scores(name: str, dimensions: Sequence[Dimension], scores: Values, options: PlotOptions, figure: Any) -> None:
    """A panel for each pair of the components. `dimensions` are those of the samples."""
    scores = scores.reshape(-1, rank := scores.shape[-1])
    chosen = options.components or range(min(rank, 3))
    if not 2 <= len(set(chosen)) == len(chosen) <= _MOST_PAIRED or max(chosen) >= rank:
        raise QueryError(f"components lists from 2 to {_MOST_PAIRED} different numbers below {rank}")
    pairs, colours = list(combinations(chosen, 2)), _colours(dimensions, options)
    for panel, pair in zip(panels(figure, len(pairs), shortened(name, 60)), pairs, strict=True):
        x, y = scores[:, pair].T
        scatter(panel, x, y, *colours, key=pair == pairs[-1])
        panel.set(xlabel=f"component {pair[0]}", ylabel=f"component {pair[1]}")
        if len(x) <= _MOST_NAMED:
            panel.margins(0.1)
            panel.autoscale_view()
            _name_points(panel, dimensions, np.flatnonzero(np.isfinite(x + y)), x, y)


def draw_outliers(
    name: str, dimensions: Sequence[Dimension], values: Sequence[Values], options: PlotOptions, figure: Any
) -> None:
    """Samples with holes have lower limits, so each residual is drawn as a multiple of its own."""
    leverage, residual, leverage_limit, residual_limit = (each.ravel() for each in values)
    has_limits = bool((residual_limit > 0).any())
    if has_limits:
        residual = residual / np.where(residual_limit > 0, residual_limit, np.nan)
    (panel,) = panels(figure, 1, shortened(name, 60))
    scatter(panel, leverage, residual, *_colours(dimensions, options), key=True)
    panel.set(xlabel="leverage", ylabel="residual sum of squares" + " / its limit" * has_limits)
    for draw, limit in ((panel.axvline, leverage_limit[0]), (panel.axhline, 1 if has_limits else np.nan)):
        if np.isfinite(limit):
            draw(limit, color="0.5", linestyle="--", linewidth=1)
    excess = np.nan_to_num(np.fmax(leverage / leverage_limit, residual * has_limits))
    worst = np.argsort(-excess)[:_MOST_NAMED]
    panel.margins(0.1)
    panel.set(xlim=(0, None), ylim=(0, None))
    _name_points(
        panel, dimensions, worst[(excess[worst] > 1) & np.isfinite((leverage + residual)[worst])], leverage, residual
    )


def _label_rows(grid: Any, texts: Sequence[str]) -> None:
    for component, (panel, text) in enumerate(zip(grid[:, 0], texts, strict=False)):
        panel.set_ylabel(text, color=component_style(component)["color"])
    for column in grid.T:
        share_bottom_axis(column)


def draw_overlay(
    name: str, table: Mapping[str, Values], pairs: Sequence[Sequence[ModelValue]], options: PlotOptions, figure: Any
) -> None:
    """Each component of the first model, under its partner in every other one."""
    from scipy.optimize import linear_sum_assignment  # Deferred for start-up time.

    first, splits = pairs[0][0], table.get("split", np.zeros(len(table["congruence"]), int))
    modes = [n for n, each in enumerate(first.dimensions) if f"congruence_{each.name}" in table]
    shown, joined = table["component_1"][splits == 0][:DISTINCT], joined_modes(first, options)
    grid, least = panel_rows(figure, len(shown), len(modes), shortened(name, 60)), np.ones(len(shown))
    for split, pair in enumerate(pairs):
        own = [table[key][splits == split] for key in ("component_1", "component_2", "congruence")]
        halves = [[_like(first, n, model)[:, order] for n in modes] for model, order in zip(pair, own, strict=False)]
        overlaps = [
            np.nan_to_num(first.factors[n][:, shown]).T @ np.nan_to_num(x)
            for n, x in zip(modes, halves[0], strict=True)
        ]
        for row, partner in zip(*linear_sum_assignment(np.abs(np.prod(overlaps, 0)), maximize=True), strict=True):
            least[row] = min(least[row], own[2][partner])
            for half, factors in enumerate(halves):
                for mode, factor, panel in zip(modes, factors, grid[row], strict=True):
                    values = factor[:, [partner]]
                    values = values * (-1 if np.nansum(values[:, 0] * first.factors[mode][:, shown[row]]) < 0 else 1)
                    (line,) = draw_series(
                        first.dimensions[mode], values, panel, "lines" if mode in joined else "points", row
                    )
                    line.set(color="0.15" if half else line.get_color(), linewidth=0.8 if half else 1.8, alpha=0.8)
    _label_rows(grid, [f"component {at}\ncongruence {value:.3f}" for at, value in zip(shown, least, strict=True)])


def _like(first: ModelValue, mode: int, other: ModelValue) -> Values:
    """The other model's factor at the positions of the first's, with components of norm 1."""
    ours, dims = first.dimensions[mode], [each.name for each in other.dimensions]
    theirs = dims.index(found[0]) if (found := matching(ours.name, dims)) else mode
    rows = rows_by_label(ours, other.dimensions[theirs])
    assert rows is not None
    factor = np.where(rows[:, None] < 0, np.nan, other.factors[theirs][rows])
    return np.asarray(factor / (np.sqrt(np.nansum(factor**2, 0)) + 1e-300))


def draw_intervals(
    name: str, table: Mapping[str, Values], model: ModelValue, options: PlotOptions, figure: Any
) -> None:
    rank, joined, start = model.ranks[0], joined_modes(model, options), 0
    grid = panel_rows(figure, min(rank, DISTINCT), len(model.dimensions), shortened(name, 60))
    for mode, (dimension, column) in enumerate(zip(model.dimensions, grid.T, strict=True)):
        rows, start = slice(start, start + dimension.length * rank), start + dimension.length * rank
        values, low, high = (table[key][rows].reshape(-1, rank) for key in ("v", "low", "high"))
        for at, panel in enumerate(column):
            order, places = lay_out(panel, dimension)
            reach, colour = (places, low[order, at], high[order, at]), component_style(at)["color"]
            if mode in joined:
                panel.fill_between(*reach, color=colour, alpha=0.3, linewidth=0)
            else:
                panel.vlines(*reach, color=colour, linewidth=1)
            draw_series(dimension, values[:, [at]], panel, "lines" if mode in joined else "points", at)
    _label_rows(grid, [f"component {at}" for at in range(rank)])
