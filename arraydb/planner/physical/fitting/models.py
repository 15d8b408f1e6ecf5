"""Opening a model that exists already, or one of its parts."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, TypeVar, cast

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.relational.joins.centre_and_scale import Adjustment
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.masked.pattern import Pattern

from ....models.family import CELL_WEIGHTS, ModelOutline, ModelValue
from ....models.stored_outline import migrated, sorted_parts
from ...logical.fitting.models import GivenModel, ModelPart, ModelPlan, StoredModel, TableOfFits
from ...logical.plans import Definition, Plan
from ..plans import PhysicalArray, PhysicalPlan, PhysicalTable, physical, runs

ModelNode = TypeVar("ModelNode", bound=ModelPlan)
FitsNode = TypeVar("FitsNode", bound=TableOfFits)


class PhysicalModel(PhysicalPlan[ModelNode]):
    @abstractmethod
    def open(self, run: Run) -> AbstractContextManager[ModelValue]: ...

    def exhaust(self, run: Run) -> None:
        with self.open(run):
            pass


class PhysicalFits(PhysicalTable[FitsNode]):
    @abstractmethod
    def models(self) -> dict[int, list[ModelPlan]]:
        """Once it has run, the models in groups, such as the starts at each rank or the halves of each split."""


def open_model(model: ModelPlan, run: Run) -> AbstractContextManager[ModelValue]:
    opened = cast(PhysicalModel[Any], physical(model)).open(run)
    return _defined(opened, model.definition) if model.definition else opened


@contextmanager
def _defined(opened: AbstractContextManager[ModelValue], definition: Definition) -> Iterator[ModelValue]:
    with opened as value:
        yield replace(value, record={**value.record, "definition": definition.recorded()})


def models_behind(table: TableOfFits) -> dict[int, list[ModelPlan]]:
    models, definition = cast(PhysicalFits[Any], physical(table)).models(), table.definition
    for model in (each for group in models.values() for each in group) if definition and table.defines_models else ():
        model.derive(definition=definition)
    return models


@contextmanager
def assembled(
    outline: ModelOutline, names: Mapping[str, Any], part: Callable[[str], Plan], record: Mapping[str, Any], run: Run
) -> Iterator[ModelValue]:
    """A model from the arrays of `ModelValue.stored_parts`. `part` gives the plan for each of their `names`."""
    own, step_names, form = sorted_parts(names)
    with ExitStack() as held:
        parts = [held.enter_context(physical(part(name)).values(run, f"the model's {name}")) for name in own]
        holes = Pattern(form, held.enter_context(physical(part(form)).open(run))) if form else None
        steps = tuple(
            Adjustment(kind, modes, held.enter_context(physical(part(name)).cells(run)))
            for name, (kind, modes) in zip(step_names, outline.recipe, strict=True)
        )
        numbers, weights = outline.family.from_parts(parts), None
        if CELL_WEIGHTS in names:
            cells = held.enter_context(physical(part(CELL_WEIGHTS)).cells(run))
            weights = Adjustment(CELL_WEIGHTS, outline.weight_modes or (), cells)
        yield ModelValue(outline.family, numbers, outline.dimensions, migrated(record, names), holes, steps, weights)


@runs(StoredModel)
class StoredModelPlan(PhysicalModel[StoredModel]):
    def open(self, run: Run) -> AbstractContextManager[ModelValue]:
        version = self.node.snapshot.version
        return assembled(self.node.outline, version.parts, self.node.part, version.metadata, run)

    def explain(self) -> list[str]:
        return [f"Model {self.node.name}@{self.node.snapshot.version.number}"]


@runs(GivenModel)
class GivenModelPlan(PhysicalModel[GivenModel]):
    def open(self, run: Run) -> AbstractContextManager[ModelValue]:
        return nullcontext(self.node.value)

    def explain(self) -> list[str]:
        return ["Model in memory"]


@runs(ModelPart)
class ModelPartPlan(PhysicalArray[ModelPart]):
    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with open_model(self.node.model, run) as value:
            yield MemoryArray(value.parts[self.node.part].astype(self.node.dtype, copy=False))

    def explain(self) -> list[str]:
        return [f"Part {self.node.part}"]
