"""A whole model as one table."""

from typing import Any

import numpy as np

from arraydb_operators.scalar.casts import to_text
from arraydb_storage.values import Values

from ..model import Model
from ..planner.plans import COMPONENT


def long_form(model: Model) -> dict[str, Values]:
    """The loadings, then the weights or the core. `part` tells them apart, and what a row lacks is `None`."""
    loadings, value = model.loadings(), model.__arraydb_plan__().value
    ends = np.cumsum([factor.size for factor in model.factors])
    (name, _), *factors = value.schemas().items()
    first = value.parts()[0]
    places = [COMPONENT] if model.kind == "cp" else [f"{COMPONENT}_{each}" for each in model.dims]
    runs: list[tuple[int, dict[str, Any]]] = [
        (0, {"part": np.repeat([part for part, _ in factors], np.diff(ends, prepend=0))}),
        (0, {column: values for column, values in loadings.items() if column != "v"}),
    ]
    for dimension, factor, end in zip(value.dimensions, model.factors, ends, strict=True):
        further = {f"label_{x.name}": to_text(x.values, x.type) for x in dimension.labels if x.name}
        runs.append((end - factor.size, {key: texts.repeat(factor.shape[1]) for key, texts in further.items()}))
    positions = np.indices(first.shape).reshape(first.ndim, -1)
    runs.append((ends[-1], {"part": [name] * first.size, **dict(zip(places, positions, strict=True))}))
    columns: dict[str, Values] = {}
    for start, run in runs:
        for column, values in run.items():
            columns.setdefault(column, np.full(ends[-1] + first.size, None))[start : start + len(values)] = values
    return {**columns, "v": np.concatenate([loadings["v"], first.ravel()])}
