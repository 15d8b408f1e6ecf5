"""The plan of an array: what it will be, known without computing it, and how to open it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from xxhash import xxh3_128_hexdigest

from arraydb_operators.array.materialise import load
from arraydb_operators.array.memory import MemoryArray
from arraydb_operators.array.slicing import Selection, Sliced
from arraydb_operators.array.stored import StoredArray
from arraydb_operators.chunked import ChunkedArray
from arraydb_operators.run import Run
from arraydb_storage import Attribute, Dimension, QueryError, Schema, Snapshot
from arraydb_storage.grid import Shape, automatic_chunks
from arraydb_storage.schema import type_name
from arraydb_storage.values import Values

COMPONENT = "component"


class Step(ABC):
    """A node of a plan, as EXPLAIN sees it."""

    name: str
    """What errors and a model's record call the result."""
    inputs: Sequence["Step"] = ()

    @abstractmethod
    def explain(self) -> list[str]:
        """A heading, then any details."""

    @property
    def borrowed(self) -> bool:
        """Whether it reads memory that its caller may change, and so must be computed at once."""
        return any(step.borrowed for step in self.inputs)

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
    schema: Schema
    """Its chunk shape is the one that the result is stored with, unless another is asked for."""
    computed = True
    paged = False
    """Whether it is read through the buffer pool, in the chunks of `lent_chunks`."""
    fortran = False

    @abstractmethod
    def open(self, run: Run) -> AbstractContextManager[ChunkedArray]: ...

    def presence(self) -> ChunkedArray | None:
        """True where a cell is not empty; `None` if none is."""
        return None

    @property
    def declared(self) -> Schema:
        """The schema to store a copy with. Integers stay integers here, even where reading widens them for NULL."""
        return self.schema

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
    def dtype(self) -> np.dtype[Any]:
        return self.schema.attributes[0].dtype


def derived_schema(dimensions: Sequence[Dimension], dtype: DTypeLike, attribute: str = "v") -> Schema:
    """A result's schema. A name that an earlier dimension has taken gains an underscore."""
    taken: list[str] = []

    def free(name: str) -> str:
        while name.casefold() in taken:
            name += "_"
        taken.append(name.casefold())
        return name

    named = tuple(Dimension(free(each.name), each.length, each.start) for each in dimensions)
    chunks = automatic_chunks([each.length for each in named])
    return Schema(named, (Attribute(free(attribute), type_name(dtype)),), chunks)


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "a scalar"


class Scan(Plan):
    """One version of a stored array, or of a part of a stored model."""

    computed = False
    paged = True

    def __init__(self, snapshot: Snapshot, part: str = "") -> None:
        version = snapshot.version
        self._snapshot, self._part = snapshot, part
        self.name = version.name + (part and f".{part}")
        self.versioned_name = f"{version.name}@{version.number}" + (part and f".{part}")
        stored = version.parts[part]
        if len(stored.attributes) != 1:
            raise QueryError(f"{self.name} has {len(stored.attributes)} attributes; queries read arrays that have one")
        self._array = StoredArray(snapshot.column(part=part), snapshot.presence(part))
        self.schema = replace(stored, attributes=(replace(stored.attributes[0], type=self._array.dtype.name),))

    def open(self, run: Run) -> AbstractContextManager[ChunkedArray]:
        return nullcontext(self._array)

    @property
    def declared(self) -> Schema:
        return self._snapshot.version.parts[self._part]

    def presence(self) -> ChunkedArray | None:
        return None if self._array.column.full else StoredArray(self._snapshot.presence(self._part))

    @property
    def signature(self) -> str:
        return f"{self._snapshot.version.identity}:{self.versioned_name}"

    def explain(self) -> list[str]:
        return [f"Scan {self.versioned_name} in chunks of {shape_text(self.schema.chunks)}"]


class Given(Plan):
    """An array from outside the database: a parameter, a file or a formula."""

    def __init__(self, array: ChunkedArray, name: str, schema: Schema | None = None, borrowed: bool = False) -> None:
        self._array, self.name, self._borrowed = array, name, borrowed
        self.schema = schema or Schema.of(array.shape, array.dtype)
        if isinstance(array, MemoryArray):
            flags = array.values.flags
            self.computed = not (flags.forc and array.values.dtype == array.dtype)
            self.fortran = flags.f_contiguous and not flags.c_contiguous

    def open(self, run: Run) -> AbstractContextManager[ChunkedArray]:
        return nullcontext(self._array)

    @property
    def borrowed(self) -> bool:
        return self._borrowed

    @property
    def signature(self) -> str | None:
        """Only a small array in memory is cheap enough to hash."""
        if not isinstance(self._array, MemoryArray) or self._array.nbytes > 1 << 26:
            return None
        return f"{self.shape} {self._array.values.dtype.str} {xxh3_128_hexdigest(self._array.values.tobytes())}"

    def explain(self) -> list[str]:
        return [f"Read {self.name}"]


class Slice(Plan):
    """Brackets. A dimension that is cut counts from 0 again, as in NumPy."""

    def __init__(self, source: Plan, selection: Selection) -> None:
        self.source, self.selection = source, selection
        self._text = text = f"[{', '.join(map(_span_text, selection, source.shape))}]"
        self.inputs, self.name = [source], source.name + text
        self.computed, self.paged, self.fortran = source.computed, source.paged, source.fortran
        dimensions = tuple(
            Dimension(each.name, len(span), each.start if span == range(each.length) else 0)
            for each, span in zip(source.schema.dimensions, selection, strict=True)
            if isinstance(span, range)
        )
        self.schema = Schema(dimensions, source.schema.attributes, automatic_chunks([d.length for d in dimensions]))

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with self.source.open(run) as source:
            yield Sliced(source, self.selection)

    @property
    def declared(self) -> Schema:
        return replace(self.schema, attributes=self.source.declared.attributes)

    def presence(self) -> ChunkedArray | None:
        source = self.source.presence()
        return source and Sliced(source, self.selection)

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
