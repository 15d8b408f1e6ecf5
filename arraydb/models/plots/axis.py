"""Turning a dimension and its labels into an axis of a plot."""

import re
from typing import Any

import numpy as np

from arraydb_operators.expressions.casts import to_text
from arraydb_storage import Dimension, Labels
from arraydb_storage.schema.types import CALENDARS, DURATIONS
from arraydb_storage.schema.values import Values

from ...formats.extras import optional
from ...labels.geography import is_longitude
from ...runtime.printable import printable

_MOST_NAMES, _MOST_DATES, _LONGEST_NAME = 16, 6, 20
_LONG_UNITS = {"days": 86400, "h": 3600, "min": 60}


def is_categorical(labels: Labels) -> bool:
    return labels.type in ("text", "bool")


def lay_out(panel: Any, dimension: Dimension, side: str = "x") -> tuple[Values, Values]:
    """Name and tick an axis. Returns the positions to draw, in its order, and their places on it.

    Numbers and times are drawn to scale. Text names evenly spaced ticks.
    """
    labels, axis = dimension.meaning, getattr(panel, f"{side}axis")
    axis.set_label_text(caption(dimension.name, labels.units), parse_math=False)
    if labels.type in CALENDARS and dimension.length > 1:
        labels = _as_real_times(labels)
    elif labels.type in DURATIONS:
        seconds = labels.values / np.timedelta64(1, "s")
        longest = np.abs(seconds[np.isfinite(seconds)]).max(initial=0)
        unit = next((unit for unit, length in _LONG_UNITS.items() if longest >= 5 * length), "s")
        labels = Labels("", "float64", seconds / _LONG_UNITS.get(unit, 1))
        axis.set_label_text(caption(dimension.name, unit), parse_math=False)
    elif is_longitude(dimension, by_name=False) and np.isfinite(labels.values).all():
        labels = Labels("", "float64", np.unwrap(labels.values, period=360))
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
        axis.update_units(places)
        dates = optional("matplotlib.dates", "plot")
        locator = dates.AutoDateLocator(minticks=2, maxticks=6)
        axis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    elif _spans_decades(places):
        panel.set(**{f"{side}scale": "log"})
    elif places.dtype.kind != "f":
        panel.locator_params(side, integer=True, nbins=5, min_n_ticks=1)
    return order, places


def _as_real_times(labels: Labels) -> Labels:
    """Times of a model calendar, at the same share of the same month. No tick could show the difference."""
    texts = to_text(labels.values, labels.type)
    if not all(re.match(r"(?!0000)\d{4}-", each) for each in texts):
        return labels
    months, days = texts.astype("U7").astype("M8[M]"), np.array([int(each[8:10]) - 1 for each in texts])
    into = days.astype("m8[D]") + (labels.values - labels.values.astype("M8[D]"))
    lengths = ((months + 1).astype("M8[D]") - months).astype(float)
    usual = 30 if "360" in labels.type else np.where(lengths < 30, 29, lengths)
    return Labels("", "timestamp", months + (into * (lengths / usual)).astype("m8[us]"))


def caption(name: str, units: Any) -> str:
    """
    >>> caption("lat", "degrees_north"), caption("v", None)
    ('lat (°N)', 'v')
    """
    units = {"degrees_north": "°N", "degrees_east": "°E"}.get(str(units), units)
    return shortened(name, 40) + ("" if units in (None, "", "1") else f" ({shortened(str(units))})")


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
