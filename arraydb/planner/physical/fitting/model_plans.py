"""Plans whose result is a model, and the parts of one."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from arraydb_operators.arrays.chunked import ChunkedArray, Modes
from arraydb_operators.arrays.memory import MemoryArray
from arraydb_operators.cp.model import CpModel
from arraydb_operators.relational.cells.cell_array import CellArray
from arraydb_operators.relational.cells.views import Cells
from arraydb_operators.relational.joins.centre_and_scale import Adjustment
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.masked.pattern import FORMS, OBSERVED, Pattern
from arraydb_storage import Dimension, NotFoundError, QueryError, Schema, Snapshot
from arraydb_storage.errors import suggest
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ....modes import matching
from ....options import shown
from ....schemas import COMPONENT, derived_schema
from ...binder.operands import as_step
from ...logical.plans import Plan
from ...logical.scans import Scan
from ..plans import SelfRunning, SelfRunningArray, SelfRunningTable, physical

if TYPE_CHECKING:
    from arraydb_operators.tucker.model import TuckerModel

Recipe = tuple[tuple[str, Modes], ...]
"""For each step of preprocessing, its kind and the modes along which it differs."""


@dataclass(frozen=True)
class ModelValue:
    """A model's numbers, the dimensions of its source, and its record, which is plain JSON data."""

    numbers: "CpModel | TuckerModel"
    dimensions: tuple[Dimension, ...]
    record: Mapping[str, Any]
    holes: Pattern | None = None
    steps: tuple[Adjustment, ...] = ()
    """The preprocessing of its source, in order."""

    @property
    def kind(self) -> str:
        return "cp" if isinstance(self.numbers, CpModel) else "tucker"

    @property
    def ranks(self) -> Shape:
        return tuple(map(len, self.numbers.factors))

    def schemas(self) -> dict[str, Schema]:
        return part_schemas(self.kind, self.dimensions, self.ranks, self.numbers.factors[0].dtype)

    def parts(self) -> list[Values]:
        """In the order of `schemas`."""
        first, *factors = self.numbers.arrays
        return [first, *(factor.T for factor in factors)]

    def all_parts(self) -> dict[str, tuple[Schema, CellArray]]:
        """Its numbers, and then what it keeps of its source."""
        parts: dict[str, tuple[Schema, CellArray]] = {
            name: (schema, Cells(MemoryArray(values)))
            for (name, schema), values in zip(self.schemas().items(), self.parts(), strict=True)
        }
        for number, step in enumerate(self.steps, 1):
            schema = derived_schema([self.dimensions[mode] for mode in step.modes], float)
            parts[f"{step.kind}_{number}"] = schema, step.values
        if self.holes:
            parts[self.holes.form] = Schema.of(self.holes.data.shape, self.holes.data.dtype), Cells(self.holes.data)
        return parts

    def lasting(self, run: Run) -> "ModelValue":
        """A copy that needs neither the run nor the database."""
        return replace(
            self,
            numbers=self.numbers.astype(self.numbers.factors[0].dtype),
            holes=self.holes and self.holes.lasting(run),
            steps=tuple(step.lasting(run) for step in self.steps),
        )


def part_schemas(kind: str, dimensions: Sequence[Dimension], ranks: Shape, dtype: DTypeLike) -> dict[str, Schema]:
    """The weights or the core, then one factor per dimension."""
    pairs = list(zip(dimensions, ranks, strict=True))
    if kind == "cp":
        parts = {"weights": [Dimension(COMPONENT, ranks[0])]}
    else:
        parts = {"core": [Dimension(f"{COMPONENT}_{each.name}", rank) for each, rank in pairs]}
    parts |= {f"factor_{each.name}": [each, Dimension(COMPONENT, rank)] for each, rank in pairs}
    return {name: derived_schema(part, dtype) for name, part in parts.items()}


class ModelPlan(SelfRunning):
    kind: str
    dimensions: tuple[Dimension, ...]
    ranks: Shape | None
    """`None` where the fit will choose them."""
    dtype: DTypeLike
    recipe: Recipe = ()
    nonnegative: Modes = ()
    """The modes that were constrained so."""
    units: Any = None
    """Of the source's values, before any preprocessing."""
    stored = False
    has_holes = False
    """Whether it is known to have any. A fit finds out only as it runs."""
    listed: int | None = None
    """How many cells were observed, if it is known to keep a list of them."""

    @abstractmethod
    def open(self, run: Run) -> AbstractContextManager[ModelValue]: ...

    def exhaust(self, run: Run) -> None:
        with self.open(run):
            pass

    def part(self, name: str) -> Plan:
        return ModelPart(self, name)


class RanksPlan(SelfRunningTable):
    """A table with a row for each rank that was tried."""

    @abstractmethod
    def models(self) -> dict[int, list[ModelPlan]]:
        """Once it has run: for each rank the model, and then the other starts' as far as they were taken."""


