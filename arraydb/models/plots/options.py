"""The options of pictures. Each kind of picture takes some of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from arraydb_storage import QueryError

from ...options import Expected, flag, list_of, number, one_of, option, read_options, text, whole_number

_COMMON = ("title", "figsize", "dpi")
_TAKEN = {
    "model": ("color", "map", "layout", "lines", "convergence"),
    "array": ("color", "map", "style", "x", "y"),
    "table": ("color", "style", "x", "y"),
    "scores": ("color", "components", "style"),
    "outliers": ("color",),
    "ranks": ("starts",),
    "overlay": ("lines",),
    "intervals": ("lines",),
}


def _size(value: Any) -> tuple[float, ...]:
    if len(size := list_of(number(lambda inches: 1 <= inches <= 50, "of inches, from 1 to 50"))(value)) != 2:
        raise Expected("a width and a height in inches, as in [7, 4]")
    return size


@dataclass(frozen=True)
class PlotOptions:
    title: str | None = option(text, "the figure's title; '' leaves it out", None)
    figsize: tuple[float, ...] | None = option(_size, "the width and the height in inches", None)
    dpi: int | None = option(whole_number(20, 1200), "the dots per inch", None)
    color: str | None = option(text, "the labels or the column by which to colour points or lines", None)
    map: tuple[str, ...] | None = option(list_of(text), "two dimensions, up and across, to draw as images", None)
    layout: str = option(one_of("modes", "components"), "a panel for each mode, or a row for each component", "modes")
    lines: tuple[str, ...] | None = option(list_of(text), "the dimensions whose positions are joined by lines", None)
    convergence: bool = option(flag, "whether to add a panel of the fit after each sweep", False)
    style: str | None = option(one_of("lines", "points", "bars", "map"), "how to draw the values", None)
    x: str | None = option(text, "the column on the horizontal axis", None)
    y: tuple[str, ...] | None = option(list_of(text), "the column or columns on the vertical axis", None)
    components: tuple[int, ...] | None = option(
        list_of(whole_number(0)), "the components to plot against each other", None
    )
    starts: bool = option(flag, "whether to add each start's error and similarity", False)


def plot_options(kind: str, given: Mapping[str, Any]) -> PlotOptions:
    options, taken = read_options(PlotOptions, given), (*_TAKEN[kind], *_COMMON)
    for name, value in given.items():
        if value is not None and name not in taken:
            raise QueryError(f"the option {name} does not apply to this picture; it takes {', '.join(taken)}")
    return options
