"""Binding SCORES, RESIDUALS and OUTLIERS, which judge a model's own samples or new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from arraydb_operators.arrays.chunked import Modes, other_modes
from arraydb_storage import Dimension, LimitError, QueryError
from arraydb_storage.schema.values import Values

from ....labels.reshaping import with_dimension
from ....models.constraint_options import PENALTIES, SHAPES
from ....models.cp.family import CpOptions
from ....models.family import ModelOutline
from ....models.initial_factors import paired_modes
from ....models.options import GivenInit, GivenWeights, weights_option
from ....modes import mode_name, mode_number
from ....options import flag, list_of, one_of, option
from ....runtime.settings import Settings
from ...logical.fitting.models import ModelPlan
from ...logical.fitting.residuals import Outliers, Residuals, SampleSums
from ...logical.fitting.scores import ModelWeights, Projection, Scores
from ...logical.plans import Plan, is_mostly_empty
from ...logical.reshaping import Reshape
from ...logical.scans import Renamed
from ...physical.sparsity import MAX_FILLED_CELLS
from ..operands import as_array
from .models import as_model, bind_fit, residuals_of
from .preprocessing import projected
from .statistics import as_float, totals_by
from .weights import cell_weights, rows_of_all


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    mode: tuple[str | int, ...] | None = option(list_of(mode_name), "the mode along which the samples lie", None)
    weights: GivenWeights | None = weights_option()


@dataclass(frozen=True, kw_only=True)
class ScoresOptions(SampleOptions):
    scale: str = option(one_of("model", "fmax"), "'fmax' multiplies by each other mode's maximum", "model")


@dataclass(frozen=True, kw_only=True)
class ResidualsOptions(SampleOptions):
    project: bool = option(flag, "true if the samples are new", False)


@dataclass(frozen=True, kw_only=True)
class OutliersOptions(ResidualsOptions):
    training: Any = option(lambda array: array, "with project: the model's own samples, to set residual_limit", None)


class Pairing(NamedTuple):
    """An array and a model. Mode n of the array is the model's mode `modes[n]`."""

    source: Plan
    model: ModelPlan
    modes: Modes
    samples: Modes
    """The array's modes along which the samples lie."""

    @property
    def their_samples(self) -> Modes:
        return tuple(self.modes[mode] for mode in self.samples)


def bind_scores(settings: Settings, options: ScoresOptions, model: Any, array: Any = None) -> Plan:
    trained = as_model(model)
    outline, name = trained.outline, trained.name
    if array is None:
        scored, theirs = trained, _sample_modes(outline, outline.dims, options.mode)
        samples, dimensions = theirs, outline.dimensions
    else:
        pair = paired(as_array(array), trained, options.mode)
        scored, theirs, name = (
            _projection(pair, options.weights, settings),
            pair.their_samples,
            f"{name}, {pair.source.name}",
        )
        samples, dimensions = pair.samples, pair.source.schema.dimensions
    if outline.ranks is None:
        raise QueryError("a model whose ranks are chosen by error must be stored before its scores are read")
    if options.scale == "fmax" and "weights" not in outline.schemas():
        raise QueryError(f"'fmax' needs a CP or a PARAFAC2 model, and {trained.name} is a {outline.family.title} model")
    peaks = (trained, other_modes(len(dimensions), theirs)) if options.scale == "fmax" else None
    rank = outline.ranks[0 if outline.family.shares_components else theirs[0]]
    return Scores(f"SCORES({name})", scored, samples, [dimensions[mode] for mode in samples], rank, peaks)


def bind_residuals(settings: Settings, options: ResidualsOptions, model: Any, array: Any) -> Plan:
    trained, source = as_model(model), as_array(array)
    if options.project:
        return _new_residuals(paired(source, trained, options.mode), options.weights, settings, as_fitted=False)
    if options.mode or options.weights:
        raise QueryError("mode and weights are for new samples; add project => true")
    return residuals_of(trained, source, as_fitted=False)


def _new_residuals(pair: Pairing, weights: GivenWeights | None, settings: Settings, *, as_fitted: bool) -> Residuals:
    places = list(map(np.arange, pair.source.shape))
    found = Residuals(_projection(pair, weights, settings), pair.source, tuple(range(len(places))), places, as_fitted)
    found.derive(name=f"RESIDUALS({pair.model.name}, {pair.source.name})")
    return found


def bind_outliers(settings: Settings, options: OutliersOptions, model: Any, array: Any) -> Plan:
    pair = paired(as_array(array), as_model(model), options.mode)
    if not options.project:
        if options.training is not None or options.weights:
            raise QueryError("training and weights are for new samples; add project => true")
        own = _sums(residuals_of(pair.model, pair.source, as_fitted=True), pair.samples, settings)
        return Outliers(own, pair.model, pair.their_samples, own)
    new = _sums(_new_residuals(pair, options.weights, settings, as_fitted=True), pair.samples, settings)
    if options.training is None:
        return Outliers(new, pair.model, pair.their_samples, None)
    old = residuals_of(pair.model, as_array(options.training), as_fitted=True)
    samples = tuple(sorted(map(old.modes.index, pair.their_samples)))
    return Outliers(new, pair.model, pair.their_samples, _sums(old, samples, settings))


