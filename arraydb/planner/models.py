"""Plans whose result is a model, and the parts of one."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from arraydb_operators.array.memory import MemoryArray
from arraydb_operators.chunked import ChunkedArray
from arraydb_operators.cp.model import CpModel
from arraydb_operators.run import Run
from arraydb_operators.tucker.model import TuckerModel
from arraydb_storage import Dimension, NotFoundError, QueryError, Schema, Snapshot
from arraydb_storage.errors import suggest
from arraydb_storage.grid import Shape
from arraydb_storage.values import Values

from .operands import matching
from .plans import COMPONENT, Plan, Scan, Step, derived_schema


@dataclass(frozen=True)
class ModelValue:
    """A model's numbers, the dimensions of its source, and its record, which is plain JSON data."""

    numbers: CpModel | TuckerModel
    dimensions: tuple[Dimension, ...]
    record: Mapping[str, Any]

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


def part_schemas(kind: str, dimensions: Sequence[Dimension], ranks: Shape, dtype: DTypeLike) -> dict[str, Schema]:
    """The weights or the core, then one factor per dimension."""
    pairs = list(zip(dimensions, ranks, strict=True))
    if kind == "cp":
        parts = {"weights": [Dimension(COMPONENT, ranks[0])]}
    else:
        parts = {"core": [Dimension(f"{COMPONENT}_{each.name}", rank) for each, rank in pairs]}
    parts |= {f"factor_{each.name}": [each, Dimension(COMPONENT, rank)] for each, rank in pairs}
    return {name: derived_schema(part, dtype) for name, part in parts.items()}


class ModelPlan(Step):
    kind: str
    dimensions: tuple[Dimension, ...]
    ranks: Shape | None
    """`None` where the fit will choose them."""
    dtype: DTypeLike

    @abstractmethod
    def open(self, run: Run) -> AbstractContextManager[ModelValue]: ...

    def part(self, name: str) -> Plan:
        return ModelPart(self, name)


def find_part(model: ModelPlan, name: str, parts: Mapping[str, Schema]) -> str:
    if not (found := matching(name, parts)):
        raise NotFoundError(f"{model.name} has no part '{name}'{suggest(name, parts)}")
    return found[0]


class StoredModel(ModelPlan):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self.name = snapshot, snapshot.version.name
        first, *factors = snapshot.version.parts.items()
        self.kind, self.dtype = "cp" if first[0] == "weights" else "tucker", first[1].attributes[0].dtype
        self.dimensions = tuple(schema.dimensions[0] for _, schema in factors)
        self.ranks = tuple(schema.shape[1] for _, schema in factors)
        self.record = snapshot.version.metadata

    @contextmanager
    def open(self, run: Run) -> Iterator[ModelValue]:
        with ExitStack() as held:
            parts = self._snapshot.version.parts
            first, *factors = (held.enter_context(self.part(name).values(run, f"the model's {name}")) for name in parts)
            numbers = (CpModel if self.kind == "cp" else TuckerModel)(first, [factor.T for factor in factors])
            yield ModelValue(numbers, self.dimensions, self.record)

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
        self.dtype = value.numbers.factors[0].dtype

    def open(self, run: Run) -> AbstractContextManager[ModelValue]:
        return nullcontext(self.value)

    def explain(self) -> list[str]:
        return ["Model in memory"]


class ModelPart(Plan):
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
