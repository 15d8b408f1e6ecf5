"""What the picture of a PCA model shows besides its factors: the maps of its patterns, and the variance explained."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import Modes, other_modes
from arraydb_operators.pca.model import PcaModel
from arraydb_storage import Dimension, QueryError
from arraydb_storage.schema.values import Values

from ..family import ModelValue
from ..plots.axis import shortened
from ..plots.marks import component_style, draw_series


def _names(model: ModelValue, modes: Modes) -> str:
    return ", ".join(model.dimensions[mode].name for mode in modes)


def _sides(numbers: PcaModel) -> list[tuple[Modes, Values]]:
    """The modes of each side that have several positions, with its scores or its patterns."""
    parts = numbers.scores, numbers.patterns
    return [(tuple(mode for mode in range(numbers.order) if part.shape[1 + mode] > 1), part) for part in parts]


def image(model: ModelValue, modes: Modes, component: int) -> tuple[Values, str]:
    """A component over two modes of one side. The known values are averaged over that side's other modes."""
    for own, part in _sides(model.numbers):
        if set(modes) <= set(own):
            values, rest = part[component], other_modes(part.ndim - 1, modes)
            counts, sums = (~np.isnan(values)).sum(rest), np.nansum(values, rest)
            mean = np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
            averaged = _names(model, tuple(mode for mode in own if mode not in modes))
            note = f" ({model.numbers.explained[component]:.1%})" + (averaged and f", mean over {shortened(averaged)}")
            return mean if modes[0] < modes[1] else mean.T, note
    raise QueryError("map takes two dimensions of the patterns, or two of the scores, but not one of each")


def panels(model: ModelValue) -> Iterator[Callable[[Any], object]]:
    mapped = model.family.usual_map(model.dimensions)
    for modes, part in _sides(model.numbers):
        if modes and not {*mapped, *model.factors} & set(modes):
            values = part.reshape(len(part), -1).T
            in_order = Dimension(f"{_names(model, modes)}, in order", len(values))
            yield partial(draw_series, in_order if modes[1:] else model.dimensions[modes[0]], values)
    yield partial(_explained, model.numbers.explained)


def _explained(shares: Values, panel: Any) -> None:
    components = range(len(shares))
    panel.bar(components, 100 * shares, color=[component_style(each)["color"] for each in components])
    panel.set(xlabel="component", ylabel="variance explained (%)")
    panel.set_title(f"{shares.sum():.1%} in all", fontsize="medium")
    panel.locator_params("x", integer=True, nbins=10, min_n_ticks=1)
