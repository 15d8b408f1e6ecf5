"""The PARAFAC2 family: like CP, but each slice has its own factor along one mode."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import Modes, other_modes
from arraydb_operators.cp.matching import DEGENERATE
from arraydb_operators.fitting.constraints import Constraints
from arraydb_operators.fitting.final_model import Decomposition
from arraydb_operators.fitting.projection import NewSamples
from arraydb_operators.parafac2.method import Parafac2Method, compressed_width
from arraydb_operators.parafac2.model import Parafac2Model, Roles
from arraydb_operators.parafac2.projection import with_new_slices
from arraydb_operators.parafac2.starts import FIRST_STARTS, MOST_STARTS
from arraydb_operators.runtime.run import Run
from arraydb_storage import Dimension, QueryError, Schema
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...modes import mode_name, mode_number
from ...options import one_of, option, positive
from ...schemas import COMPONENT
from ..component_order import best_order, known_cosines
from ..family import Dimensions, EarlierModel, Family, ModelOutline, ModelValue, Problem, ReadEarlier, ReadFactors
from ..initial_factors import paired_modes
from ..method import Method
from ..options import FitOptions, nonnegative_option
from ..planning_context import PlanningContext
from . import exchange

_COUPLED = 1e-6


@dataclass(frozen=True, kw_only=True)
class Parafac2Options(FitOptions):
    method: str = option(one_of("auto"), "the algorithm", "auto")
    rank: int = option(positive, "the number of components")
    varying: str | int | None = option(mode_name, "the mode along which each slice has its own profiles", None)
    across: str | int | None = option(mode_name, "the mode that numbers the slices", None)
    nonnegative: Any = nonnegative_option()

    @property
    def may_use_gpu(self) -> bool:
        return False


class Parafac2Family(Family[Parafac2Model, Parafac2Options]):
    name, title, options, numbers = "parafac2", "PARAFAC2", Parafac2Options, Parafac2Model
    meaning = "Fit components whose profiles along one mode shift, or change in length, from slice to slice."
    example = "CREATE MODEL g AS PARAFAC2(x, rank => 2, across => 0, varying => 1);"
    shares_components = starts_from_model = True
    what_is_held = "the model and its compressed slices"
    roles: Modes = (0, 1, 2)

    def with_defaults(self, options: Mapping[str, Any], init: ModelOutline) -> Mapping[str, Any]:
        return {**options, "rank": max(init.ranks)} if options.get("rank") is None and init.ranks else options

    def problem(
        self, source: str, dimensions: Dimensions, options: Parafac2Options, init: ModelOutline | None
    ) -> Problem[Parafac2Options]:
        dims, rank = [each.name for each in dimensions], options.rank
        if len(dims) != 3:
            raise QueryError(f"{source} has {len(dims)} dimension(s), but this needs 3; take a slice, or reshape it")
        roles = _roles(source, dimensions, options, init)
        for dimension in dimensions[roles.varying], dimensions[roles.shared]:
            if dimension.length < rank:
                raise QueryError(f"'{dimension.name}' has {dimension.length} position(s), so rank can be at most that")
        if init and init.ranks and init.ranks[0] != rank:
            raise QueryError(f"rank is {rank}, but {init.name} has {init.ranks[0]} components; leave out rank or init")
        given = dims if options.nonnegative is True else options.nonnegative or ()
        modes, ranks = tuple(sorted({mode_number(source, dims, mode) for mode in given})), (rank,) * 3
        return Problem(dimensions, options, ranks, ranks, Constraints.of(modes), modes, tuple(roles))

    def parts(self, dimensions: Dimensions, ranks: Shape) -> dict[str, Sequence[Dimension]]:
        (across, varying, _), component = self.roles, Dimension(COMPONENT, ranks[0])
        factors = {
            name: [*[dimensions[across]] * (mode == varying), dimensions[mode], component]
            for mode, name in self.factor_names(dimensions).items()
        }
        return {"weights": [component], **factors}

    def factor_names(self, dimensions: Dimensions) -> dict[int, str]:
        return {mode: f"factor_{each.name}" for mode, each in enumerate(dimensions)}

    @property
    def stacked_across(self) -> int:
        return self.roles[0]

    def loading_arrays(self, model: ModelValue) -> dict[int, Values]:
        return {mode: np.moveaxis(factor, -2, 0) for mode, factor in model.factors.items()}

    def dimensions_and_ranks(self, parts: Mapping[str, Schema]) -> tuple[Dimensions, Shape]:
        _, *factors = parts.values()
        return tuple(each.dimensions[-2] for each in factors), tuple(each.shape[-1] for each in factors)

    def to_parts(self, numbers: Parafac2Model) -> list[Values]:
        factors = numbers.amounts.T, numbers.profiles.mT, numbers.shared.T
        return [numbers.weights, *(factors[numbers.roles.index(mode)] for mode in range(3))]

    def from_parts(self, parts: Sequence[Values]) -> Parafac2Model:
        amounts, profiles, shared = (parts[1 + mode].mT for mode in self.roles)
        return Parafac2Model(parts[0], amounts, profiles, shared, Roles(*self.roles))

    def ranks(self, numbers: Parafac2Model) -> Shape:
        return (numbers.rank,) * 3

    def rearranged(self, numbers: Parafac2Model, modes: Modes, rows: Sequence[Values]) -> Parafac2Model:
        return _moved(EarlierModel(numbers, modes, rows))

    def method(self, problem: Problem[Parafac2Options], context: PlanningContext, given: ReadFactors | None) -> Method:
        options = problem.options
        starts = options.starts or (None if options.searches else 1)
        counted = starts or f"{FIRST_STARTS} to {MOST_STARTS}, until the best is confirmed"
        return _explained(problem, _fit(problem, context, starts), f"starts on the compressed slices: {counted}")

    def warm_method(self, problem: Problem[Parafac2Options], context: PlanningContext, earlier: ReadEarlier) -> Method:
        fit = replace(_fit(problem, context, 1), earlier=partial(_read_moved, earlier))
        return _explained(problem, fit, "start: the given model, with new slices solved first")

    def aligned(
        self, numbers: Parafac2Model, earlier: EarlierModel[Parafac2Model], problem: Problem[Parafac2Options]
    ) -> Parafac2Model:
        """The profiles make up for a change of sign, or else the amounts do."""
        theirs, (across, varying, shared) = _moved(earlier), (mode not in problem.nonnegative for mode in self.roles)
        of_amounts, of_shared = (
            known_cosines(theirs.amounts, numbers.amounts),
            known_cosines(theirs.shared, numbers.shared),
        )
        order = best_order((0.5 + np.abs(of_amounts)) * of_shared)
        amount_signs, shared_signs = (
            np.where(is_free & (np.diagonal(alike[:, order]) < 0), -1, 1).astype(numbers.dtype)[:, None]
            for alike, is_free in ((of_amounts, across), (of_shared, shared and (across or varying)))
        )
        amount_signs = amount_signs if varying else shared_signs
        profiles = numbers.profiles[:, order] * (amount_signs * shared_signs)
        amounts, factor = numbers.amounts[order] * amount_signs, numbers.shared[order] * shared_signs
        return Parafac2Model(numbers.weights[order], amounts, profiles, factor, numbers.roles)

    def sample_modes(self, dims: Sequence[str], asked: Modes) -> Modes:
        if asked not in ((), self.roles[:1]):
            raise QueryError(f"the samples lie along '{dims[self.roles[0]]}'; leave out mode")
        return self.roles[:1]

    def modes_of_one_sample(self, samples: Modes) -> Modes:
        return self.roles[:2]

    def project(
        self, trained: EarlierModel[Parafac2Model], new: NewSamples, samples: Modes, nonnegative: Modes, run: Run
    ) -> Parafac2Model:
        model = replace(trained.numbers, roles=Roles(*self.roles))
        return with_new_slices(model, model.shared[:, trained.rows[model.roles.shared]], new, nonnegative, run)

    def model_bytes(self, problem: Problem[Parafac2Options]) -> int:
        """The planner allows for three times this, which must cover the compression, and ADMM's copies."""
        (count, length, width), rank = (problem.shape[mode] for mode in problem.roles), problem.options.rank
        copies = 6 if problem.roles[1] in problem.nonnegative else 4
        return 8 * rank * (copies * count * length // 3 + 8 * count * rank + 4 * width)

    def result_width(self, problem: Problem[Parafac2Options]) -> int:
        return 2 * problem.options.rank * min(problem.shape[mode] for mode in problem.roles[:2])

    def unknowns(self, numbers: Parafac2Model) -> int:
        rank, slices = numbers.rank, int(np.count_nonzero(~np.isnan(numbers.amounts[0])))
        known = sum(np.count_nonzero(~np.isnan(each)) for each in (numbers.amounts, numbers.profiles, numbers.shared))
        return int(known) - (slices - 1) * rank * (rank + 1) // 2 - 2 * rank if rank > 1 else 0

    def notices(self, result: Decomposition, options: Parafac2Options) -> Iterator[str]:
        if (congruence := result.summary["min_congruence"]) < DEGENERATE:
            yield (
                f"two components cancel each other (congruence {congruence:.3f}), so they mean little; lower the rank, "
                "or use nonnegative"
            )
        if (error := result.summary["coupling_error"]) > _COUPLED:
            yield (
                f"the profiles' cross products differ between slices by {error:.1g} of the largest, though they should "
                "be equal; lower the rank, or leave the varying mode out of nonnegative"
            )
        if result.model.rank > 1 and np.count_nonzero(~np.isnan(result.model.amounts[0])) < 4:
            yield "fewer than 4 slices have values, so other components may fit just as well; add slices"

    def image(self, model: ModelValue, modes: Modes, component: int, *positions: Values) -> tuple[Values, str]:
        across, varying, _ = self.roles
        if varying not in modes:
            return super().image(model, modes, component, *positions)
        if across not in modes:
            ours, theirs = (model.dimensions[mode].name for mode in (varying, across))
            raise QueryError(f"each slice has its own profiles along '{ours}', so map that together with '{theirs}'")
        image = model.factors[across][:, component, None] * model.factors[varying][:, :, component]
        return (image if modes[0] == across else image.T)[np.ix_(*positions)], f"component {component}"

    def to_tensorly(self, tensorly: Any, parts: Sequence[Any]) -> Any:
        return exchange.to_tensorly(tensorly, self.from_parts(list(map(tensorly.to_numpy, parts))))

    def from_library(self, value: Any) -> tuple[str, Parafac2Model] | None:
        return exchange.from_tensorly(value)


def _roles(source: str, dimensions: Dimensions, options: Parafac2Options, init: ModelOutline | None) -> Roles:
    """Those that are not given are those of `init`, or else the first modes that are left."""
    dims = [each.name for each in dimensions]
    across, varying = (
        None if each is None else mode_number(source, dims, each) for each in (options.across, options.varying)
    )
    if init:
        theirs = Roles(*map(paired_modes(dimensions, init, "init").index, init.family.roles))
        if across not in (None, theirs.across) or varying not in (None, theirs.varying):
            raise QueryError(
                f"in {init.name}, '{dims[theirs.varying]}' varies across '{dims[theirs.across]}'; "
                "name the same modes, or leave out init"
            )
        return theirs
    if across is not None and across == varying:
        raise QueryError(f"varying and across are both '{dims[across]}'; name two different dimensions")
    left = list(other_modes(3, [mode for mode in (across, varying) if mode is not None]))
    return Roles(left.pop(0) if across is None else across, left.pop(0) if varying is None else varying, left[0])


def _fit(problem: Problem[Parafac2Options], context: PlanningContext, starts: int | None) -> Parafac2Method:
    options, roles = problem.options, Roles(*problem.roles)
    across = problem.dimensions[roles.across]

    def name_of_slice(position: int) -> str:
        return f"the slice of '{across.name}' at {across.start + position}"

    stopping = replace(context.stopping, tightens_near_one=True)
    return Parafac2Method(
        options.rank,
        roles,
        problem.constraints,
        stopping,
        context.seed,
        starts,
        name_of_slice,
        options.init != "random",
    )


def _explained(problem: Problem[Parafac2Options], fit: Parafac2Method, start: str) -> Method:
    across, varying, shared = (problem.dimensions[mode] for mode in fit.roles)
    details = [
        f"'{varying.name}' varies across '{across.name}'",
        f"compression: '{shared.name}' from {shared.length} to {compressed_width(fit.rank, shared.length)}",
        start,
        "passes over the array per sweep: 2, which correct the compression",
    ]
    by_admm = fit.roles.varying in problem.nonnegative
    return Method(f"{'ADMM' if by_admm else 'direct fitting'} on compressed slices", fit, details)


def _read_moved(earlier: ReadEarlier, run: Run) -> Parafac2Model:
    return _moved(earlier(run))


def _moved(earlier: EarlierModel[Parafac2Model]) -> Parafac2Model:
    """The model at the array's positions."""
    model = earlier.numbers
    across, varying, shared = roles = Roles(*map(earlier.modes.index, model.roles))
    amounts, factor = earlier.moved(model.amounts, {1: across}), earlier.moved(model.shared, {1: shared})
    return Parafac2Model(model.weights, amounts, earlier.moved(model.profiles, {0: across, 2: varying}), factor, roles)
