"""The node that fits a model of any family."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from arraydb_operators.arrays.chunked import Modes, float_type
from arraydb_storage.schema.values import Values

from ....models.constraint_options import asked_constraints
from ....models.family import Family, ModelOutline, Problem
from ....runtime.settings import Settings
from ..plans import Plan, node
from .models import ModelPlan
from .preprocessing import raw_units, recipe_of


@dataclass(frozen=True, eq=False)
class StartingFactors:
    """The factors that `init` gives."""

    inputs: Sequence[Plan] | Sequence[ModelPlan]
    """One matrix for each mode, or one model."""
    modes: Modes = ()
    """For a model: its mode for each of the array's modes."""
    rows: Sequence[Values] = ()
    """For a model: in each mode, its row for each position of the array, or -1."""

    @property
    def model(self) -> ModelPlan | None:
        return first if isinstance(first := self.inputs[0], ModelPlan) else None


@dataclass(frozen=True, eq=False)
class CellWeights:
    """The array that `weights` gives, with its dimensions and positions in the order of the source's."""

    plan: Plan
    modes: Modes
    """The modes of the source that it has."""


@node
class FitModel(ModelPlan):
    family: Family[Any, Any]
    problem: Problem[Any]
    source: Plan
    start: StartingFactors | None
    settings: Settings
    weights: CellWeights | None = None
    refreshes: bool = False
    """Whether `start` is the model that this fit replaces."""

    is_fit = True

    def __post_init__(self) -> None:
        source, problem, name = self.source, self.problem, f"{self.family.name.upper()}({self.source.name})"
        known = float_type(source.dtype), recipe_of(source), problem.nonnegative, raw_units(source)
        asked = asked_constraints(source.name, source.schema.dims, vars(problem.options))
        outline = ModelOutline(
            name,
            self.family,
            problem.dimensions,
            problem.ranks,
            *known,
            loss_name=problem.options.loss_name,
            constraints=asked,
            weight_modes=self.weights.modes if self.weights else None,
        )
        others = [*(self.start.inputs if self.start else ()), *([self.weights.plan] if self.weights else ())]
        self.derive(name=name, inputs=[source, *others], outline=outline)

    @property
    def folders(self) -> frozenset[str] | None:
        return self.source.folders

    @property
    def quick(self) -> bool:
        return False

    def defining_values(self) -> Sequence[Any]:
        # The memory limit and the device are included, since they affect the choice of method.
        options, settings = self.problem.options, self.settings
        inputs = self.source, self.start, self.weights
        return [self.family.name, options, *inputs, settings.memory_limit, settings.device]
