"""A whole model as one table."""

from collections.abc import Iterator, Sequence

import numpy as np

from arraydb_operators.expressions.casts import to_text
from arraydb_storage.schema.values import Values

from ...planner.physical.fitting.loadings import loadings
from ...planner.physical.fitting.model_plans import ModelValue
from ...schemas import COMPONENT
from .preprocessing import preprocessing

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
    (first, *factors), rows, start = model.schemas(), loadings(model), 0
    for name, dimension, rank in zip(factors, model.dimensions, model.ranks, strict=True):
        count = dimension.length * rank
        own = {column: values[start : start + count] for column, values in rows.items()}
        further = {f"label_{x.name}": to_text(x.values, x.type).repeat(rank) for x in dimension.labels if x.name}
        yield {"part": np.full(count, name), **own, **further}
        start += count
    places = [COMPONENT] if model.kind == "cp" else [f"{COMPONENT}_{each.name}" for each in model.dimensions]
    yield _cells(first, model.parts()[0], [(place, 0) for place in places])
    for name, (modes, values) in preprocessing(model).items():
        dimensions = [model.dimensions[mode] for mode in modes]
        yield _cells(name, values, [(f"coordinate_{each.name}", each.start) for each in dimensions])


def _cells(part: str, values: Values, axes: Sequence[tuple[str, int]]) -> Columns:
    """Each axis has the name of its column and its first coordinate."""
    places = {name: at.ravel() + start for (name, start), at in zip(axes, np.indices(values.shape), strict=True)}
    return {"part": np.full(values.size, part), **places, "v": values.ravel()}
