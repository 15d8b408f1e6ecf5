"""Running CENTER and SCALE, and opening an array together with the steps that preprocessed it."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, cast

from arraydb_operators.arrays.chunked import other_modes
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray, Cells
from arraydb_operators.relational.joins.centre_and_scale import SCALE, Adjustment, adjusted
from arraydb_operators.relational.reshaping.selected import Taken
from arraydb_operators.runtime.run import Run

from ...logical.fitting.preprocessing import LikeModel, Preprocessed, Settled, Standardise, WithSteps, recipe_of
from ...logical.plans import Plan
from ...logical.scans import Renamed, Slice
from ..plans import PhysicalArray, physical, runs
from . import statistics
from .models import open_model

CellsAndSteps = tuple[CellArray, list[Adjustment]]
"""An array's cells, and the steps that made them from raw ones."""
StepsNode = TypeVar("StepsNode", bound=WithSteps)
PreprocessedNode = TypeVar("PreprocessedNode", bound=Preprocessed)


class PhysicalWithSteps(PhysicalArray[StepsNode]):
    @abstractmethod
    def opened(self, run: Run) -> AbstractContextManager[CellsAndSteps]: ...

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with self.opened(run) as (array, _):
            yield array


class _PreprocessedPlan(PhysicalWithSteps[PreprocessedNode]):
    @abstractmethod
    def steps(self, array: CellArray, run: Run) -> AbstractContextManager[Sequence[Adjustment]]:
        """The steps that this node adds, given the cells of its source."""

    @contextmanager
    def opened(self, run: Run) -> Iterator[CellsAndSteps]:
        node = self.node
        with with_steps(node.source, run) as (array, earlier), self.steps(array, run) as own:
            array = Cells(AttributeArray(array, node.source.attribute.default)) if node.fills_empty_cells else array
            yield adjusted(array, own, node.attribute.type), [*earlier, *own]


@runs(Standardise)
class StandardisePlan(_PreprocessedPlan[Standardise]):
    @contextmanager
    def steps(self, array: CellArray, run: Run) -> Iterator[Sequence[Adjustment]]:
        node = self.node
        with statistics.adjustment(node.source, array, node.kind, node.modes, node.sums, run) as step:
            yield [step]

    def explain(self) -> list[str]:
        node = self.node
        modes = node.modes if node.kind == SCALE else other_modes(len(node.shape), node.modes)
        names = ", ".join(node.schema.dims[mode] for mode in modes)
        return [f"Scale within {names}" if node.kind == SCALE else f"Center across {names}"]


@runs(LikeModel)
class LikeModelPlan(_PreprocessedPlan[LikeModel]):
    @contextmanager
    def steps(self, array: CellArray, run: Run) -> Iterator[Sequence[Adjustment]]:
        with open_model(self.node.model, run.aside()) as value:
            yield [step.moved(self.node.modes, self.node.rows) for step in value.steps]

    def explain(self) -> list[str]:
        return [f"Center and scale as for {self.node.model.name}"]


@runs(Settled)
class SettledPlan(PhysicalWithSteps[Settled]):
    def open(self, run: Run) -> Any:
        return physical(self.node.source).open(run)

    @contextmanager
    def opened(self, run: Run) -> Iterator[CellsAndSteps]:
        with physical(self.node.source).cells(run) as array:
            yield array, list(self.node.steps)

    def explain(self) -> list[str]:
        return ["Remember the preprocessing"]


@contextmanager
def with_steps(plan: Plan, run: Run) -> Iterator[CellsAndSteps]:
    if not recipe_of(plan):
        with physical(plan).cells(run) as array:
            yield array, []
    elif isinstance(plan, Slice):
        with with_steps(plan.source, run) as (array, steps):
            yield Taken(array, plan.selection), [step.sliced(plan.selection) for step in steps]
    elif isinstance(plan, Renamed):
        with with_steps(plan.source, run) as opened:
            yield opened
    else:
        with cast(PhysicalWithSteps[Any], physical(plan)).opened(run) as opened:
            yield opened


def lasting_steps(plan: Plan, run: Run) -> tuple[Adjustment, ...]:
    """Copies of an array's steps that need neither the run nor the database."""
    if not recipe_of(plan):
        return ()
    with with_steps(plan, run) as (_, steps):
        return tuple(step.lasting(run) for step in steps)
