"""Planning the refits of JACKKNIFE, and turning their spread into intervals."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from arraydb_operators.cp.jackknife import Spread, left_out_fits, own_noise
from arraydb_operators.cp.model import CpModel
from arraydb_operators.fitting.convergence import Fitted, fixed
from arraydb_operators.fitting.losses import SQUARED_ERROR
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.masked.weighted import with_weights_applied
from arraydb_operators.tensors.tensor import Tensor
from arraydb_operators.tensors.weights import Weights
from arraydb_storage.schema.values import Values

from ..family import ModelValue, Problem
from ..loadings import loadings
from ..planning_context import PlanningContext
from .family import CpOptions
from .losses import generalised_method
from .sweeps import shared_tree, start_bytes, updates_for

_FAINT_WEIGHT = 1e-9


def standard_errors(
    model: CpModel,
    mode: int,
    groups: Values,
    problem: Problem[CpOptions],
    context: PlanningContext,
    source: tuple[Tensor, float, Any],
    record: Mapping[str, Any],
    run: Run,
) -> Spread:
    """`source` has the tensor and its squared norm. Under the squared error, the refits share their passes."""
    (tensor, squares, _), start = source, CpModel.from_arrays(list(map(np.nan_to_num, model.arrays)))
    spread = Spread(start, mode, groups)
    if problem.options.loss != SQUARED_ERROR.name:
        for group, refit in enumerate(_one_by_one(start, mode, groups, problem, context, tensor, squares, run)):
            spread.add([group], [each[None] for each in refit.model.arrays], refit.converged)
        spread.unknown_for_samples()
        return spread
    with with_weights_applied(tensor, squares, run) if tensor.weights else nullcontext((tensor, 1.0)) as (tensor, mean):
        context = replace(context, marks=context.marks or context.layout) if tensor.is_masked else context
        each, count = start_bytes(context, tensor.shape), int(groups.max()) + 1
        together = max(1, min(count, min(context.room, run.spare_bytes) // 4 // each))
        tree = shared_tree(replace(context, room=max(0, context.room - together * each)), together)
        with run.reservation.hold(together * each, "the refits"):
            updates, squares = (
                updates_for(context, extrapolates=True),
                tensor.squared_norm(run, squares if not tensor.is_masked else None),
            )
            left_out_fits(spread, together, tensor, squares, tree, updates, run)
        spare = record["observed"] - start.rank * (sum(tensor.shape) - tensor.order + 1)
        objective = record.get("objective", record["rms_error"] ** 2 * record["observed"])
        spread.add_noise(own_noise(start, mode, tensor, run) * (objective / mean / spare if spare > 0 else np.nan))
    return spread


def _one_by_one(
    start: CpModel,
    mode: int,
    groups: Values,
    problem: Problem[CpOptions],
    context: PlanningContext,
    tensor: Tensor,
    squares: float,
    run: Run,
) -> Iterator[Fitted[CpModel]]:
    """A sample is left out by giving it a weight that is too small to matter."""
    given, options = tensor.weights, replace(problem.options, tol=None)
    fit = generalised_method(options, context, fixed(Fitted(start))).fit
    for group in range(count := int(groups.max()) + 1):
        tensor.weights = Weights.along(mode, np.where(groups == group, _FAINT_WEIGHT, 1.0), tensor.shape, given)
        yield fit(tensor, squares, run.aside())
        run.report("Jackknife", group + 1, count)


def interval_columns(model: ModelValue, errors: Sequence[Values], count: int, level: float) -> dict[str, Values]:
    """The columns of LOADINGS, and Student's interval around each value. Each of `errors` is R x I."""
    from scipy.special import stdtrit  # Deferred for start-up time.

    columns = loadings(model)
    se = np.where(np.isnan(columns["v"]), np.nan, np.concatenate([each.T.ravel() for each in errors]))
    reach = stdtrit(count - 1, (1 + level) / 2) * se
    return columns | {"se": se, "low": columns["v"] - reach, "high": columns["v"] + reach}
