"""A fit whose `init` is a model: what it inherits, and how new samples relate to those that the model was fitted to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from arraydb_operators.arrays.chunked import Modes, other_modes
from arraydb_operators.cp.model import CpModel
from arraydb_operators.tensors.dense.leverage import whitening
from arraydb_operators.tucker.cores import grams_of, times, unfold
from arraydb_operators.tucker.model import TuckerModel
from arraydb_storage import QueryError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..planner.binder.operands import as_step
from ..planner.logical.plans import Plan
from ..planner.physical.fitting.model_plans import ModelPlan, ModelValue
from .initial_factors import paired_modes
from .options import FitOptions

Options = TypeVar("Options", bound=FitOptions)


def with_inherited_rank(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """CP's options as they were given, with the rank of `init` if that is a model and they have none."""
    init = as_step(options.get("init"))
    if options.get("rank") is None and isinstance(init, ModelPlan) and init.ranks:
        return {**options, "rank": max(init.ranks)}
    return options


def inherited_ranks(source: Plan, init: Any) -> Shape | None:
    """For Tucker: the ranks of `init` in the order of the source's modes, if it is a model."""
    if not isinstance(init, ModelPlan):
        return None
    if init.ranks is None:
        raise QueryError("a model whose ranks are chosen by error must be stored before it is given as init")
    return tuple(init.ranks[mode] for mode in paired_modes(source.schema.dimensions, init, "init"))


def with_inherited_constraints(source: Plan, options: Options) -> Options:
    """A projection is non-negative where its model is, unless `nonnegative` is given."""
    init = options.init
    if not (options.fixed and isinstance(init, ModelPlan) and init.nonnegative and options.nonnegative is None):
        return options
    pairs = zip(source.schema.dims, paired_modes(source.schema.dimensions, init, "init"), strict=True)
    return replace(options, nonnegative=tuple(name for name, mode in pairs if mode in init.nonnegative))


def leverage_basis(model: ModelValue, mode: int) -> Values:
    """The matrix that takes a row of this factor to a vector whose squared norm is the row's leverage."""
    training = model.record.get("training")
    if training and training["mode"] == mode:
        return np.array(training["basis"], float).reshape(-1, model.ranks[mode])
    return whitening(model.numbers.factors[mode])


def training_record(new: CpModel | TuckerModel, fixed: Modes, init: ModelValue, modes: Modes) -> Mapping[str, Any]:
    """What a projection keeps, so that its samples' leverage is taken against the training samples.

    Mode n of `new` is mode `modes[n]` of `init`. Only a fit that leaves one mode free has samples in this sense.
    """
    free, old = other_modes(len(modes), fixed), init.numbers.astype(float)
    if len(free) != 1 or type(new) is not type(old):
        return {}
    (mode,), new = free, new.astype(float)
    if isinstance(new, CpModel) and isinstance(old, CpModel):
        to_old = np.diag(np.divide(new.weights, old.weights, where=old.weights != 0, out=np.zeros(new.rank)))
    else:
        # The core was fitted anew, so each of its slices is expressed in the old core's by least squares.
        grams = grams_of([np.nan_to_num(factor) for factor in new.factors])
        scale = old.magnitude or 1
        new_core, old_core = new.arrays[0] / scale, old.arrays[0].transpose(modes) / scale
        weighted = unfold(times(old_core, grams, mode), mode)
        system, right = weighted @ unfold(old_core, mode).T, weighted @ unfold(new_core, mode).T
        to_old = np.linalg.pinv(system, 1e-13, hermitian=True) @ right
    return {"training": {"mode": mode, "basis": (leverage_basis(init, modes[mode]) @ to_old).tolist()}}
