"""The CP family: a weighted sum of rank-one components."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import prod, sqrt
from typing import Any

import numpy as np

from arraydb_operators.cp.factor_equations import CP_EQUATIONS
from arraydb_operators.cp.matching import DEGENERATE
from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.plain_starts import Drawn
from arraydb_operators.cp.pruning import least_loss
from arraydb_operators.fitting.appended import FactorEquations
from arraydb_operators.fitting.convergence import Fit, Fitted, Stopping, fixed
from arraydb_operators.fitting.final_model import Decomposition
from arraydb_operators.fitting.invention import OUTSIZED
from arraydb_operators.fitting.losses import SQUARED_ERROR, Loss
from arraydb_operators.fitting.restarts import EXACT
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.loss_pass import pass_nanoseconds
from arraydb_operators.tensors.tensor import Tensor
from arraydb_operators.two_phase.schedules import SCHEDULES
from arraydb_storage import DataError, Dimension, LimitError, QueryError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values
from arraydb_storage.system.sizes import format_size

from ...formats.objects.convert import is_instance
from ...options import number, one_of, one_or_list, option, positive, whole_number
from ...schemas import COMPONENT
from ..array_layout import Layout
from ..exchange.libraries import tensorly_arrays
from ..factor_family import FactorFamily
from ..family import Dimensions, EarlierModel, ModelOutline, Problem, ReadFactors
from ..initial_factors import earlier_factors, with_mean_rows
from ..method import Method
from ..planning_context import PlanningContext, TreeSearch
from .constraints import ConstraintOptions, constrained
from .earlier_order import in_earlier_order
from .losses import LOSSES, LossOptions, check_constraints, generalised_method, weighted_method, with_loss_checked
from .method import CpPlanner, on_filled
from .routes import fit_block
from .two_phase import TwoPhasePlan

DEFAULT_POLISH = 5


@dataclass(frozen=True, kw_only=True)
class CpMethodOptions(LossOptions, ConstraintOptions):
    method: str = option(one_of("auto", "als", "2pcp"), "the algorithm", "auto")
    blocks: int | Shape | None = option(one_or_list(positive), "2PCP: the partitions of each mode", None)
    schedule: str | None = option(one_of(*SCHEDULES), "2PCP: the order of phase 2's updates", None)
    buffer: float | None = option(
        number(lambda share: 0 < share <= 1, "above 0 and at most 1"),
        "2PCP: the resident share of phase 2's data",
        None,
    )
    polish: int | None = option(whole_number(0), "2PCP: the most exact sweeps at the end", None)

    @property
    def is_plain(self) -> bool:
        return self.method == "als"

    @property
    def may_use_gpu(self) -> bool:
        return self.method != "2pcp" and self.loss == SQUARED_ERROR.name


@dataclass(frozen=True, kw_only=True)
class CpOptions(CpMethodOptions):
    rank: int = option(positive, "the number of components")


class CpFamily(FactorFamily[CpOptions]):
    name, title, options, numbers = "cp", "CP", CpOptions, CpModel
    other_names = ("parafac",)
    meaning = "Fit a sum of rank-one components, a model that is known as CP and as PARAFAC."
    example = "CREATE MODEL c AS CP(x, rank => 2, starts => 3);"
    leading_name, what_is_held, shares_components = "weights", "the factors", True
    projects_by_fitting = sums_over_nonzeros = has_jackknife = True

    def leading_axes(self, dimensions: Dimensions, ranks: Shape) -> list[Dimension]:
        return [Dimension(COMPONENT, ranks[0])]

    def with_defaults(self, options: Mapping[str, Any], init: ModelOutline) -> Mapping[str, Any]:
        taken: dict[str, Any] = {"rank": init.ranks and max(init.ranks), "loss": init.loss_name}
        if str(options.get("loss") or init.loss_name).lower() == init.loss_name and options.get("fixed"):
            taken["huber_delta"] = init.huber_delta
        return {**taken, **{name: value for name, value in options.items() if value is not None}}

    def loss_named(self, name: str) -> Loss:
        if name not in LOSSES:
            raise DataError(f"this version of arraydb does not know the loss '{name}'; upgrade it")
        return LOSSES[name]

    def lists_nonzeros(self, problem: Problem[CpOptions]) -> bool:
        return problem.options.loss == "poisson" and not problem.options.weights

    def asked_ranks(self, source: str, dimensions: Dimensions, options: CpOptions, init: ModelOutline | None) -> Shape:
        return (options.rank,) * len(dimensions)

    def problem(
        self, source: str, dimensions: Dimensions, options: CpOptions, init: ModelOutline | None
    ) -> Problem[CpOptions]:
        problem = constrained(super().problem(source, dimensions, with_loss_checked(options), init), source, init)
        check_constraints(options.loss, problem.constraints, [each.name for each in dimensions])
        if len(problem.constraints.fixed) == len(dimensions):
            raise QueryError("fixed leaves no mode to fit")
        for name in ("blocks", "schedule", "buffer", "polish"):
            if options.method != "2pcp" and getattr(options, name) is not None:
                raise QueryError(f"{name} is an option of 2PCP; add method => '2pcp'")
        return problem

    def check_memory(self, problem: Problem[CpOptions], context: PlanningContext) -> None:
        options = problem.options
        if options.tree == "balanced":
            needed = context.trees.cp_time(context.layout, options.rank).path_bytes(context.cp_tree())
            if needed > context.node_room + context.limit // 4:
                size = format_size(needed)
                raise LimitError(f"the balanced tree needs {size}; raise memory_limit, or drop the option")
        if options.method == "2pcp":
            TwoPhasePlan(context, options.blocks, options.schedule, options.buffer)

    def sparse_sweep_time(self, problem: Problem[CpOptions], layout: Layout, trees: TreeSearch) -> float:
        if problem.options.loss == SQUARED_ERROR.name:
            return super().sparse_sweep_time(problem, layout, trees)
        return 2 * pass_nanoseconds(layout.nonzeros or 0, problem.largest_rank, is_listed=True)

    def dense_sweep_time(self, problem: Problem[CpOptions]) -> float | None:
        is_generalised = problem.options.loss != SQUARED_ERROR.name
        return (
            2 * pass_nanoseconds(prod(problem.shape), problem.largest_rank, is_listed=False) if is_generalised else None
        )

    def model_bytes(self, problem: Problem[CpOptions]) -> int:
        rank = problem.options.rank
        return 8 * rank * (sum(problem.shape) + (len(problem.shape) + 3) * rank // 3)

    def method(self, problem: Problem[CpOptions], context: PlanningContext, given: ReadFactors | None) -> Method:
        options = problem.options
        if options.loss != SQUARED_ERROR.name:
            singular = options.init == "svd" and on_filled(Drawn(context.rank, context.seed, singular=True))
            return generalised_method(
                options, context, partial(_given_start, given, context) if given else singular or None
            )
        plan = partial(self._least_squares, options, given)
        return weighted_method(context, plan) if options.weights else plan(context)

    def _least_squares(self, options: CpOptions, given: ReadFactors | None, context: PlanningContext) -> Method:
        start: Fit[CpModel] | None = None
        if given:
            start = partial(_given_start, given, context)
        elif options.init or (options.is_plain and not context.is_general):
            drawn = Drawn(context.rank, context.seed, singular=options.init == "svd")
            start = on_filled(drawn) if context.is_general else drawn
        if options.method == "2pcp" and not context.is_general:
            return _two_phase(options, context, start)
        planner = CpPlanner(context, options.is_plain)
        return planner.method(start) if start else _default_method(planner)

    def aligned(self, numbers: CpModel, earlier: EarlierModel[CpModel], problem: Problem[CpOptions]) -> CpModel:
        return in_earlier_order(numbers, earlier_factors(earlier), problem.constraints)

    def notices(self, result: Decomposition, options: CpOptions) -> Iterator[str]:
        if options.l1 and (removed := int(np.count_nonzero(result.model.weights == 0))):
            yield f"{removed} component(s) have the weight 0, so they mean nothing; lower l1 or the rank"
        if (congruence := result.summary["min_congruence"]) < DEGENERATE:
            advice = "nonnegative prevents that, and CP_RANKS shows which ranks are sound"
            if options.runs_to_the_end and _has_surplus_component(result):
                advice = "one component explains no more than noise would, so lower the rank"
            yield f"two components cancel each other (congruence {congruence:.3f}), so they mean little; {advice}"

    def factor_equations(self, problem: Problem[CpOptions]) -> FactorEquations[CpModel] | None:
        return CP_EQUATIONS if problem.options.loss == SQUARED_ERROR.name else None

    def row_map(self, new: CpModel, old: CpModel, mode: int) -> Values:
        return np.diag(np.divide(new.weights, old.weights, where=old.weights != 0, out=np.zeros(new.rank)))

    def to_matlab(self, parts: Mapping[str, Values]) -> Mapping[str, Any]:
        """The fields of Tensor Toolbox's ktensor."""
        weights, *factors = parts.values()
        return {"lambda": weights, "u": np.fromiter(factors, object)}

    def to_tensorly(self, tensorly: Any, parts: Sequence[Any]) -> Any:
        return tensorly.cp_tensor.CPTensor((parts[0], list(parts[1:])))

    def to_pyttb(self, pyttb: Any, parts: Sequence[Values]) -> Any:
        return pyttb.ktensor(list(parts[1:]), parts[0])

    def from_library(self, value: Any) -> tuple[str, CpModel] | None:
        if is_instance(value, "tensorly.cp_tensor", "CPTensor"):
            return self.copied("TensorLy", tensorly_arrays(value.weights, *value.factors))
        if is_instance(value, "pyttb", "ktensor"):
            return self.copied("pyttb", [value.weights, *value.factor_matrices])
        return None


