"""Converting all the parts of a model to one table, for formats that hold rows, and back."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from math import prod

import numpy as np

from arraydb_operators.expressions.casts import to_text
from arraydb_storage import Dimension, Vector
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...formats.schema_json import MODEL_KEY
from ..exchange.libraries import step_values
from ..family import ModelValue
from ..loadings import loadings
from .description import describe, described_model

Columns = dict[str, Values]
COLUMNS_READ = "part", MODEL_KEY, "v"
_LEAD, _PIECE_LENGTH = "zlib", 4000


def long_form(model: ModelValue) -> Columns:
    """The rows of each part, which the column `part` names. What a row lacks is `None`."""
    parts = list(_parts(model))
    names = dict.fromkeys(name for part in parts for name in part if name != "v")
    columns = {
        name: np.concatenate([part.get(name, np.full(len(part["v"]), None)) for part in parts]) for name in names
    }
    values = np.concatenate([part["v"] for part in parts])
    return {**columns, MODEL_KEY: _description_column(model, len(values)), "v": values}


def _description_column(model: ModelValue, rows: int) -> Values:
    """The description in pieces, in the first rows. Each begins with letters, so that it reads as plain text."""
    factors = model.family.factor_names(model.dimensions)
    listed = model.family.loading_arrays(model) if factors else {}
    places = {name: _row_order(model.parts[name], listed[mode]) for mode, name in factors.items()}
    text, column = describe(model, places), np.full(rows, None)
    width = max(_PIECE_LENGTH, -(-len(text) // rows))
    for row, start in enumerate(range(0, len(text), width)):
        column[row] = _LEAD + text[start : start + width]
    return column


def _row_order(part: Values, listed: Values) -> dict[str, Shape]:
    """The shape in which the rows list a factor, and the order of axes that turns it back into the part."""
    orders = permutations(range(part.ndim))
    axes = next(each for each in orders if np.array_equal(listed.transpose(each), part, equal_nan=True))
    return {"shape": listed.shape, "axes": axes}


def from_long_form(columns: Sequence[Vector], limit: int) -> ModelValue:
    """The inverse of `long_form`, from the columns `COLUMNS_READ`."""
    names, pieces, numbers = columns
    listed = pieces.values if (null := pieces.nulls()) is None else pieces.values[~null]
    values = numbers.values if (null := numbers.nulls()) is None else np.where(null, np.nan, numbers.values)

    def part(name: str, order: dict[str, Shape] | None) -> Values:
        own: Values = values[names.values == name]
        return (
            own.reshape(order["shape"]).transpose(order["axes"]) if order and own.size == prod(order["shape"]) else own
        )

    return described_model("".join(each.removeprefix(_LEAD) for each in listed), part, limit)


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
