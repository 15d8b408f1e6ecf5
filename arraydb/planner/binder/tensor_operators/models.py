"""Binding the operators that fit a model or take one, such as CP, RECONSTRUCT, RESIDUALS and MATCH."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from arraydb_storage import DataError, Dimension, QueryError
from arraydb_storage.schema.values import Values

from ....labels.matching import rows_by_label
from ....models.cp.match import MatchOptions, compared_modes
from ....models.factor_family import FactorFamily, factor_family
from ....models.family import Family, ModelOutline, Problem
from ....models.initial_factors import factor_rows, paired_modes
from ....models.options import FitOptions, GivenInit, GivenWeights
from ....options import flag, option, shown
from ....runtime.settings import Settings
from ....schemas import shape_text
from ...logical.fitting.fits import FitModel, StartingFactors
from ...logical.fitting.loadings import Loadings
from ...logical.fitting.match import MatchComponents
from ...logical.fitting.models import ModelPlan
from ...logical.fitting.reconstruct import Reconstruct
from ...logical.fitting.residuals import Residuals
from ...logical.plans import Plan
from ...physical.plans import physical
from ..operands import as_array, as_step
from .aligned import aligned
from .preprocessing import check_offsets, projected
from .products import factor_plans
from .weights import cell_weights


@dataclass(frozen=True)
class ReconstructOptions:
    fill: bool = option(flag, "whether to predict the source's holes", False)
    original: bool = option(flag, "whether to undo CENTER and SCALE", True)


@dataclass(frozen=True)
class LoadingsOptions:
    original: bool = option(flag, "whether to undo SCALE", False)


def as_model(value: Any) -> ModelPlan:
    if not isinstance(model := as_step(value), ModelPlan):
        raise QueryError(f"{shown(model)} is not a model")
    return model


def with_any_start(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """The options as the user gave them, with an `init` that holds factors marked as such."""
    init = as_step(options.get("init"))
    return {**options, "init": GivenInit(init)} if isinstance(init, ModelPlan | list | tuple) else options


def with_given_start(family: Family[Any, Any], options: Mapping[str, Any]) -> Mapping[str, Any]:
    """The same, with the options that the family takes over from a model that is given as `init`."""
    options = with_any_start(options)
    init = options.get("init")
    if isinstance(init, GivenInit) and isinstance(init.value, ModelPlan):
        return family.with_defaults(options, init.value.outline)
    return options


def bind_fit(family: Family[Any, Any], settings: Settings, options: FitOptions, array: Any) -> FitModel:
    source = as_array(array)
    if not source.shape or not source.schema.cells:
        raise QueryError(f"{source.name} has no {'cells' if source.shape else 'dimensions'} to decompose")
    init = weights = None
    if options.given_weights:
        weights = cell_weights(source, options.given_weights.value)
        options = replace(options, weights=GivenWeights())  # type: ignore[call-arg]
    if isinstance(options.init, GivenInit):
        init, options = options.init.value, replace(options, init=GivenInit())
        _check_start(family, init)
    dimensions = tuple(replace(each, unbounded=False) if each.unbounded else each for each in source.schema.dimensions)
    problem = family.problem(source.name, dimensions, options, init.outline if isinstance(init, ModelPlan) else None)
    start = None
    if isinstance(init, ModelPlan):
        modes, rows = (
            _paired_with_init(problem, init) if isinstance(family, FactorFamily) else paired_positions(problem, init)
        )
        start = StartingFactors([init], modes, rows)
        if problem.constraints.fixed and init.outline.recipe:
            source = projected(source, init, problem.constraints.fixed, modes, rows)
    elif init is not None:
        start = StartingFactors(list(factor_plans(source, init, problem.asked_ranks).values()))
    check_offsets(source)
    fit = FitModel(family.with_roles(problem.roles), problem, source, start, settings, weights)
    physical(fit)  # What does not fit in memory is refused now, like any other wrong option.
    return fit


def _check_start(family: Family[Any, Any], init: Any) -> None:
    """A family with a factor for each mode takes such factors from anywhere. Any other takes only its own models."""
    if not family.starts_from_model:
        raise QueryError(f"a {family.title} model cannot start from given factors; leave out init")
    is_own = isinstance(init, ModelPlan) and init.outline.family.name == family.name
    if not isinstance(family, FactorFamily) and not is_own:
        raise QueryError(f"a {family.title} model can start only from another {family.title} model; leave out init")


def paired_positions(problem: Problem[Any], model: ModelPlan) -> tuple[tuple[int, ...], list[Values]]:
    """For each of the array's modes: the model's mode, and the model's position for each of its positions."""
    modes, theirs = paired_modes(problem.dimensions, model.outline, "init"), model.outline.dimensions
    return modes, [factor_rows(ours, theirs[mode]) for ours, mode in zip(problem.dimensions, modes, strict=True)]


