"""Colouring a mode's points by labels."""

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
    few_numbers = labels.values.dtype.kind in "iu" and len(kinds) <= _COLOURS
    if not (is_categorical(labels) or few_numbers):
        is_time = labels.type in TIMES
        points = panel.scatter(places, values, c=codes if is_time else labels.values, **style)
        if key:
            bar = panel.figure.colorbar(points, ax=panel)
            bar.set_label(shortened(title), parse_math=False)
            if is_time:
                ticks = np.linspace(0, len(kinds) - 1, 4).astype(int)
                bar.set_ticks(ticks, labels=names(labels, firsts[ticks]), fontsize="small")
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
        title = shortened(title) + (f" ({len(handles)} of {len(kinds)})" if len(kinds) > len(handles) else "")
        legend_beside(panel, handles, names(labels, firsts[: len(handles)]), title)
