"""The shell's summary of a model, with a line of bars for each component along each mode."""

from collections.abc import Iterator
from math import isnan

import numpy as np
from rich.cells import cell_len
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from arraydb_storage.schema.values import Values

from ...api.display.text import cell_text, without_midnight
from ...api.model import Model
from ...models.plots.axis import shortened
from ...runtime.printable import printable
from ...schemas import shape_text

_BARS = np.array(list("▁▂▃▄▅▆▇█ "))
_NARROWEST, _WIDEST, _MARGIN = 14, 48, 16
_COLOURS = "cyan", "yellow", "green", "magenta", "blue", "red"


def sparkline(values: Values, width: int) -> str:
    """A bar shows the value furthest from zero among those that it covers, on a scale that includes zero.

    >>> sparkline(np.array([0, 1, 2, np.nan, 7]), 5), sparkline(np.array([0, 0, -4, 1, 3, 3]), 3)
    ('▁▂▃ █', '▅▁█')
    """
    if len(values) > width:
        starts = np.arange(width) * len(values) // width
        high, low = np.fmax.reduceat(values, starts), np.fmin.reduceat(values, starts)
        values = np.where(high >= -low, high, low)
    known = np.isfinite(values)
    bottom, top = values[known].min(initial=0), values[known].max(initial=0)
    heights = np.rint(7 * (values - bottom) / (top - bottom or 1))
    return "".join(_BARS[np.where(known, heights, -1).astype(int)].repeat(width // max(1, len(values))))


def model_summary(model: Model, width: int, most: int) -> Iterator[RenderableType]:
    """Only the first `most` components are drawn."""
    value = model.__arraydb_plan__().value
    rank = shape_text(model.ranks[:1] if value.family.shares_components else model.ranks)
    details = printable(f" of {model.source}: {shape_text(model.shape)}, rank {rank}")
    yield Text.assemble((f"{model.kind.upper()} model", "bold"), details)
    if not isnan(model.fit):
        sweeps = model.start_sweeps + model.iterations
        state = f"{'converged' if model.converged else 'stopped'} after {sweeps} sweep(s)"
        yield Text.assemble((f"fit {model.fit:.6f}", "bold"), f", rms error {model.rms_error:.4g}, {state}")
    agreed = f"; {model.agreed} of {model.starts} starts agreed" * (model.starts > 1)
    yield Text(f"compression {model.compression_ratio:,.1f} to 1{agreed}")

    order, room = len(value.factors), max(width - _MARGIN, _NARROWEST + 2)
    bands = -(-order // (room // (_NARROWEST + 2)))
    for modes in np.array_split(list(value.factors), bands) if order else ():
        yield Text()
        factors = {mode: _longest(value.factors[mode]) for mode in modes}
        yield _factors(model, factors, min(_WIDEST, room // -(-order // bands) - 2), most)
    if max(model.ranks, default=0) > most:
        yield Text(f"the first {most} components", "dim")


def _longest(factor: Values) -> Values:
    """Of a stack with a factor for each slice, the first that has the fewest NULL rows."""
    return factor[np.isnan(factor[..., 0]).sum(1).argmin()] if factor.ndim > 2 else factor


def _factors(model: Model, factors: dict[int, Values], width: int, most: int) -> Table:
    part, strength = model.__arraydb_plan__().value.family.strength
    table, labels, weights = Table(box=None, pad_edge=False), model.labels, model.parts.get(part)
    table.add_column("#", justify="right")
    if weights is not None:
        table.add_column(strength, justify="right")
    for mode in factors:
        name, length = model.dims[mode], model.shape[mode]
        heading = Text.assemble((shortened(printable(name), width - len(f" ({length})")), "bold"), f" ({length})")
        if name in labels:
            ends = without_midnight([_label_text(labels[name][at]) for at in (0, -1)])
            first, last = (shortened(each, width - 2) for each in ends)
            between = " " if cell_len(first + last) + 3 <= width else "\n"
            heading.append(f"\n{first} …{between}{last}", "dim")
        table.add_column(heading, header_style="", no_wrap=True, max_width=width)
    for component in range(min(most, max(each.shape[1] for each in factors.values()))):
        columns = (each[:, component : component + 1].ravel() for each in factors.values())
        lines = (Text(sparkline(each, width), _COLOURS[component % len(_COLOURS)]) for each in columns)
        table.add_row(str(component), *([] if weights is None else [f"{weights[component]:.4g}"]), *lines)
    return table


def _label_text(label: object) -> str:
    return cell_text(np.datetime_as_string(label, "auto") if isinstance(label, np.datetime64) else label)
