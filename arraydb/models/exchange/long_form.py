"""Converting all the parts of a model to one table, for formats that hold rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from arraydb_operators.expressions.casts import to_text
from arraydb_storage import Dimension
from arraydb_storage.schema.values import Values

from ..family import ModelValue
from ..loadings import loadings
from .libraries import step_values

Columns = dict[str, Values]


def long_form(model: ModelValue) -> Columns:
    """The rows of each part, which the column `part` names. What a row lacks is `None`."""
    parts = list(_parts(model))
    names = dict.fromkeys(name for part in parts for name in part if name != "v")
    return {
        name: np.concatenate([part.get(name, np.full(len(part["v"]), None)) for part in parts])
        for name in [*names, "v"]
    }


def _parts(model: ModelValue) -> Iterator[Columns]:
    """First the factors, with the columns of LOADINGS, then the other parts, and then the preprocessing."""
    factors, start = model.family.factor_names(model.dimensions), 0
    rows = loadings(model) if factors else {}
    for mode, name in factors.items():
        factor, labels = model.factors[mode], model.dimensions[mode].labels
        count, width = factor.size, factor.size // model.dimensions[mode].length
        own = {column: values[start : start + count] for column, values in rows.items()}
        further = {f"label_{each.name}": to_text(each.values, each.type).repeat(width) for each in labels if each.name}
        yield {"part": np.full(count, name), **own, **further}
        start += count
    for name, values in model.parts.items():
        if name not in factors.values():
            yield _cells(model, name, values, model.axes[name])
    for name, (modes, values) in step_values(model).items():
        yield _cells(model, name, values, [model.dimensions[mode] for mode in modes])


def _cells(model: ModelValue, part: str, values: Values, axes: Sequence[Dimension]) -> Columns:
    """A row for each cell. The column of one of the source's dimensions is named `coordinate_` and its name."""
    columns = {"part": np.full(values.size, part)}
    for axis, positions in zip(axes, np.indices(values.shape), strict=True):
        is_source = any(axis is each for each in model.dimensions)
        columns[f"coordinate_{axis.name}" if is_source else axis.name] = positions.ravel() + axis.start
    return {**columns, "v": values.ravel()}