def as_model(value: Any) -> ModelPlan:
    if not isinstance(model := as_step(value), ModelPlan):
        raise QueryError(f"{shown(model)} is not a model")
    return model


def find_part(model: ModelPlan, name: str, parts: Mapping[str, Schema]) -> str:
    if not (found := matching(name, parts)):
        raise NotFoundError(f"{model.name} has no part '{name}'{suggest(name, parts)}")
    return found[0]


def _nonnegative_modes(record: Mapping[str, Any], dimensions: Sequence[Dimension]) -> Modes:
    """The record holds the option as it was given: true, or names and positions."""
    given, names = record.get("options", {}).get("nonnegative"), [each.name for each in dimensions]
    modes = range(len(names)) if given is True else given or ()
    return tuple(
        mode % len(names) if isinstance(mode, int) else names.index(matching(mode, names)[0]) for mode in modes
    )


class ModelInParts(ModelPlan):
    """A model from the arrays of `ModelValue.all_parts`. A subclass gives each as `part`."""

    def __init__(self, name: str, parts: Mapping[str, Schema], record: Mapping[str, Any]) -> None:
        self.name, self.record, self.units = name, record, record.get("units")
        self._numbers = list(parts)[: 1 + sum(name.startswith("factor_") for name in parts)]
        first, *factors = ((name, parts[name]) for name in self._numbers)
        self.kind, self.dtype = "cp" if first[0] == "weights" else "tucker", first[1].attributes[0].dtype
        self.dimensions = tuple(schema.dimensions[0] for _, schema in factors)
        self.ranks = tuple(schema.shape[1] for _, schema in factors)
        self.nonnegative = _nonnegative_modes(record, self.dimensions)
        self._form = next((name for name in parts if name in FORMS), None)
        self._steps = [name for name in parts if name not in (*self._numbers, self._form)]
        dims = [each.name for each in self.dimensions]
        self.recipe = tuple((name.partition("_")[0], tuple(map(dims.index, parts[name].dims))) for name in self._steps)
        self.has_holes, self.listed = bool(self._form), parts[OBSERVED].cells if OBSERVED in parts else None

    @contextmanager
    def open(self, run: Run) -> Iterator[ModelValue]:
        from arraydb_operators.tucker.model import TuckerModel  # It brings the products along.

        with ExitStack() as held:
            first, *factors = (
                held.enter_context(physical(self.part(name)).values(run, f"the model's {name}"))
                for name in self._numbers
            )
            numbers = (CpModel if self.kind == "cp" else TuckerModel)(first, [factor.T for factor in factors])
            holes = (
                Pattern(self._form, held.enter_context(physical(self.part(self._form)).open(run)))
                if self._form
                else None
            )
            steps = tuple(
                Adjustment(kind, modes, held.enter_context(physical(self.part(name)).cells(run)))
                for name, (kind, modes) in zip(self._steps, self.recipe, strict=True)
            )
            yield ModelValue(numbers, self.dimensions, self.record, holes, steps)


class StoredModel(ModelInParts):
    stored = True

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.version.name, snapshot.version.parts, snapshot.version.metadata)
        self._snapshot = snapshot

    def part(self, name: str) -> Plan:
        return Scan(self._snapshot, find_part(self, name, self._snapshot.version.parts))

    @property
    def signature(self) -> str:
        return f"{self._snapshot.version.identity}@{self._snapshot.version.number}"

    def explain(self) -> list[str]:
        return [f"Model {self.name}@{self._snapshot.version.number}"]


class GivenModel(ModelPlan):
    name = "the model"

    def __init__(self, value: ModelValue) -> None:
        self.value, self.kind, self.dimensions, self.ranks = value, value.kind, value.dimensions, value.ranks
        self.units = value.record.get("units")
        self.dtype, self.has_holes = value.numbers.factors[0].dtype, value.holes is not None
        self.recipe = tuple((step.kind, step.modes) for step in value.steps)
        self.nonnegative = _nonnegative_modes(value.record, value.dimensions)
        self.listed = value.holes.data.cells if value.holes and value.holes.form == OBSERVED else None

    def open(self, run: Run) -> AbstractContextManager[ModelValue]:
        return nullcontext(self.value)

    def explain(self) -> list[str]:
        return ["Model in memory"]


class ModelPart(SelfRunningArray):
    def __init__(self, model: ModelPlan, name: str) -> None:
        if model.ranks is None:
            raise QueryError("a model whose ranks are chosen by error must be stored before its parts are read")
        schemas = part_schemas(model.kind, model.dimensions, model.ranks, model.dtype)
        self._model, self._part = model, find_part(model, name, schemas)
        self._index, self.schema = list(schemas).index(self._part), schemas[self._part]
        self.inputs, self.name = [model], f"{model.name}.{self._part}"

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with self._model.open(run) as value:
            yield MemoryArray(value.parts()[self._index].astype(self.dtype, copy=False))

    def explain(self) -> list[str]:
        return [f"Part {self._part}"]
