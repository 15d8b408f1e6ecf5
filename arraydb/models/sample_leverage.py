"""The leverage of samples. New samples that are projected onto a model are measured against its training samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import Modes, other_modes
from arraydb_operators.tensors.dense.leverage import whitening
from arraydb_storage.schema.values import Values

from .factor_family import FactorFamily
from .family import ModelValue


def leverage_basis(model: ModelValue, mode: int) -> Values:
    """The matrix that takes a row of this factor to a vector whose squared norm is the row's leverage."""
    training, factor = model.record.get("training"), model.factors[mode].T
    if training and training["mode"] == mode:
        return np.array(training["basis"], float).reshape(-1, len(factor))
    return whitening(factor)


def training_basis(model: ModelValue, samples: Modes) -> tuple[Values, int]:
    """The same matrix for a row of scores, and the number of training samples."""
    training, scores = model.record.get("training"), model.family.scores(model, samples)
    if training and (training["mode"],) == samples:
        weights = model.parts.get("weights", 1.0)
        return leverage_basis(model, samples[0]) / np.where(weights == 0, np.inf, weights), training.get("count", 0)
    scores = scores.reshape(-1, scores.shape[-1])
    # Leverage does not depend on the components' scales, but the test for a dependent one does.
    sizes = np.fmax.reduce(np.abs(scores), initial=0)
    sizes = np.where(sizes > 0, sizes, 1)
    return whitening((scores / sizes).T) / sizes, int((~np.isnan(scores).any(1)).sum())


def training_record(
    family: FactorFamily[Any], new: Any, fixed: Modes, init: ModelValue, modes: Modes
) -> Mapping[str, Any]:
    """What the projection `new` keeps of the training samples. Its mode n is the mode `modes[n]` of `init`.

    Only a fit that leaves one mode free has samples in this sense.
    """
    free = other_modes(len(modes), fixed)
    if len(free) != 1 or family is not init.family:
        return {}
    old = family.rearranged(init.numbers.astype(float), modes, [slice(None)] * len(modes))
    basis = leverage_basis(init, modes[free[0]]) @ family.row_map(new.astype(float), old, free[0])
    return {"training": {"mode": free[0], "basis": basis.tolist(), "count": training_basis(init, (modes[free[0]],))[1]}}
