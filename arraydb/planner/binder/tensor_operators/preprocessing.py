"""CENTER and SCALE, after Bro and Smilde (2003), and what a model needs of them to undo them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

from arraydb_operators.arrays.chunked import Modes, float_type, other_modes
from arraydb_operators.relational.cells.cell_array import CellArray, Outline
from arraydb_operators.relational.cells.views import AttributeArray, Cells
from arraydb_operators.relational.joins.centre_and_scale import OFFSET, SCALE, Adjustment, adjusted
from arraydb_operators.relational.reshaping.taken import Taken
from arraydb_operators.runtime.run import Run
from arraydb_storage import Attribute, LimitError, QueryError
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from ....metadata import in_units_of
from ....models.initial_factors import paired_modes
from ....modes import mode_name
from ....options import list_of, option
from ....runtime.engine import Engine
from ....runtime.settings import Settings
from ....schemas import derived_schema, plan_schema
from ...logical.plans import Plan
from ...logical.scans import Renamed, Slice
from ...physical.fitting.model_plans import ModelPlan, Recipe
from ...physical.plans import SelfRunningArray, physical
from ..operands import as_array, find_mode

MAX_SPARSE_OFFSETS = 1 << 28
Opened = tuple[CellArray, list[Adjustment]]
"""An array's cells, and the steps that made them from raw ones."""

_UNITS_BEFORE_SCALING = "units_before_scaling"


@dataclass(frozen=True)
class CenterOptions:
    mode: tuple[str | int, ...] = option(list_of(mode_name), "the mode or modes to take the mean across")


@dataclass(frozen=True)
class ScaleOptions:
    mode: str | int = option(mode_name, "the mode whose slices are scaled")


class WithSteps(SelfRunningArray):
    """An array that knows the steps that made it from raw values."""

    recipe: Recipe

    @abstractmethod
    def opened(self, run: Run) -> AbstractContextManager[Opened]: ...


class Preprocessed(WithSteps):
    def __init__(self, source: Plan, own: Recipe, name: str) -> None:
        self.source, self.inputs, self.name = source, [source], name
        self.recipe = (*recipe_of(source), *own)
        attribute, outline = source.attribute, source.outline
        keeps_zeros = attribute.default == 0 and all(kind == SCALE for kind, _ in own)
        self._fills = not (outline.full or attribute.default is None or keeps_zeros)
        """Whether empty cells come to differ, and so become present."""
        self._type: Type = float_type(source.dtype).name
        population = source.schema.cells if self._fills else outline.population
        self.outline = Outline(source.shape, [self._type], [False], population, self._fills or outline.full)
        units, is_scaled = raw_units(source), any(kind == SCALE for kind, _ in self.recipe)
        metadata = (
            {_UNITS_BEFORE_SCALING: units} if is_scaled and units else {} if is_scaled else in_units_of(attribute)
        )
        self.schema = plan_schema(
            derived_schema(source.schema.dimensions, self._type, attribute.name).dimensions,
            [Attribute(attribute.name, self._type, 0 if keeps_zeros else None, metadata, attribute.labels)],
            population if self.outline.sparse else None,
        )

    @abstractmethod
    def steps(self, array: CellArray, run: Run) -> AbstractContextManager[Sequence[Adjustment]]:
        """Its own, from the cells of its source."""

    @contextmanager
    def opened(self, run: Run) -> Iterator[Opened]:
        with with_steps(self.source, run) as (array, earlier), self.steps(array, run) as own:
            array = Cells(AttributeArray(array, self.source.attribute.default)) if self._fills else array
            yield adjusted(array, own, self._type), [*earlier, *own]

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with self.opened(run) as (array, _):
            yield array


class Standardise(Preprocessed):
    """By a statistic of the source itself, with a value for each position of `modes`."""

    def __init__(self, source: Plan, kind: str, modes: Modes, settings: Settings) -> None:
        super().__init__(source, ((kind, modes),), f"{'CENTER' if kind == OFFSET else 'SCALE'}({source.name})")
        self._kind, self._modes, self._settings = kind, modes, settings

    def on(self, source: Plan) -> "Standardise":
        return Standardise(source, self._kind, self._modes, self._settings)

    @contextmanager
    def steps(self, array: CellArray, run: Run) -> Iterator[Sequence[Adjustment]]:
        from .statistics import adjustment

        with adjustment(self.source, array, self._kind, self._modes, self._settings, run) as step:
            yield [step]

    def explain(self) -> list[str]:
        modes = self._modes if self._kind == SCALE else other_modes(len(self.shape), self._modes)
        names = ", ".join(self.schema.dims[mode] for mode in modes)
        return [f"Scale within {names}" if self._kind == SCALE else f"Center across {names}"]


class LikeModel(Preprocessed):
    """By a model's offsets and scales. Mode n of the source is the model's `modes[n]`, at its positions `rows[n]`."""

    def __init__(self, source: Plan, model: ModelPlan, modes: Modes, rows: Sequence[Any]) -> None:
        super().__init__(source, tuple((kind, tuple(map(modes.index, own))) for kind, own in model.recipe), source.name)
        self._model, self._modes, self._rows, self.inputs = model, modes, rows, [source, model]

    @contextmanager
    def steps(self, array: CellArray, run: Run) -> Iterator[Sequence[Adjustment]]:
        with self._model.open(run.aside()) as value:
            yield [step.moved(self._modes, self._rows) for step in value.steps]

    def explain(self) -> list[str]:
        return [f"Center and scale as for {self._model.name}"]


