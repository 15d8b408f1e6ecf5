"""The base classes of logical plans, which say what to compute and hold only data.

A node is a frozen dataclass. Its fields are its inputs and its parameters, such as a predicate, so a rule can inspect
it and `checkpoint_key` can hash it. It reads nothing: `physical(node)` gives the object that runs it.

To add a node, subclass `Plan` (an array), `TablePlan` (a table) or `Step` (anything else) in a file of this folder:

    @node
    class Negate(Plan):
        source: Plan

        def __post_init__(self) -> None:
            self.derive(inputs=[self.source], name=f"NEGATE({self.source.name})", schema=self.source.schema)

Then write its physical plan in the file of the same name under `physical/`, where `physical` looks for it:

    @runs(Negate)
    class NegatePlan(PhysicalArray[Negate]):
        @contextmanager
        def open(self, run: Run) -> Iterator[ChunkedArray]:
            with physical(self.node.source).open(run) as array:
                yield negated(array)

        def explain(self) -> list[str]:
            return ["Negate"]

A node that stands for exactly one streaming operator subclasses `CellOperation` or `RowOperation` instead. It needs no
physical plan of its own, since there is nothing to choose.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, Protocol, Self, TypeVar, dataclass_transform

import numpy as np

from arraydb_operators.arrays.slicing import Selection
from arraydb_operators.relational.cell_array import CellArray, Outline
from arraydb_operators.relational.cells.tensor_adapters import tensor_type
from arraydb_operators.relational.tables.table import Table
from arraydb_storage import Attribute, Block, Dimension, QueryError, Schema
from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import DTYPES, NUMBERS

from ...schemas import plan_schema

_QUICK_CELLS = 1 << 24

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def node(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that is compared by identity, since its fields may hold NumPy arrays."""
    return dataclass(frozen=True, eq=False, repr=False)(cls)


class Definition(Protocol):
    """How a statement or a Python function made a plan; see `binder/definitions`."""

    def recorded(self) -> Mapping[str, Any]:
        """The JSON data that a model keeps."""


class Step(ABC):
    """A node of a logical plan."""

    name: str
    """What errors and a model's record call the result."""
    inputs: Sequence["Step"] = ()
    origin: bool = False
    """Whether the result comes from a file or a Python object, whatever steps it takes to read that."""
    is_query = False
    """Whether this is a step of SQL or AFL that turns cells into cells."""
    lent: bool = False
    """Whether the result is memory that the caller may change."""
    stored_as = ""
    """The name with its version, if the result is read from the database."""
    picture = ""
    """The kind of picture that shows the result, if it has one of its own; see `execution/pictures.py`."""
    definition: Definition | None = None
    """Only the plans that are handed to the user have one."""

    def derive(self, **values: Any) -> None:
        """In `__post_init__`, set the attributes that follow from the fields, such as `inputs` and `schema`."""
        vars(self).update(values)

    def changed(self, **changes: Any) -> Self:
        """Return a copy with other values for some fields."""
        return replace(self, **changes)  # type: ignore[type-var]

    def defining_values(self) -> Sequence[Any] | None:
        """Return all that decides the result, for `checkpoint_key` to hash, or `None` if that is not known."""
        return [getattr(self, each.name) for each in fields(self) if each.compare]  # type: ignore[arg-type]

    @property
    def versioned_name(self) -> str:
        return self.stored_as or self.name

    @property
    def borrowed(self) -> bool:
        """Whether the plan reads lent memory, and so must be computed at once."""
        return self.lent or any(step.borrowed for step in self.inputs)

    @property
    def folders(self) -> frozenset[str] | None:
        """The folders of the stored arrays that the plan reads, or `None` if it reads what only this process can."""
        found = [step.folders for step in self.inputs]
        return None if self.origin or self.lent or None in found else frozenset().union(*found)  # type: ignore[arg-type]

    @property
    def quick(self) -> bool:
        """Whether the whole result is known to take little time."""
        return all(step.quick for step in self.inputs)

    def __repr__(self) -> str:
        return self.name


