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
    return {"training": {"mode": free[0], "basis": basis.tolist()}}