class Settled(WithSteps):
    """A preprocessed array that has been computed, with the steps that led to it."""

    def __init__(self, source: Plan, steps: Sequence[Adjustment]) -> None:
        self.source, self.inputs, self.name, self.schema = source, [source], source.name, source.schema
        self.outline, self.computed, self.origin = source.outline, source.computed, True
        self._steps, self.recipe = steps, tuple((step.kind, step.modes) for step in steps)

    def open(self, run: Run) -> Any:
        return physical(self.source).open(run)

    def cells(self, run: Run) -> Any:
        return physical(self.source).cells(run)

    def explain(self) -> list[str]:
        return ["Remember the preprocessing"]

    @contextmanager
    def opened(self, run: Run) -> Iterator[Opened]:
        with physical(self.source).cells(run) as array:
            yield array, list(self._steps)


def raw_units(plan: Plan) -> Any:
    """The units that an array's values had before the preprocessing that it shows."""
    is_scaled = any(kind == SCALE for kind, _ in recipe_of(plan))
    return (plan.attribute.metadata or {}).get(_UNITS_BEFORE_SCALING if is_scaled else "units")


def recipe_of(plan: Plan) -> Recipe:
    """The preprocessing that an array shows through any slices and new names."""
    if isinstance(plan, Slice):
        left = [mode for mode, span in enumerate(plan.selection) if isinstance(span, range)]
        return tuple((kind, tuple(left.index(m) for m in modes if m in left)) for kind, modes in recipe_of(plan.source))
    if isinstance(plan, WithSteps):
        return plan.recipe
    return recipe_of(plan.source) if isinstance(plan, Renamed) else ()


@contextmanager
def with_steps(plan: Plan, run: Run) -> Iterator[Opened]:
    if not recipe_of(plan):
        with physical(plan).cells(run) as array:
            yield array, []
    elif isinstance(plan, Slice):
        with with_steps(plan.source, run) as (array, steps):
            yield Taken(array, plan.selection), [step.sliced(plan.selection) for step in steps]
    elif isinstance(plan, WithSteps):
        with plan.opened(run) as opened:
            yield opened
    else:
        assert isinstance(plan, Renamed)
        with with_steps(plan.source, run) as opened:
            yield opened


def lasting_steps(plan: Plan, run: Run) -> tuple[Adjustment, ...]:
    if not recipe_of(plan):
        return ()
    with with_steps(plan, run) as (_, steps):
        return tuple(step.lasting(run) for step in steps)


def settled(computed: Plan, plan: Plan, engine: Engine) -> Plan:
    """`computed` has the values of `plan`, and is given its preprocessing too."""
    with engine.run() as run:
        return Settled(computed, steps) if (steps := lasting_steps(plan, run)) else computed


def _projected(source: Plan, model: ModelPlan, fixed: Modes, rows: Sequence[Values | None]) -> Plan:
    like = LikeModel(source, model, paired_modes(source.schema.dimensions, model), rows)
    if own := recipe_of(source):
        ours, theirs = ([(kind, set(modes)) for kind, modes in each] for each in (own, like.recipe[len(own) :]))
        if ours != theirs:
            raise QueryError(
                f"{source.name} is not preprocessed as the source of {model.name} was; pass the raw array, to have "
                "the model's own offsets and scales applied"
            )
        return source
    for kind, modes in like.recipe:
        if free := [source.schema.dims[mode] for mode in modes if mode not in fixed]:
            raise QueryError(
                f"the {kind}s of {model.name} differ along '{free[0]}', which is not fixed, so {source.name} cannot "
                "take them over; fix that mode too, or apply the same CENTER and SCALE to the array yourself"
            )
    return like


def to_fit(source: Plan, init: Any, fixed: Modes, rows: Sequence[Values | None]) -> Plan:
    """What a decomposition works on. A raw array that is projected onto a model gets that model's preprocessing."""
    if fixed and isinstance(init, ModelPlan) and init.recipe:
        source = _projected(source, init, fixed, rows)
    for _, modes in recipe_of(source) if source.outline.sparse else ():
        if (count := prod(source.shape[mode] for mode in modes)) > MAX_SPARSE_OFFSETS:
            raise LimitError(
                f"the model would keep {count:,} offsets, past the limit of {MAX_SPARSE_OFFSETS:,} for a sparse array; "
                f"center across more modes, or store {source.name} and decompose that"
            )
    return source


def bind_center(settings: Settings, options: CenterOptions, array: Any) -> Plan:
    source = as_array(array)
    across = [find_mode(source, mode) for mode in options.mode]
    if not across or len(set(across)) < len(across):
        raise QueryError("mode lists one or more modes, each once")
    return Standardise(source, OFFSET, other_modes(len(source.shape), across), settings)


def bind_scale(settings: Settings, options: ScaleOptions, array: Any) -> Plan:
    source = as_array(array)
    return Standardise(source, SCALE, (find_mode(source, options.mode),), settings)
