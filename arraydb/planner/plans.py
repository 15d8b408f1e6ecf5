"""The plan of an array: what it will be, known without computing it, and how to open it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from xxhash import xxh3_128_hexdigest

from arraydb_operators.array.materialise import load
from arraydb_operators.array.memory import MemoryArray
from arraydb_operators.array.slicing import Selection, Sliced
from arraydb_operators.array.stored import StoredArray
from arraydb_operators.cells.array import CellArray, Outline
from arraydb_operators.cells.stored import StoredCells
from arraydb_operators.cells.taken import Taken
from arraydb_operators.cells.views import Cells, Tensor, tensor_type
from arraydb_operators.chunked import ChunkedArray
from arraydb_operators.run import Run
from arraydb_storage import Attribute, Dimension, QueryError, Schema, Snapshot
from arraydb_storage.grid import Shape, automatic_chunks
from arraydb_storage.schema import type_name
from arraydb_storage.types import DTYPES, NUMBERS
from arraydb_storage.values import Values

from .distribution import Work, pays

COMPONENT = "component"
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
            yield Tensor(array, attribute.default)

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


def plan_schema(
    dimensions: Sequence[Dimension], attributes: Sequence[Attribute], population: int | None = None
) -> Schema:
    """With automatic chunks."""
    chunks = automatic_chunks([each.length for each in dimensions], population=population)
    return Schema(tuple(dimensions), tuple(attributes), chunks, automatic=True)


class Names:
    """Hands out names that differ in more than letter case. One that is taken gains underscores."""

    def __init__(self) -> None:
        self._taken: dict[str, int] = {}
        """For each, how many underscores it took to free it last time."""

    def free(self, name: str) -> str:
        given, length = name.casefold(), len(name)
        if underscores := self._taken.get(given):
            name += "_" * underscores
        while name.casefold() in self._taken:
            name += "_"
        self._taken[name.casefold()], self._taken[given] = 0, len(name) - length
        return name

    def labelled(self, dimension: Dimension) -> Dimension:
        """With free names for its further labels."""
        labels = (
            each if not each.name or (name := self.free(each.name)) == each.name else replace(each, name=name)
            for each in dimension.labels
        )
        return replace(dimension, labels=tuple(labels))


def derived_schema(dimensions: Sequence[Dimension], dtype: DTypeLike, attribute: str = "v") -> Schema:
    """A tensor's schema, with the dimensions' labels. A name that comes twice gains an underscore."""
    names = Names()
    named = [replace(each, name=names.free(each.name), unbounded=False) for each in dimensions]
    attributes = [Attribute(names.free(attribute), type_name(dtype))]
    return plan_schema(list(map(names.labelled, named)), attributes)


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "a scalar"


class Scan(Plan):
    """One version of a stored array, or of a part of a stored model."""

    def __init__(self, snapshot: Snapshot, part: str = "") -> None:
        version = snapshot.version
        self._snapshot, self._part = snapshot, part
        self.name = version.name + (part and f".{part}")
        self.stored_as = f"{version.name}@{version.number}" + (part and f".{part}")
        self.schema, self.metadata = version.parts[part], {} if part else version.metadata
        self.outline = cells = StoredCells(snapshot.cells(part))
        # Pages serve as a tensor as they are, unless integers must be widened or the chunks are far too large.
        self.paged = not cells.sparse and tensor_type(cells, self.schema.attributes[0].default) == cells.types[0]
        self.computed = not self.paged

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        attribute = self.attribute
        yield (
            StoredArray(self._snapshot.column(part=self._part))
            if self.paged
            else Tensor(self.outline, attribute.default)
        )

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        yield self.outline

    @property
    def folders(self) -> frozenset[str]:
        return frozenset([str(self._snapshot.folder)])

    @property
    def signature(self) -> str:
        return f"{self._snapshot.version.identity}:{self.versioned_name}"

    def explain(self) -> list[str]:
        return [f"Scan {self.versioned_name} in chunks of {shape_text(self.schema.chunks)}"]


class Given(Plan):
    """An array from outside the database: a parameter or a file."""

    def __init__(self, array: ChunkedArray, name: str, schema: Schema | None = None) -> None:
        self.array, self.name = array, name
        self.schema = schema or Schema.of(array.shape, array.dtype)
        if isinstance(array, MemoryArray):
            flags = array.values.flags
            self.computed = not (flags.forc and array.values.dtype == array.dtype)
            self.fortran = flags.f_contiguous and not flags.c_contiguous

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        yield self.array

    @property
    def signature(self) -> str | None:
        """Only a small array in memory is cheap enough to hash."""
        if not isinstance(self.array, MemoryArray) or self.array.nbytes > 1 << 26:
            return None
        return f"{self.shape} {self.array.values.dtype.str} {xxh3_128_hexdigest(self.array.values.tobytes())}"

    def explain(self) -> list[str]:
        return [f"Read {self.name}"]


class Slice(Plan):
    """Brackets. A dimension that is cut counts from 0 again, as in NumPy."""

    def __init__(self, source: Plan, selection: Selection) -> None:
        self.source, self.selection = source, selection
        self._text = text = f"[{', '.join(map(_span_text, selection, source.shape))}]"
        self.inputs, self.name = [source], source.name + text
        self.computed, self.paged, self.fortran = source.computed, source.paged, source.fortran
        dimensions = [
            replace(each, unbounded=False) if span == range(each.length) else each.take(span)
            for each, span in zip(source.schema.dimensions, selection, strict=True)
            if isinstance(span, range)
        ]
        self.outline, self.metadata = Taken(source.outline, selection), source.metadata
        self.schema = plan_schema(dimensions, source.schema.attributes, self.outline.population)

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with self.source.open(run) as source:
            yield Sliced(source, self.selection)

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with self.source.cells(run) as source:
            yield Taken(source, self.selection)

    def lent_chunks(self, cells: int) -> Shape:
        pairs = zip(self.source.lent_chunks(cells), self.selection, strict=True)
        return tuple(max(1, min(len(span), side // abs(span.step))) for side, span in pairs if isinstance(span, range))

    def explain(self) -> list[str]:
        return [f"Slice {self._text}"]


def _span_text(span: range | int, length: int) -> str:
    if isinstance(span, int) or span == range(length):
        return str(span) if isinstance(span, int) else ":"
    if not span:
        return "0:0"
    return f"{span.start}:{span.stop if span.stop >= 0 else ''}" + (f":{span.step}" if span.step != 1 else "")
