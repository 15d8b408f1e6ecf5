"""Turning a dimension and its labels into the horizontal axis of a plot."""

from typing import Any

import numpy as np

from arraydb_operators.expressions.casts import to_text
from arraydb_storage import Dimension, Labels
from arraydb_storage.schema.types import CALENDARS
from arraydb_storage.schema.values import Values

from ...formats.extras import optional
from ...runtime.printable import printable

_MOST_NAMES, _MOST_DATES, _LONGEST_NAME = 16, 6, 20


def is_categorical(labels: Labels) -> bool:
    return labels.type in ("text", "bool")


def lay_out(panel: Any, dimension: Dimension, side: str = "x") -> tuple[Values, Values]:
    """Name and tick an axis. Returns the positions to draw, in its order, and their places on it.

    Numbers and real times are drawn to scale. Text and the times of model calendars name evenly spaced ticks.
    """
    labels, axis = dimension.meaning, getattr(panel, f"{side}axis")
    axis.set_label_text(shortened(dimension.name, 40), parse_math=False)
    if is_categorical(labels) or labels.type in CALENDARS:
        places = np.arange(dimension.length)
        ticks = places[:: -(-len(places) // (_MOST_NAMES if is_categorical(labels) else _MOST_DATES))]
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if side == "x" else {}
        axis.set_ticks(ticks, names(labels, ticks), fontsize="small", parse_math=False, **slant)
        return places, places
    order = np.argsort(labels.values, kind="stable")
    order = order[np.isfinite(labels.values[order])]
    places = labels.values[order]
    if places.dtype.kind == "M":
        dates = optional("matplotlib.dates", "plot")
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    elif _spans_decades(places):
        panel.set(**{f"{side}scale": "log"})
    elif places.dtype.kind != "f":
        panel.locator_params(side, integer=True, nbins=5, min_n_ticks=1)
    return order, places


def _spans_decades(places: Values) -> bool:
    """As in a dilution series, most of which a linear axis would pile up at zero."""
    return bool(
        len(places) > 3 and places[0] > 0 and places[-1] / 100 > places[0] and np.median(places) < places[-1] / 10
    )


def names(labels: Labels, positions: Values) -> list[str]:
    return [shortened(text.removesuffix(" 00:00:00")) for text in to_text(labels.values[positions], labels.type)]


def shortened(text: str, longest: int = _LONGEST_NAME) -> str:
    """Both ends stay, since long names often differ only at one of them.

    >>> shortened("plasma sample number 17", 12)
    'plasma…er 17'
    """
    text = printable(text)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[longest // 2 + 1 - longest :]}"