@lru_cache(64)
def _default_method(planner: CpPlanner) -> Method:
    """Planning takes a good part of a small fit, and such fits often come many alike."""
    return planner.method()


def _two_phase(options: CpOptions, context: PlanningContext, start: Fit[CpModel] | None) -> Method:
    plan = TwoPhasePlan(context, options.blocks, options.schedule, options.buffer)
    sweeps = DEFAULT_POLISH if options.polish is None else options.polish
    method = Method("2PCP", plan.method(fit_block, start), [plan, f"polish: at most {sweeps} sweeps"])
    if not sweeps:
        return method
    polish = CpPlanner(replace(context, stopping=replace(context.stopping, max_iter=sweeps)), is_plain=True)
    return replace(method, fit=polish.finish(method.fit), tree=polish.tree())


def _given_start(
    read: ReadFactors, context: PlanningContext, array: Tensor, sum_of_squares: float, run: Run
) -> Fitted[CpModel]:
    """Rows that the given factors lack are solved for first, so that they cannot disturb the rest."""
    factors, constraints = read(run), context.constraints
    grown = {mode for mode, factor in enumerate(factors) if np.isnan(factor).any()} - set(constraints.fixed)
    whole = [np.nan_to_num(each) if n in constraints.fixed else with_mean_rows(each) for n, each in enumerate(factors)]
    start = Fitted(CpModel(np.ones(context.rank), whole))
    if not grown:
        return start
    kept = constraints.fixing(tuple(mode for mode in range(len(factors)) if mode not in grown))
    solving = replace(context, constraints=kept, stopping=Stopping(0, 1), asked_starts=1)
    one_sweep = CpPlanner(solving, is_plain=True).method(fixed(start))
    return Fitted(one_sweep.fit(array, sum_of_squares, run.aside()).model)


def _has_surplus_component(result: Decomposition) -> bool:
    """A component that is fitted to noise explains about one cell's variance for each of its numbers.

    The residual of a poor fit is no measure of the noise.
    """
    summary = result.summary
    if summary["doubtful"] or summary["relative_size"] > OUTSIZED:
        return False
    weights, *factors = (np.nan_to_num(each.astype(float)) for each in result.model.arrays)
    model = CpModel(weights, factors).normalised()
    noise = summary["rms_error"] * sqrt(sum(model.shape) * model.cells / summary["observed"])
    return bool(least_loss(model) < 2 * noise + EXACT * model.norm)
