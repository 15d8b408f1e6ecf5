"""The Tucker family: a core that is multiplied by a factor along each mode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import Modes, other_modes, replaced
from arraydb_operators.fitting.appended import FactorEquations
from arraydb_operators.fitting.projection import NewSamples, sample_equations, solved
from arraydb_operators.runtime.run import Run
from arraydb_operators.tucker.cores import grams_of, times, unfold
from arraydb_operators.tucker.factor_equations import TUCKER_EQUATIONS
from arraydb_operators.tucker.hosvd import Hosvd
from arraydb_operators.tucker.model import TuckerModel, model_bytes
from arraydb_storage import Dimension, QueryError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...formats.objects.convert import is_instance
from ...options import number, one_of, one_or_list, option, positive
from ...schemas import COMPONENT
from ..array_layout import Layout
from ..component_order import order_and_signs
from ..exchange.libraries import tensorly_arrays
from ..factor_family import FactorFamily
from ..family import Dimensions, EarlierModel, ModelOutline, ModelValue, Problem, ReadFactors
from ..initial_factors import earlier_factors, paired_modes
from ..method import Method
from ..options import FactorOptions
from ..planning_context import PlanningContext, TreeSearch
from .method import TuckerPlanner

_LIKELY_RANK = 10


@dataclass(frozen=True, kw_only=True)
class TuckerOptions(FactorOptions):
    rank: int | Shape | None = option(one_or_list(positive), "the core's shape, or one length for all its modes", None)
    error: float | None = option(
        number(lambda error: 0 < error < 1, "between 0 and 1"), "instead of rank: the largest relative error", None
    )
    method: str = option(one_of("auto", "hooi", "hosvd"), "the algorithm", "auto")

    @property
    def is_plain(self) -> bool:
        return self.method == "hooi"

    @property
    def iterates(self) -> bool:
        return self.method == "hooi" or (self.method == "auto" and self.error is None)


class TuckerFamily(FactorFamily[TuckerOptions]):
    name, title, options, numbers = "tucker", "Tucker", TuckerOptions, TuckerModel
    meaning = "Fit a core with a factor for each mode, given its rank or the error to reach."
    example = "CREATE MODEL t AS TUCKER(x, rank => [2, 2, 2]);"
    leading_name, what_is_held = "core", "the core and the factors"
    sums_over_nonzeros = True

    def leading_axes(self, dimensions: Dimensions, ranks: Shape) -> list[Dimension]:
        return [Dimension(f"{COMPONENT}_{each.name}", rank) for each, rank in zip(dimensions, ranks, strict=True)]

    def asked_ranks(
        self, source: str, dimensions: Dimensions, options: TuckerOptions, init: ModelOutline | None
    ) -> Shape | None:
        given = options.rank
        if init and given is None and options.error is None:
            if init.ranks is None:
                raise QueryError("a model whose ranks are chosen by error must be stored before it is given as init")
            given = tuple(init.ranks[mode] for mode in paired_modes(dimensions, init, "init"))
        if (given is None) == (options.error is None):
            raise QueryError("give either rank, the shape of the core, or error, the largest relative error")
        if given is None:
            return None
        ranks = (given,) * len(dimensions) if isinstance(given, int) else given
        if len(ranks) != len(dimensions):
            raise QueryError(f"rank has {len(ranks)} entries, but {source} has {len(dimensions)} modes")
        for mode, (each, rank) in enumerate(zip(dimensions, ranks, strict=True)):
            if rank > each.length and not (options.fixed and init):
                raise QueryError(f"mode {mode} ('{each.name}') allows a rank of at most {each.length}, not {rank}")
        return ranks

    def problem(
        self, source: str, dimensions: Dimensions, options: TuckerOptions, init: ModelOutline | None
    ) -> Problem[TuckerOptions]:
        problem = super().problem(source, dimensions, options, init)
        if problem.ranks is None and options.gives_factors:
            raise QueryError("init needs rank, not error")
        for name in ("init", "nonnegative", "starts"):
            asked = getattr(problem.options, name)
            if asked and asked != "svd" and not (options.iterates and problem.ranks):
                raise QueryError(f"{name} needs rank, and a method that iterates")
        # The new samples of a projection may be fewer than their model's rank.
        return replace(problem, ranks=problem.ranks and tuple(map(min, problem.ranks, problem.shape)))

    def model_bytes(self, problem: Problem[TuckerOptions]) -> int:
        return model_bytes(problem.asked_ranks or (1,) * len(problem.shape), problem.shape)

    def sparse_sweep_time(self, problem: Problem[TuckerOptions], layout: Layout, trees: TreeSearch) -> float:
        ranks = problem.asked_ranks or tuple(min(side, _LIKELY_RANK) for side in layout.shape)
        return trees.tucker_time(layout, ranks, 0).per_sweep(trees.tucker_tree(layout, ranks, "flat", 0))

    def result_width(self, problem: Problem[TuckerOptions]) -> int:
        order, rank = len(problem.shape), problem.largest_rank
        return int(rank * (order - 1 + rank ** (order - 2)) // order)

    def method(self, problem: Problem[TuckerOptions], context: PlanningContext, given: ReadFactors | None) -> Method:
        options, ranks, order = problem.options, problem.ranks or (), len(problem.shape)
        nonnegative_core = len(problem.nonnegative) == order
        planner = TuckerPlanner(context, ranks, nonnegative_core, options.method == "auto", options.iterates)
        if options.error and context.marks:
            name = f"{planner.name}, at ranks that grow until the error is met"
            return Method(name, partial(planner.growth.by_error, options.error))
        if given or options.init == "random":
            return planner.method(planner.given_start(partial(_starting_factors, problem, given)))
        if context.is_general or (ranks and options.iterates and options.init is None):
            return planner.method()
        hosvd = Hosvd(ranks or (None,) * order, options.error or 0.0, tuple(range(order)))
        if options.iterates:
            return planner.method(hosvd)
        return Method("HOSVD", hosvd, ["passes over the array: at least 2"])

    def refreshes_from_model(self, options: Mapping[str, Any]) -> bool:
        """An HOSVD takes no start, and `error` may need other ranks than before."""
        return options.get("error") is None and str(options.get("method")).lower() != "hosvd"

    def aligned(
        self, numbers: TuckerModel, earlier: EarlierModel[TuckerModel], problem: Problem[TuckerOptions]
    ) -> TuckerModel:
        core, factors = numbers.core, list(numbers.factors)
        for mode, old in enumerate(earlier_factors(earlier)):
            order, signs = order_and_signs(old, factors[mode])
            core, factors[mode] = core.take(order, mode), factors[mode][order]
            if mode not in problem.constraints.modes:
                core.swapaxes(mode, -1)[...] *= signs
                factors[mode] *= signs[:, None]
        return TuckerModel(core, factors)

    def factor_equations(self, problem: Problem[TuckerOptions]) -> FactorEquations[TuckerModel] | None:
        return TUCKER_EQUATIONS

    def row_map(self, new: TuckerModel, old: TuckerModel, mode: int) -> Values:
        """The core was fitted anew, so each of its slices is expressed in the old core's by least squares."""
        grams, scale = grams_of([np.nan_to_num(factor) for factor in new.factors]), old.magnitude or 1
        new_core, old_core = new.core / scale, old.core / scale
        weighted = unfold(times(old_core, grams, mode), mode)
        system, right = weighted @ unfold(old_core, mode).T, weighted @ unfold(new_core, mode).T
        return np.asarray(np.linalg.pinv(system, 1e-13, hermitian=True) @ right)

    def project(
        self, trained: EarlierModel[TuckerModel], new: NewSamples, samples: Modes, nonnegative: Modes, run: Run
    ) -> TuckerModel:
        (mode,), model = samples, self.rearranged(trained.numbers, trained.modes, trained.rows)
        basis = self.changed_along(model, mode, lambda factor: np.eye(len(factor)))
        with sample_equations(new, samples, basis.reconstruction(), None, run) as equations:
            scores = solved(equations, nonnegative=mode in nonnegative)
        return TuckerModel(model.core, list(replaced(model.factors, mode, scores.T)))

    def map_count(self, model: ModelValue, modes: Modes) -> int:
        return prod(model.ranks[mode] for mode in other_modes(len(model.ranks), modes))

    def image(self, model: ModelValue, modes: Modes, component: int, *positions: Values) -> tuple[Values, str]:
        """The pattern that goes with one component of each other mode. If those modes are several, strongest first."""
        rest = other_modes(len(model.ranks), modes)
        core = model.parts["core"].transpose(*rest, *modes)
        order = np.argsort(-np.square(core).sum((-2, -1)).ravel(), kind="stable")
        place = np.unravel_index(order[component] if len(rest) > 1 else component, core.shape[:-2])
        up, across = (model.factors[mode][at] for mode, at in zip(modes, positions, strict=True))
        title = ", ".join(f"{model.dimensions[mode].name} component {at}" for mode, at in zip(rest, place, strict=True))
        return up @ core[place] @ across.T, title

    def dataset_axes(self, dimensions: Dimensions, ranks: Shape) -> dict[str, Sequence[Dimension]]:
        """Each factor's components are the core's axis for that mode."""
        core = self.leading_axes(dimensions, ranks)
        return {"core": core, **{name: [dimensions[n], core[n]] for n, name in self.factor_names(dimensions).items()}}

    def to_matlab(self, parts: Mapping[str, Values]) -> Mapping[str, Any]:
        """The fields of Tensor Toolbox's ttensor."""
        core, *factors = parts.values()
        return {"core": {"data": core, "size": np.array([core.shape], np.float64)}, "u": np.fromiter(factors, object)}

    def to_tensorly(self, tensorly: Any, parts: Sequence[Any]) -> Any:
        if len(parts) < 3:
            raise QueryError("TensorLy has no Tucker model of one mode; use the model's core and factors")
        return tensorly.tucker_tensor.TuckerTensor((parts[0], list(parts[1:])))

    def to_pyttb(self, pyttb: Any, parts: Sequence[Values]) -> Any:
        return pyttb.ttensor(pyttb.tensor(parts[0]), list(parts[1:]))

    def from_library(self, value: Any) -> tuple[str, TuckerModel] | None:
        if is_instance(value, "tensorly.tucker_tensor", "TuckerTensor"):
            return self.copied("TensorLy", tensorly_arrays(value.core, *value.factors))
        if is_instance(value, "pyttb", "ttensor"):
            factors = [each.toarray() if hasattr(each, "toarray") else each for each in value.factor_matrices]
            return self.copied("pyttb", [value.core.double(), *factors])
        return None


def _starting_factors(problem: Problem[TuckerOptions], given: ReadFactors | None, run: Run) -> list[Values]:
    """The given factors, cut to the ranks of the result, or else random ones."""
    ranks, random = problem.ranks or (), np.random.default_rng(problem.options.seed)
    if given:
        return [factor[:rank] for factor, rank in zip(given(run), ranks, strict=True)]
    return list(map(random.standard_normal, zip(ranks, problem.shape, strict=True)))
