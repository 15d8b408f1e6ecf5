"""CP's options `loss`, `huber_delta` and `weights`: their checks, and the methods that they lead to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.weighted import Weighted
from arraydb_operators.fitting.constraints import Constraints
from arraydb_operators.fitting.convergence import Fit, Stopping
from arraydb_operators.fitting.losses import SQUARED_ERROR, Loss
from arraydb_operators.gcp.losses import GENERALISED_LOSSES
from arraydb_operators.gcp.method import GeneralisedCp
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.masked.weighted import with_weights_applied
from arraydb_storage import QueryError

from ...options import number, one_of, option
from ..method import Method
from ..options import FactorOptions, GivenWeights, weights_option
from ..planning_context import PlanningContext
from .method import CpPlanner

LOSSES: dict[str, Loss] = {SQUARED_ERROR.name: SQUARED_ERROR, **GENERALISED_LOSSES}
_RELATIVE_TOL, _LEAST_TOL = 1e-7, 1e-10
_ROUGH = Stopping(1e-4, 30)
"""A Gaussian fit that only serves as a start need not converge closely."""


@dataclass(frozen=True, kw_only=True)
class LossOptions(FactorOptions):
    loss: str = option(one_of(*LOSSES), "what the fit minimises", SQUARED_ERROR.name)
    huber_delta: float | None = option(
        number(lambda delta: 1e-140 < delta < 1e140, "above 0"), "the error at which Huber's loss becomes linear", None
    )
    weights: GivenWeights | None = weights_option()

    @property
    def loss_name(self) -> str:
        return self.loss


Options = TypeVar("Options", bound=LossOptions)


def with_loss_checked(options: Options) -> Options:
    """The options with the non-negativity that the loss needs."""
    if options.huber_delta is not None and options.loss != "huber":
        raise QueryError("huber_delta is an option of Huber's loss; add loss => 'huber'")
    if options.weights and options.method == "2pcp":
        raise QueryError("the method '2pcp' takes no weights; leave out method")
    if not (loss := GENERALISED_LOSSES.get(options.loss)):
        return options
    if options.method != "auto":
        raise QueryError(f"the method '{options.method}' is for the Gaussian loss only; leave out method")
    if loss.is_nonnegative and options.nonnegative is False:
        raise QueryError(f"the loss '{loss.name}' needs a model that is not negative; leave out nonnegative")
    return replace(options, nonnegative=True) if loss.is_nonnegative else options


def check_constraints(loss: str, constraints: Constraints, dims: Sequence[str]) -> None:
    if loss not in GENERALISED_LOSSES:
        return
    for name in constraints.coupling_names:
        raise QueryError(f"{name} is a constraint for the Gaussian loss only, not for the loss '{loss}'")
    for mode, penalty in constraints.penalties.items():
        if penalty.l1 and mode not in constraints.nonnegative:
            raise QueryError(f"under the loss '{loss}', l1 needs '{dims[mode]}' to be nonnegative too")


def generalised_method(options: LossOptions, context: PlanningContext, given: Fit[CpModel] | None) -> Method:
    loss, constraints = GENERALISED_LOSSES[options.loss], context.constraints
    stopping = context.stopping if options.tol is not None else Stopping(_LEAST_TOL, options.max_iter, _RELATIVE_TOL)
    least_squares = None
    if not options.init:
        plain = Constraints.of(constraints.nonnegative)
        rough = replace(
            context, constraints=plain, stopping=_ROUGH, asked_starts=None, searches=False, avoids_invention=False
        )
        least_squares = _when_needed(lambda: CpPlanner(rough).method().fit)
    fit = GeneralisedCp(
        loss, context.rank, constraints, stopping, context.seed, options.starts, context.searches, given, least_squares,
        options.huber_delta,
    )  # fmt: skip
    passes = "the listed cells" if context.is_sparse else "every cell, a tile at a time"
    details = [f"loss: {loss.name}", f"each step: one pass over {passes}, for the gradients of all modes"]
    return Method("L-BFGS", fit, details)


def weighted_method(context: PlanningContext, plan: Callable[[PlanningContext], Method]) -> Method:
    """Weights are fitted like holes, whether or not there are any."""
    marked = replace(
        context,
        marks=context.marks or context.layout,
        avoids_invention=context.avoids_invention and bool(context.marks),
    )

    def method_for(share: float, run: Run) -> Fit[CpModel]:
        return plan(replace(marked, observed_share=share, room=max(0, min(marked.room, run.spare_bytes)))).fit

    return replace(plan(marked), fit=Weighted(with_weights_applied, method_for))


def _when_needed(plan: Callable[[], Fit[CpModel]]) -> Fit[CpModel]:
    return lambda tensor, sum_of_squares, run: plan()(tensor, sum_of_squares, run)
