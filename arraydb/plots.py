"""Pictures of a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraydb_operators.scalar.casts import to_text
from arraydb_storage import Dimension
from arraydb_storage.types import CALENDARS
from arraydb_storage.values import Values

from .formats.extras import optional

_MARKED_POINTS, _MOST_TICKS, _LONGEST_TICK = 20, 12, 16


def plot_factors(title: str, factors: Sequence[Values], dimensions: Sequence[Dimension]) -> Any:
    pyplot, count = optional("matplotlib.pyplot", "plot"), len(factors)
    figure, panels = pyplot.subplots(1, count, figsize=(3.6 * count, 3.4), squeeze=False, layout="constrained")
    for panel, factor, dimension in zip(panels[0], factors, dimensions, strict=True):
        _plot_factor(panel, factor, dimension)
        panel.set_xlabel(dimension.name, parse_math=False)
    figure.suptitle(title, parse_math=False)
    return figure


def _plot_factor(panel: Any, factor: Values, dimension: Dimension) -> None:
    """Numbers and real times are drawn to scale. Text and the times of model calendars name evenly spaced ticks."""
    labels = dimension.meaning
    to_scale = labels.type not in ("text", "bool", *CALENDARS)
    places = labels.values if to_scale else np.arange(len(factor))
    order = np.argsort(places, kind="stable")
    panel.plot(places[order], factor[order], marker="o" if len(factor) <= _MARKED_POINTS else None)
    if not to_scale:
        ticks = places[:: -(-len(places) // _MOST_TICKS)]
        texts = [_shortened(text) for text in to_text(labels.values[ticks], labels.type)]
        panel.set_xticks(ticks, texts, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
    elif places.dtype.kind == "M":
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        panel.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    elif places.dtype.kind != "f":
        panel.locator_params("x", integer=True, nbins=5)


def _shortened(text: str) -> str:
    text = text.removesuffix(" 00:00:00")
    return text if len(text) <= _LONGEST_TICK else text[: _LONGEST_TICK - 1] + "…"
