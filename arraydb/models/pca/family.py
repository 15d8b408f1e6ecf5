"""The PCA family: the mean across some modes, plus scores over those modes times patterns over the others."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, inf
from typing import Any, ClassVar

import numpy as np

from arraydb_operators.arrays.chunked import Modes, other_modes
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.fitting.convergence import Fitted
from arraydb_operators.fitting.final_model import Decomposition
from arraydb_operators.fitting.projection import NewSamples, sample_equations, solved
from arraydb_operators.pca.method import Pca
from arraydb_operators.pca.model import PcaModel
from arraydb_operators.pca.sides import FEATURES, SAMPLES, Sides
from arraydb_operators.pca.singular_vectors import block_width, gram_bytes
from arraydb_operators.pca.survey import surveyed
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.tensor import Tensor
from arraydb_storage import Dimension, QueryError, Schema
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...labels.geography import geographic_modes
from ...modes import mode_name, mode_number
from ...options import Expected, list_of, number, one_of, option, positive
from ...schemas import COMPONENT
from ..array_layout import Layout
from ..component_order import order_and_signs
from ..family import (
    Dimensions,
    EarlierModel,
    Family,
    FirstStage,
    ModelOutline,
    ModelValue,
    Problem,
    ReadEarlier,
    ReadFactors,
)
from ..initial_factors import paired_modes
from ..method import Method
from ..options import FitOptions, GivenInit, GivenWeights, weights_option
from ..planning_context import PlanningContext, TreeSearch


def _model(value: Any) -> GivenInit:
    if not isinstance(value, GivenInit):
        raise Expected("a PCA model")
    return value


@dataclass(frozen=True, kw_only=True)
class PcaOptions(FitOptions):
    mode: tuple[str | int, ...] = option(list_of(mode_name), "the dimension of the samples, or a list of them")
    rank: int = option(positive, "the number of components")
    weights: GivenWeights | None = weights_option()
    method: str = option(one_of("auto", "krylov"), "the algorithm", "auto")
    init: GivenInit | None = option(_model, "a PCA model to start from, whose order and signs are kept", None)
    tol: float | None = option(
        number(lambda tol: tol >= 0, "of at least 0"), "the unexplained variance's relative excess over the least", None
    )
    # PCA has no dimension tree and only one start, so these are not options.
    tree: ClassVar[str] = "optimal"  # type: ignore[misc]
    starts: ClassVar[None] = None  # type: ignore[misc]

    @property
    def may_use_gpu(self) -> bool:
        return False


class PcaFamily(Family[PcaModel, PcaOptions]):
    """Its `roles` are the modes of the samples."""

    name, other_names, title, options, numbers = "pca", ("eof",), "PCA", PcaOptions, PcaModel
    meaning = "Find the principal components, or EOFs, of the anomalies across one or more dimensions."
    example = "CREATE MODEL e AS PCA(x, mode => 0, rank => 2);"
    shares_components = starts_from_model = True
    what_is_held, parts_in_units = "the scores and the patterns", ("scores", "mean")
    strength = "explained", "explained"

    def with_defaults(self, options: Mapping[str, Any], init: ModelOutline) -> Mapping[str, Any]:
        if not isinstance(init.family, PcaFamily) or init.ranks is None:
            return {"mode": 0, "rank": 1, **_given(options)}  # The binder then refuses the model itself.
        return {"mode": [init.dims[mode] for mode in init.family.roles], "rank": init.ranks[0], **_given(options)}

    def problem(
        self, source: str, dimensions: Dimensions, options: PcaOptions, init: ModelOutline | None
    ) -> Problem[PcaOptions]:
        dims = [each.name for each in dimensions]
        samples = tuple(sorted({mode_number(source, dims, mode) for mode in options.mode}))
        if not 0 < len(samples) < len(dims):
            raise QueryError(f"mode must name at least one dimension of {source}, and leave at least one for patterns")
        lengths = Sides(tuple([each.length for each in dimensions]), samples).lengths
        if options.rank > min(lengths):
            raise QueryError(
                f"{source} has {lengths[SAMPLES]:,} sample(s) of {lengths[FEATURES]:,} feature(s), which allows a rank "
                f"of at most {min(lengths)}, not {options.rank}"
            )
        if init and {paired_modes(dimensions, init, "init")[mode] for mode in samples} != set(init.family.roles):
            theirs = ", ".join(init.dims[mode] for mode in init.family.roles)
            raise QueryError(f"the samples of {init.name} lie along {theirs}; give the same mode, or leave out init")
        return Problem(dimensions, options, (options.rank,), (options.rank,), roles=samples)

    def _split(self, items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The items for the modes of the samples, and those for the modes of the features."""
        return [items[mode] for mode in self.roles], [items[mode] for mode in other_modes(len(items), self.roles)]

    def parts(self, dimensions: Dimensions, ranks: Shape) -> dict[str, Sequence[Dimension]]:
        (samples, features), component = self._split(dimensions), Dimension(COMPONENT, ranks[0])
        return {
            "scores": [*samples, component],
            "patterns": [component, *features],
            "explained": [component],
            "mean": features,
        }

    def dimensions_and_ranks(self, parts: Mapping[str, Schema]) -> tuple[Dimensions, Shape]:
        samples, dimensions = parts["scores"].dimensions[:-1], list(parts["patterns"].dimensions[1:])
        for mode, dimension in zip(self.roles, samples, strict=True):
            dimensions.insert(mode, dimension)
        return tuple(dimensions), parts["explained"].shape

    def to_parts(self, numbers: PcaModel) -> list[Values]:
        (samples, features), rank = self._split(numbers.shape), numbers.rank
        scores = numbers.scores.reshape(rank, -1).T.reshape(*samples, rank)
        return [scores, numbers.patterns.reshape(rank, *features), numbers.explained, numbers.mean.reshape(features)]

    def from_parts(self, parts: Sequence[Values]) -> PcaModel:
        scores, patterns, explained, mean = parts
        features = other_modes(scores.ndim - 1 + mean.ndim, self.roles)
        scores = np.expand_dims(np.moveaxis(scores, -1, 0), [1 + mode for mode in features])
        patterns, mean = (np.expand_dims(each, [1 + mode for mode in self.roles]) for each in (patterns, mean[None]))
        return PcaModel(scores, patterns, explained, mean, self.roles)

    def ranks(self, numbers: PcaModel) -> Shape:
        return (numbers.rank,)

    def factor_names(self, dimensions: Dimensions) -> dict[int, str]:
        """A side is a factor if it has only one mode."""
        sides = zip(self._split(range(len(dimensions))), ("scores", "patterns"), strict=True)
        return dict(sorted((modes[0], name) for modes, name in sides if len(modes) == 1))

    def rearranged(self, numbers: PcaModel, modes: Modes, rows: Sequence[Values]) -> PcaModel:
        return numbers.rearranged(modes, rows)

    def aligned(self, numbers: PcaModel, earlier: EarlierModel[PcaModel], problem: Problem[PcaOptions]) -> PcaModel:
        return _in_order_of(earlier.numbers.rearranged(earlier.modes, earlier.rows), numbers)

    def moved_roles(self, modes: Modes) -> Modes:
        return tuple(sorted(super().moved_roles(modes)))

    def sample_modes(self, dims: Sequence[str], asked: Modes) -> Modes:
        if asked not in ((), self.roles):
            raise QueryError(f"the samples lie along {', '.join(dims[mode] for mode in self.roles)}; leave out mode")
        return self.roles

    def scores(self, model: ModelValue, samples: Modes) -> Values:
        return model.parts["scores"]

    def project(
        self, trained: EarlierModel[PcaModel], new: NewSamples, samples: Modes, nonnegative: Modes, run: Run
    ) -> PcaModel:
        model, sides = trained.numbers.rearranged(trained.modes, trained.rows), Sides(new.array.shape, samples)
        each_alone = np.eye(model.rank).reshape(-1, *[model.rank if n == samples[0] else 1 for n in range(model.order)])
        basis = replace(model, scores=each_alone, mean=np.zeros_like(model.mean))
        with sample_equations(new, samples, basis, MemoryArray(model.mean[0]), run) as equations:
            return replace(model, scores=sides.placed(solved(equations).reshape(-1, model.rank).T, SAMPLES))

    def model_bytes(self, problem: Problem[PcaOptions]) -> int:
        return 8 * (problem.largest_rank + 1) * sum(Sides(problem.shape, problem.roles).lengths)

    def _sides(self, problem: Problem[PcaOptions], context: PlanningContext) -> Sides:
        return Sides(problem.shape, problem.roles, context.layout.fortran)

    def first_stage(self, problem: Problem[PcaOptions], context: PlanningContext) -> FirstStage:
        return partial(surveyed, self._sides(problem, context))

    def _pca(self, problem: Problem[PcaOptions], context: PlanningContext) -> Pca:
        options = problem.options
        return Pca(
            self._sides(problem, context), options.rank, context.stopping, options.seed, options.method == "auto"
        )

    def method(self, problem: Problem[PcaOptions], context: PlanningContext, given: ReadFactors | None) -> Method:
        pca = self._pca(problem, context)
        if context.marks:
            return Method("an SVD if the holes are whole samples and features, or else ALS on the observed cells", pca)
        short, width = min(pca.sides.lengths), block_width(pca.rank, min(pca.sides.lengths))
        samples, features = (", ".join(each.name for each in side) for side in self._split(problem.dimensions))
        details = [
            f"samples: {samples} ({pca.sides.lengths[SAMPLES]:,}); features: {features} ({pca.sides.lengths[1]:,})"
        ]
        details += ["centred implicitly, so that the array stays sparse"] * context.is_sparse
        details += ["if the weights differ along both samples and features: ALS"] * bool(problem.options.weights)
        patience = inf if context.is_sparse or gram_bytes(short) > context.room else pca.patience
        if not patience:
            details.append("then two passes: one for the Gram matrix, and one for the longer side")
            return Method(f"the eigenvectors of a Gram matrix of side {short:,}", pca, details)
        details.append(f"then one or two passes for each step, with {width} vectors, until the tolerance is met")
        if patience < context.stopping.max_iter:
            details.append(f"after {ceil(patience)} steps: the eigenvectors of the Gram matrix")
        return Method("randomised block Krylov iteration", pca, details)

    def warm_method(self, problem: Problem[PcaOptions], context: PlanningContext, earlier: ReadEarlier) -> Method:
        def fit(tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[PcaModel]:
            read = earlier(run)
            init = read.numbers.rearranged(read.modes, read.rows)
            fitted = self._pca(problem, context)(tensor, sum_of_squares, run, init)
            return replace(fitted, model=_in_order_of(init, fitted.model))

        cold = self.method(problem, context, None)
        return Method(cold.name, fit, [*cold.details, "start, order and signs: those of the model in init"])

    def sparse_sweep_time(self, problem: Problem[PcaOptions], layout: Layout, trees: TreeSearch) -> float:
        """A step multiplies each non-zero twice by each vector."""
        return 2.0 * (layout.nonzeros or layout.cells) * (1 + block_width(problem.largest_rank, layout.cells) / 8)

    def result_width(self, problem: Problem[PcaOptions]) -> int:
        return problem.largest_rank * sum(Sides(problem.shape, problem.roles).lengths) // sum(problem.shape)

    def notices(self, result: Decomposition, options: PcaOptions) -> Iterator[str]:
        model: PcaModel = result.model
        for count, side, part in zip(model.underdetermined, ("sample", "feature"), ("scores", "patterns"), strict=True):
            if count:
                yield (
                    f"{count:,} {side}(s) have fewer observed cells than unknowns, so their {part} mean little; lower "
                    "the rank, or give them the weight 0"
                )
        if idle := int(np.count_nonzero(model.explained < 1e-26)):
            yield f"{idle} component(s) explain no variance, so their patterns are arbitrary; lower the rank"

    def unknowns(self, numbers: PcaModel) -> int:
        samples, features = (int(np.count_nonzero(~np.isnan(each[0]))) for each in (numbers.scores, numbers.patterns))
        return features + numbers.rank * max(0, samples - 1 + features - numbers.rank)

    def usual_map(self, dimensions: Dimensions) -> Modes:
        """Latitude and longitude, or else the last two modes of the features."""
        modes = [mode for mode in self._split(range(len(dimensions)))[FEATURES] if dimensions[mode].length > 1]
        if (geographic := geographic_modes(dimensions)) and set(geographic) <= set(modes):
            return geographic
        return tuple(modes[-2:]) if len(modes) > 1 else ()

    def image(self, model: ModelValue, modes: Modes, component: int, *positions: Values) -> tuple[Values, str]:
        from .panels import image  # Deferred for start-up time.

        values, note = image(model, modes, component)
        return values[np.ix_(*positions)], f"component {component}{note}"

    def panels(self, model: ModelValue) -> Iterable[Callable[[Any], object]]:
        from .panels import panels  # Deferred for start-up time.

        return panels(model)


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _in_order_of(earlier: PcaModel, model: PcaModel) -> PcaModel:
    """Give each component the place and the sign of the earlier one whose pattern it resembles."""
    order, signs = order_and_signs(*(each.patterns.reshape(each.rank, -1) for each in (earlier, model)))
    signs = signs.reshape(-1, *[1] * model.order)
    scores, patterns = model.scores[order] * signs, model.patterns[order] * signs
    return replace(model, scores=scores, patterns=patterns, explained=model.explained[order])
