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

_MARKERS, _COLOURS, _MOST_ENTRIES, _MANY_POINTS = "os^Dv", 8, 12, 200


def find_labels(dimensions: Sequence[Dimension], name: str) -> tuple[int, Labels]:
    """Their mode too. A dimension's name means its own labels."""
    known = {each.name: (mode, each.meaning) for mode, each in enumerate(dimensions)}
    known |= {x.name: (mode, x) for mode, each in enumerate(dimensions) for x in each.labels if x.name}
    if not (found := matching(name, known)):
        raise QueryError(f"the model has no labels '{name}' to colour by{suggest(name, known)}")
    return known[found[0]]


def scatter(panel: Any, places: Values, values: Values, labels: Labels, title: str, *, key: bool) -> None:
    """One point for each label. With `key`, a legend or a colour bar stands beside the panel."""
    style = {"s": 6 if len(values) > _MANY_POINTS else 36, "linewidths": 0, "rasterized": len(values) > _MANY_POINTS}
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
        legend = panel.legend(
            handles,
            names(labels, firsts[: len(handles)]),
            title=title,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize="small",
            frameon=False,
            handletextpad=0,
            borderaxespad=0,
            labelspacing=0.2,
        )
        for text in (legend.get_title(), *legend.get_texts()):
            text.set_parse_math(False)
