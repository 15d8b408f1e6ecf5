"""A model's factors in long form, in the units of the fit or in the original ones."""

from typing import Any

import numpy as np

from arraydb_operators.arrays.materialise import to_numpy
from arraydb_operators.expressions.casts import to_text
from arraydb_operators.relational.joins.centre_and_scale import scales
from arraydb_operators.runtime.run import Run
from arraydb_storage import Dimension, QueryError
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from .family import ModelOutline, ModelValue


def units(value: ModelValue, run: Run) -> list[Values]:
    """For each mode, the product of all the scales that its slices were divided by."""
    found: list[Values] = [np.ones(each.length) for each in value.dimensions]
    for step in scales(value.steps):
        # A slice that drops the scaled mode leaves one number, which any factor can carry.
        found[step.modes[0] if step.modes else 0] *= to_numpy(step.tensor, run)
    return found


def loadings_columns(model: ModelOutline) -> dict[str, Type]:
    label: dict[str, Type] = {"label": "text"} if any(each.labels for each in model.dimensions) else {}
    further: dict[str, Type] = dict.fromkeys(model.family.loading_axes, "int64")
    if (across := model.family.stacked_across) is not None:
        label |= {"slice": "int64", "slice_label": "text"} if model.dimensions[across].labels else {"slice": "int64"}
    return {"dimension": "text", "coordinate": "int64", **label, **further, "v": model.dtype.name}


def loadings(value: ModelValue, scale_by: list[Values] | None = None) -> dict[str, Values]:
    """`scale_by` holds for each mode the numbers to multiply its factor's rows by."""
    if not (factors := value.family.loading_arrays(value)):
        raise QueryError(f"a {value.family.title} model has no loadings; read its parts: {', '.join(value.parts)}")
    if scale_by is not None:
        factors = {mode: (each.T * scale_by[mode]).T.astype(each.dtype) for mode, each in factors.items()}
    places: list[Any] = [
        (value.dimensions[mode], *np.indices(each.shape).reshape(each.ndim, -1)) for mode, each in factors.items()
    ]
    labelled = {}
    if any(each.labels for each in value.dimensions):
        labelled["label"] = np.concatenate([_texts(dimension)[rows] for dimension, rows, *_ in places])
    if (across := value.family.stacked_across) is not None:
        labelled |= _slice_columns(value.dimensions[across], list(factors.values()))
    axes = value.family.loading_axes
    return {
        "dimension": np.concatenate([np.full(len(rows), dimension.name) for dimension, rows, *_ in places]),
        "coordinate": np.concatenate([rows + dimension.start for dimension, rows, *_ in places]),
        **labelled,
        **{name: np.concatenate([each[at] for each in places]) for at, name in enumerate(axes, -len(axes))},
        "v": np.concatenate([factor.ravel() for factor in factors.values()]),
    }


def _slice_columns(across: Dimension, factors: list[Values]) -> dict[str, Values]:
    """The slice to which each entry of a stack of factors belongs. It is NULL for a factor that all slices share."""
    names = {"slice": (np.arange(across.length) + across.start).astype(object)}
    names |= {"slice_label": _texts(across)} if across.labels else {}

    def spread(values: Values, factor: Values) -> Values:
        return np.tile(values.repeat(factor.shape[2]), len(factor)) if factor.ndim > 2 else np.full(factor.size, None)

    return {column: np.concatenate([spread(values, each) for each in factors]) for column, values in names.items()}


def _texts(dimension: Dimension) -> Values:
    """The dimension's own labels, or else the first of its further labels, or else NULL."""
    labels = dimension.own_labels or next(iter(dimension.labels), None)
    return to_text(labels.values, labels.type) if labels else np.full(dimension.length, None)