def _paired_with_init(problem: Problem[Any], init: ModelPlan) -> tuple[tuple[int, ...], list[Values]]:
    """For each of the array's modes: the mode of the model `init`, and its factor's row for each position."""
    model, found = init.outline, []
    modes, names = paired_modes(problem.dimensions, model, "init"), factor_family(model).factor_names(model.dimensions)
    for mode, (ours, paired) in enumerate(zip(problem.dimensions, modes, strict=True)):
        theirs, factor = model.dimensions[paired], init.part(names[paired])
        if problem.asked_ranks and factor.shape[1] != problem.asked_ranks[mode]:
            raise QueryError(
                f"the factor for '{ours.name}' must be {shape_text((ours.length, problem.asked_ranks[mode]))}, "
                f"but {factor.name} is {shape_text(factor.shape)}"
            )
        found.append(rows := factor_rows(ours, theirs))
        lengths_conflict = ours.length != theirs.length and not (ours.own_labels and theirs.own_labels)
        if mode in problem.constraints.fixed and ((rows < 0).any() or lengths_conflict):
            aligned(factor, 0, ours)  # If labels are the cause, this raises an error that names one.
            raise QueryError(
                f"'{ours.name}' is fixed, but has {ours.length} positions here and {theirs.length} in {init.name}"
            )
    return modes, found


def bind_reconstruct(settings: Settings, options: ReconstructOptions, model: Any) -> Plan:
    return Reconstruct(as_model(model), options.fill, options.original)


def bind_loadings(settings: Settings, options: LoadingsOptions, model: Any) -> Loadings:
    return Loadings(as_model(model), options.original)


def residuals_of(model: ModelPlan, source: Plan, *, as_fitted: bool) -> Residuals:
    modes = paired_modes(source.schema.dimensions, model.outline)
    pairs = zip(source.schema.dimensions, modes, strict=True)
    rows = [_model_rows(ours, source.name, model.outline, mode) for ours, mode in pairs]
    return Residuals(model, source, modes, rows, as_fitted)


def _model_rows(ours: Dimension, source: str, model: ModelOutline, mode: int) -> Values:
    """For each position of a dimension of the array `source`, the model's position in the mode that goes with it."""
    if (rows := rows_by_label(ours, model.dimensions[mode])) is None:
        raise QueryError(
            f"'{ours.name}' has {ours.length} positions in {source} and {model.dimensions[mode].length} in "
            f"{model.name}, and no labels to match them by; pass the array that the model was fitted to"
        )
    if missing := int((rows < 0).sum()):
        raise DataError(
            f"{missing} of the labels of '{ours.name}' are missing from {model.name}; leave those out, or "
            "score them as new samples, with SCORES or with project => true in OUTLIERS or RESIDUALS"
        )
    return rows


def bind_match(settings: Settings, options: MatchOptions, first: Any, second: Any) -> MatchComponents:
    one, other = as_model(first), as_model(second)
    compared = compared_modes(one.outline, other.outline, options.modes)
    return MatchComponents(f"MATCH({one.name}, {other.name})", [(one, other)], compared)
