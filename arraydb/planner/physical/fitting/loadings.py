"""A model's factors in long form, in the units of the fit or in the original ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from arraydb_operators.arrays.materialise import to_numpy
from arraydb_operators.relational.joins.centre_and_scale import scales
from arraydb_operators.runtime.run import Run
from arraydb_storage import Dimension
from arraydb_storage.schema.values import Values

from ....options import flag, option
from ....runtime.settings import Settings
from .model_plans import ModelValue, as_model
from .reports import Report


@dataclass(frozen=True)
class LoadingsOptions:
    original: bool = option(flag, "whether to undo SCALE", False)


def units(value: ModelValue, run: Run) -> list[Values]:
    """For each mode, what its slices were divided by in all."""
    found: list[Values] = [np.ones(each.length) for each in value.dimensions]
    for step in scales(value.steps):
        # A slice that drops the scaled mode leaves one number, which any factor can carry.
        found[step.modes[0] if step.modes else 0] *= to_numpy(step.tensor, run)
    return found


def loadings(value: ModelValue, by: list[Values] | None = None) -> dict[str, Values]:
    """With each factor's rows multiplied `by` its mode's numbers."""
    dimensions, factors = value.dimensions, value.parts()[1:]
    if by is not None:
        factors = [(each * unit[:, None]).astype(each.dtype) for each, unit in zip(factors, by, strict=True)]
    places, labelled = [np.indices(factor.shape).reshape(2, -1) for factor in factors], {}
    pairs = list(zip(dimensions, places, strict=True))
    if any(each.labels for each in dimensions):
        labelled["label"] = np.concatenate([_texts(each)[place[0]] for each, place in pairs])
    return {
        "dimension": np.repeat([each.name for each in dimensions], [factor.size for factor in factors]),
        "coordinate": np.concatenate([place[0] + each.start for each, place in pairs]),
        **labelled,
        "component": np.concatenate([place[1] for place in places]),
        "v": np.concatenate([factor.ravel() for factor in factors]),
    }


def _texts(dimension: Dimension) -> Values:
    """Its own labels, or else the first of its further ones, or else NULL."""
    from arraydb_operators.expressions.casts import to_text

    labels = dimension.own_labels or next(iter(dimension.labels), None)
    return to_text(labels.values, labels.type) if labels else np.full(dimension.length, None)


def bind_loadings(settings: Settings, options: LoadingsOptions, model: Any) -> Report:
    plan = as_model(model)

    def compute(run: Run) -> dict[str, Values]:
        with plan.open(run) as value:
            return loadings(value, units(value, run) if options.original else None)

    label = {"label": "text"} if any(each.labels for each in plan.dimensions) else {}
    types = {"dimension": "text", "coordinate": "int64", **label, "component": "int64", "v": np.dtype(plan.dtype).name}
    return Report(
        f"LOADINGS({plan.name})", "Loadings" + " in the original units" * options.original, [plan], types, compute
    )