def _sums(residuals: Residuals, samples: Modes, settings: Settings) -> SampleSums:
    _check_size(residuals.source, residuals.outline.population)
    squares = as_float(residuals, squared=True)
    return SampleSums(
        residuals, samples, totals_by(residuals, samples, [("sum", [squares]), ("count", [squares])], settings)
    )


def _check_size(source: Plan, cells: int) -> None:
    if is_mostly_empty(source) and cells > MAX_FILLED_CELLS:
        raise LimitError(
            f"the empty cells of {source.name} count too, which makes {cells:,} and passes the limit of "
            f"{MAX_FILLED_CELLS:,}; take a slice"
        )


def paired(source: Plan, model: ModelPlan, asked: Sequence[str | int] | None) -> Pairing:
    """`asked` names the array's modes. A single sample may leave its mode out, and then they are the model's."""
    outline = model.outline
    if len(source.shape) + 1 == len(outline.dims) and len(lacking := _sample_modes(outline, outline.dims, asked)) == 1:
        dimensions, attributes = with_dimension(source.schema, lacking[0], outline.dims[lacking[0]])
        if len({each.name.casefold() for each in dimensions}) == len(dimensions):
            lengths = tuple(each.length for each in dimensions)
            source = Reshape(source, lengths, dimensions=dimensions, attributes=attributes)
    modes = paired_modes(source.schema.dimensions, outline)
    names = [source.schema.dims[modes.index(mode)] for mode in range(len(modes))]
    named = asked and [source.schema.dims[mode_number(source.name, source.schema.dims, each)] for each in asked]
    return Pairing(source, model, modes, tuple(sorted(map(modes.index, _sample_modes(outline, names, named)))))


def _sample_modes(model: ModelOutline, names: Sequence[str], asked: Sequence[str | int] | None) -> Modes:
    """The model's modes that are asked for, under these `names`, or else its own choice."""
    modes = tuple(sorted({mode_number(model.name, names, each) for each in asked or ()}))
    return model.family.sample_modes(names, modes)


def _projection(pair: Pairing, given: GivenWeights | None, settings: Settings) -> ModelPlan:
    """The labels of new samples say nothing of the model's samples, so they are left out."""
    source, model, modes, samples = pair
    if not source.schema.cells:
        raise QueryError(f"{source.name} has no cells")
    family, dimensions = model.outline.family, source.schema.dimensions
    own = family.with_roles(family.moved_roles(modes)).modes_of_one_sample(samples)
    fixed = other_modes(len(modes), own)
    rows = [
        _shared_rows(each, source.name, model.outline, modes[n]) if n in fixed else np.zeros(1, np.int64)
        for n, each in enumerate(dimensions)
    ]
    weights = weights_for(pair, given)
    if family.projects_by_fitting:
        bare = tuple(Dimension(x.name, x.length) if n in samples else x for n, x in enumerate(dimensions))
        options = options_of(pair, weights, fixed=tuple(fixed))
        return bind_fit(family, settings, options, Renamed(source, replace(source.schema, dimensions=bare)))
    _check_size(source, source.schema.cells)
    source = projected(source, model, fixed, modes, rows) if model.outline.recipe else source
    return Projection(model, source, modes, rows, samples, weights.value if weights else None)


def _shared_rows(ours: Dimension, source: str, model: ModelOutline, mode: int) -> Values:
    unlabelled = "to say which they are; label both, or fill the rest with NULL"
    return rows_of_all(ours, source, model.dimensions[mode], model.name, unlabelled, "; leave it out, or use INTERP")


def weights_for(pair: Pairing, given: GivenWeights | None, *, is_new: bool = True) -> GivenWeights | None:
    """The weights that were given, or else the model's own, as far as they hold for these samples."""
    source, model, modes, _ = pair
    if given or (theirs := model.outline.weight_modes) is None:
        return given and GivenWeights(cell_weights(source, given.value))
    if is_new and set(theirs) <= set(pair.their_samples):
        return None
    if len(theirs) == len(modes) or (is_new and set(theirs) & set(pair.their_samples)):
        raise QueryError(f"{model.name} was fitted with weights for each sample's cells; give those of {source.name}")
    names = [source.schema.dims[modes.index(mode)] for mode in theirs]
    return GivenWeights(cell_weights(source, ModelWeights(model, names)))


def options_of(pair: Pairing, weights: GivenWeights | None, fixed: Modes = ()) -> CpOptions:
    """The options that a CP model was fitted with, less the constraints that tie its samples together."""
    outline, ours = pair.model.outline, pair.modes.index
    assert outline.ranks
    found: dict[str, dict[int, float]] = {name: {} for name in (*SHAPES, *PENALTIES)}
    for name, mode, strength in outline.constraints:
        if mode not in pair.their_samples or name in ("l1", "l2"):
            found[name][ours(mode)] = strength
    asked: dict[str, Any] = {name: tuple(modes) if name in SHAPES else modes for name, modes in found.items()}
    return CpOptions(
        rank=outline.ranks[0],
        init=GivenInit(pair.model),
        fixed=fixed,
        loss=outline.loss_name,
        huber_delta=outline.huber_delta,
        nonnegative=tuple(map(ours, outline.nonnegative)) or None,
        weights=weights,
        tol=1e-10,
        **asked,
    )
