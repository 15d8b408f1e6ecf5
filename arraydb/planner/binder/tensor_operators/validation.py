"""Binding CP_RANKS, SPLIT_HALF and JACKKNIFE, which fit a model many times to see how far it can be trusted."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import other_modes, replaced
from arraydb_storage import DataError, Dimension, QueryError
from arraydb_storage.errors import suggest
from arraydb_storage.schema.values import Values

from ....models.cp.family import CpOptions
from ....models.cp.match import SplitHalfOptions, compared_modes, halves
from ....models.cp.ranks import RanksOptions, fibre_mode, options_by_rank
from ....models.factor_family import usual_sample_modes
from ....models.options import GivenWeights
from ....models.stored_outline import family_named
from ....modes import matching
from ....options import number, option, text, whole_number
from ....runtime.settings import Settings
from ...logical.fitting.fits import CellWeights, FitModel
from ...logical.fitting.jackknife import Jackknife
from ...logical.fitting.match import MatchComponents
from ...logical.fitting.preprocessing import Standardise
from ...logical.fitting.ranks import RankSweep
from ...logical.plans import Plan
from ..operands import as_array, find_mode
from ..slicing import sliced, take
from .models import as_model, bind_fit, residuals_of
from .preprocessing import projected, standardised
from .samples import SampleOptions, options_of, paired, weights_for
from .weights import cell_weights


@dataclass(frozen=True, kw_only=True)
class JackknifeOptions(SampleOptions):
    by: str | None = option(text, "labels of that mode whose equal values are left out together", None)
    groups: int = option(whole_number(3), "the most refits; beyond that, each leaves out several samples", 200)
    level: float = option(number(lambda level: 0 < level < 1, "between 0 and 1"), "the intervals' coverage", 0.95)


def bind_cp_ranks(settings: Settings, options: RanksOptions, array: Any) -> RankSweep:
    source = as_array(array)
    fits = [bind_fit(family_named("cp"), settings, each, source) for each in options_by_rank(options)]
    return RankSweep(fits, options.folds, fibre_mode(source.name, fits[0].problem.dimensions, options))


def _groups(dimension: Dimension, by: str | None) -> Values:
    """A number for each position, in the order of first appearance. Positions with equal labels share one."""
    if by is None:
        return np.arange(dimension.length)
    known = {each.name or dimension.name: each for each in dimension.labels}
    if not (found := matching(by, known)):
        raise QueryError(f"'{dimension.name}' has no labels '{by}'{suggest(by, known)}")
    if (null := (labels := known[found[0]]).vector.nulls()) is not None and null.any():
        raise DataError(f"'{by}' is NULL at position {null.argmax()}, so that slice belongs to no group")
    _, firsts, codes = np.unique(labels.values, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(firsts))[codes])


def bind_split_half(settings: Settings, options: SplitHalfOptions, array: Any) -> MatchComponents:
    source = as_array(array)
    asked = () if options.mode is None else (find_mode(source, options.mode),)
    if len(modes := asked or usual_sample_modes(source.schema.dims)) != 1:
        raise QueryError(f"mode must name the dimension to deal into halves: {', '.join(source.schema.dims)}")
    (mode,) = modes
    groups = _groups(source.schema.dimensions[mode], options.by)
    if not groups.any() or len(source.shape) < 2:
        what = f"values of '{options.by}'" if options.by else f"slices of '{source.schema.dims[mode]}'"
        raise QueryError(f"{source.name} needs two {what}, and another mode to compare")
    if options.gives_factors:
        raise QueryError("init can only be 'random' or 'svd' here, since halves that start alike prove nothing")
    shared = CpOptions(**{each.name: getattr(options, each.name) for each in fields(CpOptions)})
    pairs = [
        (_fit_half(settings, shared, source, mode, ~is_second), _fit_half(settings, shared, source, mode, is_second))
        for is_second in halves(groups, options.splits or 1, options.seed)
    ]
    compared = compared_modes(pairs[0][0].outline, pairs[0][1].outline, other_modes(len(source.shape), [mode]))
    return MatchComponents(f"SPLIT_HALF({source.name})", pairs, compared, bool(options.splits))


def _fit_half(settings: Settings, options: CpOptions, source: Plan, mode: int, is_in: Values) -> FitModel:
    if options.weights and mode in (weights := cell_weights(source, options.weights.value)).modes:
        part = _positions(weights.plan, weights.modes.index(mode), is_in)
        options = replace(options, weights=GivenWeights(CellWeights(part, weights.modes)))
    elif options.weights:
        options = replace(options, weights=GivenWeights(weights))
    return bind_fit(family_named("cp"), settings, options, _half(source, mode, is_in, settings))


def _half(source: Plan, mode: int, is_in: Values, settings: Settings) -> Plan:
    """Each half is preprocessed alone, so that it knows nothing of the other."""
    if isinstance(source, Standardise):
        return standardised(_half(source.source, mode, is_in, settings), source.kind, source.modes, settings)
    return _positions(source, mode, is_in)


def _positions(source: Plan, mode: int, is_in: Values) -> Plan:
    """Evenly spaced positions are a slice, which can be read in place."""
    positions = np.flatnonzero(is_in)
    if len(steps := set(np.diff(positions).tolist())) > 1:
        return take(source, replaced(list(map(range, source.shape)), mode, positions))
    return sliced(source, (*[slice(None)] * mode, slice(positions[0], positions[-1] + 1, max(steps, default=1))))


def bind_jackknife(settings: Settings, options: JackknifeOptions, model: Any, array: Any) -> Jackknife:
    fitted = as_model(model)
    if not (family := fitted.outline.family).has_jackknife:
        raise QueryError(f"{fitted.name} is a {family.title} model; this needs a CP model, whose loadings are unique")
    pair = paired(as_array(array), fitted, options.mode)
    source, (mode,), outline = pair.source, pair.samples, fitted.outline
    rows = residuals_of(fitted, source, as_fitted=True).rows
    for own, theirs in zip(rows, (outline.dimensions[each] for each in pair.modes), strict=True):
        if len(set(own.tolist())) != theirs.length or len(own) != theirs.length:
            raise QueryError(f"{source.name} has other positions of '{theirs.name}' than {fitted.name} was fitted to")
    for name, at, _ in outline.constraints:
        if at == pair.modes[mode] and name not in ("l1", "l2"):
            raise QueryError(f"{name} ties the slices of '{outline.dims[at]}' together, so none can be left out")
    if (groups := _groups(source.schema.dimensions[mode], options.by) % options.groups).max() < 2:
        raise QueryError(f"{source.name} needs at least three samples or groups to leave out")
    if outline.recipe:
        source = projected(source, fitted, tuple(range(len(rows))), pair.modes, rows)
    refit = options_of(pair, weights_for(pair, options.weights, is_new=False))
    return Jackknife(bind_fit(family, settings, refit, source), fitted, pair.modes, rows, mode, groups, options.level)
