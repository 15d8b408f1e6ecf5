"""The plan of an array: what it will be, known without computing it, and how to open it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.arrays.materialise import load
from arraydb_operators.arrays.slicing import Selection
from arraydb_operators.relational.cells.cell_array import CellArray, Outline
from arraydb_operators.relational.cells.views import AttributeArray, Cells, tensor_type
from arraydb_operators.runtime.run import Run
from arraydb_storage import Attribute, QueryError, Schema
from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import DTYPES, NUMBERS
from arraydb_storage.schema.values import Values

from .distribution import Work, pays

_QUICK_CELLS = 1 << 24


class Step(ABC):
    """A node of a plan, as EXPLAIN sees it."""

    name: str
    """What errors and a model's record call the result."""
    inputs: Sequence["Step"] = ()
    origin = False
    """Whether it is a file or an object, whatever steps it takes to read."""
    is_query = False
    """Whether it is a step of SQL or AFL that turns cells into cells."""
    lent = False
    """Whether it is memory that its caller may change."""
    stored_as = ""
    """Its name with the version, if it is read from the database."""

    @abstractmethod
    def explain(self) -> list[str]:
        """A heading, then any details."""

    def exhaust(self, run: Run) -> None:
        """Compute it, for the stats alone."""
        raise NotImplementedError

    @property
    def versioned_name(self) -> str:
        return self.stored_as or self.name

    @property
    def borrowed(self) -> bool:
        """Whether it reads lent memory, and so must be computed at once."""
        return self.lent or any(step.borrowed for step in self.inputs)

    def work(self, run: Run) -> Work | None:
        """What a cluster could take over."""
        return None

    @property
    def folders(self) -> frozenset[str] | None:
        """Of the stored arrays that it reads; `None` if it also reads what only this process can."""
        found = [step.folders for step in self.inputs]
        return None if self.origin or self.lent or None in found else frozenset().union(*found)  # type: ignore[arg-type]

    def goes_to_cluster(self, run: Run) -> bool:
        return bool(run.cluster and (work := self.work(run)) and pays(work, self.folders, run))

    @property
    def quick(self) -> bool:
        """Whether all of it is known to take little time."""
        return all(step.quick for step in self.inputs)

    @property
    def signature(self) -> str | None:
        """What, besides its inputs, decides the values; `None` if no short text does."""
        return self.explain()[0] if self.inputs else None

    @property
    def identity(self) -> str | None:
        """A text that differs whenever the values may."""
        parts = [self.signature, *(step.identity for step in self.inputs)]
        return None if None in parts else xxh3_128_hexdigest(repr(parts).encode())

    def __repr__(self) -> str:
        return self.name


class Plan(Step):
    """An array. A subclass gives it as a tensor, in `open`, or as `cells`, and each follows from the other."""

    schema: Schema
    """Its chunk shape is the one that the result is stored with, unless another is asked for."""
    metadata: Mapping[str, Any] = MappingProxyType({})
    visible: tuple[str, ...] | None = None
    """The dimensions, labels and attributes that its rows show, unless that is every dimension and attribute."""
    computed = True
    paged = False
    """Whether it is read through the buffer pool, in the chunks of `lent_chunks`."""
    fortran = False

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        """Its one attribute, with empty cells as the default and NULL as NaN."""
        attribute = self.attribute
        with self.cells(run) as array:
            yield AttributeArray(array, attribute.default)

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with self.open(run) as tensor:
            yield Cells(tensor)

    @cached_property
    def outline(self) -> CellArray:
        """What `cells` will be. It is not to be read."""
        return Outline(self.shape, [self.schema.attributes[0].type], [False], self.schema.cells, True)

    def exhaust(self, run: Run) -> None:
        with self.cells(run) as array:
            array.scan(run, range(len(array.types)), lambda block: None, stage="Computing")

    def sliced_elsewhere(self, selection: Selection) -> "Plan | None":
        """If another process computes this array, that process's plan for a slice of it."""
        return None

    def lent_chunks(self, cells: int) -> Shape:
        return self.schema.grid.refine(cells).largest

    @contextmanager
    def values(self, run: Run, purpose: str) -> Iterator[Values]:
        """The whole result in memory, inside the limit."""
        with self.open(run) as array, load(array, run, purpose) as values:
            yield values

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
        """The one that a tensor is made of."""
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
        """Of the tensor, in which integers are widened if they must hold NULL."""
        return DTYPES[tensor_type(self.outline, self.attribute.default)]