class Plan(Step):
    """A node whose result is an array."""

    schema: Schema
    """Its chunk shape is the one that the result is stored with, unless another is asked for."""
    metadata: Mapping[str, Any] = MappingProxyType({})
    visible: tuple[str, ...] | None = None
    """The dimensions, labels and attributes that its rows show, unless that is every dimension and attribute."""
    computed = True
    """False if the values already lie in memory or in stored chunks, so that reading them twice costs little."""

    @cached_property
    def outline(self) -> CellArray:
        """The types of the result's attributes, and how many of its cells are present. It must not be read."""
        return Outline(self.shape, [self.schema.attributes[0].type], [False], self.schema.cells, True)

    def sliced_elsewhere(self, selection: Selection) -> "Plan | None":
        """If another process computes this array, return that process's plan for a slice of it."""
        return None

    @property
    def shape(self) -> Shape:
        return self.schema.shape

    @property
    def quick(self) -> bool:
        return super().quick if self.computed and self.inputs else self.outline.population <= _QUICK_CELLS

    @property
    def slow(self) -> bool:
        """Whether even one cell may take long, since a cell of a sum or of a fit needs all of its source."""
        return self.computed and bool(self.inputs) and not self.quick

    @property
    def columns(self) -> tuple[str, ...]:
        return self.visible or (*self.schema.dims, *(each.name for each in self.schema.attributes))

    @property
    def attribute(self) -> Attribute:
        """The one numeric attribute that a tensor is made of. Any other array is refused."""
        first, *others = self.schema.attributes
        if others:
            names = ", ".join(each.name for each in self.schema.attributes)
            raise QueryError(
                f"{self.name} has several attributes ({names}); select one, as in (SELECT {first.name} FROM ...)"
            )
        if first.type not in NUMBERS:
            raise QueryError(f"the attribute '{first.name}' of {self.name} is {first.type}, not a number")
        return first

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the tensor, in which integers are widened if they must hold NULL."""
        return DTYPES[tensor_type(self.outline, self.attribute.default)]


def is_mostly_empty(source: Plan) -> bool:
    return source.outline.sparse and source.outline.population < source.schema.cells


class TablePlan(Step):
    """A node whose result is a table: rows that are not the cells of an array."""

    columns: Sequence[str]
    outline: Table
    """It gives the types of the columns, and must not be read."""
    metadata: Mapping[str, Any] = MappingProxyType({})
    """What a file or a data frame says of itself and of its columns; see `binder/table_metadata.py`."""

    @property
    def in_memory(self) -> Block | None:
        """The rows, if they are few and already lie in memory."""
        return None


Relation = Plan | TablePlan


@node
class CellOperation(Plan):
    """An array that one streaming operator makes from its inputs."""

    dimensions: Sequence[Dimension] | None = field(default=None, kw_only=True)
    attributes: Sequence[Attribute] | None = field(default=None, kw_only=True)
    """The result's dimensions and attributes, where they differ from those of the first input."""

    is_query = True
    keeps_metadata: ClassVar[bool] = True

    def __post_init__(self) -> None:
        inputs = self.sources()
        outline = self.operator(*[each.outline for each in inputs])
        dimensions = inputs[0].schema.dimensions if self.dimensions is None else self.dimensions
        attributes = inputs[0].schema.attributes if self.attributes is None else self.attributes
        schema = plan_schema(dimensions, attributes, outline.population if outline.sparse else None)
        self.derive(inputs=inputs, outline=outline, schema=schema)
        if inputs:
            self.derive(name=inputs[0].name, metadata=inputs[0].metadata if self.keeps_metadata else {})

    @abstractmethod
    def sources(self) -> Sequence[Plan]: ...

    @abstractmethod
    def operator(self, *inputs: Any) -> CellArray:
        """Make the operator, which does no work until it is read. Over the inputs' outlines it is the outline."""

    @abstractmethod
    def describe(self) -> str:
        """Return the node's line in EXPLAIN."""

    @property
    def can_be_distributed(self) -> bool:
        """Whether a cluster's workers can each compute a part of the result."""
        return True


@node
class RowOperation(TablePlan):
    """A table that one streaming operator makes from an array or a table. Its columns are named like the source's."""

    source: Relation

    def __post_init__(self) -> None:
        inputs = self.sources()
        self.derive(inputs=inputs, name=self.source.name, outline=self.operator(*[each.outline for each in inputs]))
        vars(self).setdefault("columns", self.source.columns)

    def sources(self) -> Sequence[Relation]:
        return [self.source]

    @abstractmethod
    def operator(self, *inputs: Any) -> Table:
        """Make the operator, which does no work until it is read. Over the inputs' outlines it is the outline."""

    @abstractmethod
    def describe(self) -> str:
        """Return the node's line in EXPLAIN."""
