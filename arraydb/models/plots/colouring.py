"""Colouring points and lines by labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraydb_storage import Dimension, Labels, QueryError
from arraydb_storage.errors import suggest
from arraydb_storage.schema.types import TIMES
from arraydb_storage.schema.values import Values

from ...formats.extras import optional
from ...modes import matching
from .axis import is_categorical, names, shortened
from .figures import legend_beside

_MARKERS, _COLOURS, _MOST_ENTRIES, _MANY_POINTS = "os^Dv", 8, 12, 2000
_DASHES = ("solid", "dashed", "dotted")


def find_labels(dimensions: Sequence[Dimension], name: str) -> tuple[int, Labels]:
    """Their mode too. A dimension's name means its own labels."""
    known = {each.name: (mode, each.meaning) for mode, each in enumerate(dimensions)}
    known |= {x.name: (mode, x) for mode, each in enumerate(dimensions) for x in each.labels if x.name}
    if not (found := matching(name, known)):
        raise QueryError(f"there are no labels '{name}' to colour by{suggest(name, known)}")
    return known[found[0]]


def scatter(panel: Any, places: Values, values: Values, labels: Labels | None, title: str, *, key: bool) -> None:
    """One point for each label, grey if that is NULL. With `key`, a legend or a colour bar stands beside the panel."""
    style = {
        "s": float(np.clip(1500 / max(1, len(values)), 6, 36)),
        "linewidths": 0,
        "rasterized": len(values) > _MANY_POINTS,
    }
    if labels is None:
        panel.scatter(places, values, **style)
        return
    if (null := labels.vector.nulls()) is not None and null.any():
        panel.scatter(places[null], values[null], color="0.75", **style)
        places, values, labels = places[~null], values[~null], labels.take(np.flatnonzero(~null))
        if not len(places):
            return
    kinds, firsts, codes = np.unique(labels.values, return_index=True, return_inverse=True)
    if not _has_legend(labels, len(kinds)):
        points = panel.scatter(places, values, c=codes if labels.type in TIMES else labels.values, **style)
        if key:
            _colour_bar(points, panel, labels, firsts, title)
        return
    # Colours and markers are coprime in number, so every pair of them comes up before one repeats.
    palette, looks = optional("matplotlib", "plot").colormaps["Dark2"], _COLOURS * len(_MARKERS)
    handles = [
        panel.scatter(
            places[chosen := codes % looks == look],
            values[chosen],
            color=palette(look % _COLOURS),
            marker=_MARKERS[look % len(_MARKERS)],
            **style,
        )
        for look in range(min(len(kinds), looks))
    ][:_MOST_ENTRIES]
    if key:
        legend_beside(
            panel, handles, names(labels, firsts[: len(handles)]), legend_title(title, len(handles), len(kinds))
        )


def draw_curves(panel: Any, curves: Sequence[Values], labels: Labels, title: str) -> None:
    """One line for each label, grey if that is NULL. Each curve is a matrix with a row for each of its points."""
    collections, palette = optional("matplotlib.collections", "plot"), optional("matplotlib", "plot").colormaps["Dark2"]
    style = {"linewidths": 1.3} if len(curves) <= _MOST_ENTRIES else {"linewidths": 0.7, "alpha": 0.7}

    def add(chosen: Values, **look: Any) -> Any:
        return panel.add_collection(collections.LineCollection([curves[at] for at in chosen], **style, **look))

    null = labels.vector.nulls()
    known = np.arange(len(curves)) if null is None else np.flatnonzero(~null)
    if null is not None and null.any():
        add(np.flatnonzero(null), colors="0.75")
    labels = labels.take(known)
    kinds, firsts, codes = np.unique(labels.values, return_index=True, return_inverse=True)
    if _has_legend(labels, len(kinds)):
        looks = _COLOURS * len(_DASHES)
        handles = [
            add(known[codes % looks == look], colors=[palette(look % _COLOURS)], linestyles=_DASHES[look // _COLOURS])
            for look in range(min(len(kinds), looks))
        ][:_MOST_ENTRIES]
        legend_beside(
            panel, handles, names(labels, firsts[: len(handles)]), legend_title(title, len(handles), len(kinds))
        )
    else:
        _colour_bar(add(known, array=codes if labels.type in TIMES else labels.values), panel, labels, firsts, title)
    panel.autoscale_view()


def legend_title(name: str, shown: int, count: int) -> str:
    return shortened(name) + (f" ({shown} of {count})" if count > shown else "")


def _has_legend(labels: Labels, kinds: int) -> bool:
    return is_categorical(labels) or not kinds or (labels.values.dtype.kind in "iu" and kinds <= _COLOURS)


def _colour_bar(marks: Any, panel: Any, labels: Labels, firsts: Values, title: str) -> None:
    """Times are coloured by their order. `firsts` has a position of each distinct label, in that order."""
    bar = panel.figure.colorbar(marks, ax=panel)
    bar.set_label(shortened(title), parse_math=False)
    if labels.type in TIMES:
        ticks = np.linspace(0, len(firsts) - 1, 4).astype(int)
        bar.set_ticks(ticks, labels=names(labels, firsts[ticks]), fontsize="small")
