"""The nodes that compute nothing: stored arrays, arrays and tables from outside, slices, and changes of names."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import lru_cache
from typing import Any

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.arrays.slicing import Selection
from arraydb_operators.expressions.python_values import vector_of
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.stored import StoredCells
from arraydb_operators.relational.cells.tensor_adapters import tensor_type
from arraydb_operators.relational.reshaping.selected import Taken
from arraydb_operators.relational.tables.table import MemoryTable, Table
from arraydb_storage import Block, Schema, Snapshot

from ...labels.reshaping import at_positions
from ...metadata import separated
from ...schemas import plan_schema
from .plans import CellOperation, Plan, Step, TablePlan, node

_HASHED_BYTES, _FEW_ROWS = 1 << 26, 1 << 14


@node
class Scan(Plan):
    """One version of a stored array, or of a part of a stored model."""

    snapshot: Snapshot
    part: str = ""

    def __post_init__(self) -> None:
        version, suffix = self.snapshot.version, self.part and f".{self.part}"
        schema, metadata = separated(version.parts[self.part], {} if self.part else version.metadata)
        cells = StoredCells(self.snapshot.cells(self.part))
        # Pages serve as a tensor as they are, unless integers must be widened or the chunks are far too large.
        computed = cells.sparse or tensor_type(cells, schema.attributes[0].default) != cells.types[0]
        self.derive(name=version.name + suffix, stored_as=f"{version.name}@{version.number}{suffix}")
        self.derive(schema=schema, metadata=metadata, outline=cells, computed=computed)

    @property
    def folders(self) -> frozenset[str]:
        return frozenset([str(self.snapshot.loaded.folder)])

    @property
    def signature(self) -> str:
        """A text that names this version, and no version of any other array or database."""
        return f"{self.snapshot.version.identity}:{self.versioned_name}:{self.snapshot.version.segment}"

    def defining_values(self) -> Sequence[Any]:
        return [self.signature]


@node
class External(Step):
    """The fields of a node that may stand for a file or for a Python object."""

    metadata: Mapping[str, Any] = field(default_factory=dict, kw_only=True, compare=False)
    origin: bool = field(default=False, kw_only=True, compare=False)
    lent: bool = field(default=False, kw_only=True, compare=False)


_plain_schema = lru_cache(64)(Schema.of)
"""Checking a schema and choosing its chunks takes as long as a sweep of a small array."""


@node
class Given(External, Plan):
    """A tensor from outside the database: a parameter or a file."""

    array: ChunkedArray
    name: str
    given_schema: Schema | None = None

    def __post_init__(self) -> None:
        array = self.array
        is_ready = isinstance(array, MemoryArray) and array.values.flags.forc and array.values.dtype == array.dtype
        self.derive(schema=self.given_schema or _plain_schema(array.shape, array.dtype), computed=not is_ready)

    @property
    def folders(self) -> frozenset[str] | None:
        return frozenset() if self.array.reopen else super().folders

    def defining_values(self) -> Sequence[Any] | None:
        """Only a small array in memory is cheap enough to hash."""
        array = self.array
        return [array.values, self.schema] if isinstance(array, MemoryArray) and array.nbytes <= _HASHED_BYTES else None


@node
class GivenCells(External, CellOperation):
    """Cells from outside the database that are not one dense tensor."""

    array: CellArray
    name: str

    def sources(self) -> Sequence[Plan]:
        return []

    @property
    def folders(self) -> frozenset[str] | None:
        return frozenset() if self.array.reopen else super().folders

    def operator(self) -> CellArray:
        return self.array

    def describe(self) -> str:
        return f"Read {self.name}"


@node
class GivenTable(External, TablePlan):
    """A table from outside the database, or one that a statement has already computed."""

    name: str
    columns: Sequence[str]
    outline: Table

    @property
    def in_memory(self) -> Block | None:
        table = self.outline
        return table.rows if isinstance(table, MemoryTable) and table.rows.shape[0] <= _FEW_ROWS else None

    @property
    def quick(self) -> bool:
        return isinstance(self.outline, MemoryTable)

    def defining_values(self) -> Sequence[Any] | None:
        return [self.outline.types, rows] if (rows := self.in_memory) else None


def table_of(name: str, columns: Mapping[str, Any]) -> GivenTable:
    """Make a table from a list or a NumPy array for each column."""
    found = list(map(vector_of, columns.values()))
    rows = Block(found[0][0].values.shape if found else (0,), {n: vector for n, (vector, _) in enumerate(found)})
    return GivenTable(name, tuple(columns), MemoryTable([type for _, type in found], rows))


@node
class Slice(Plan):
    """Indexing with brackets. A dimension that is cut counts from 0 again, as in NumPy."""

    source: Plan
    selection: Selection

    def __post_init__(self) -> None:
        source, selection = self.source, self.selection
        left = at_positions(source.schema, {mode: at for mode, at in enumerate(selection) if isinstance(at, int)})
        dimensions = [
            replace(left[mode], unbounded=False) if span == range(left[mode].length) else left[mode].take(span)
            for mode, span in enumerate(selection)
            if isinstance(span, range)
        ]
        outline = Taken(source.outline, selection)
        self.derive(inputs=[source], name=source.name + self.brackets, metadata=source.metadata, outline=outline)
        self.derive(schema=plan_schema(dimensions, source.schema.attributes, outline.population))
        self.derive(computed=source.computed)

    @property
    def brackets(self) -> str:
        return f"[{', '.join(map(_span_text, self.selection, self.source.shape))}]"


def _span_text(span: range | int, length: int) -> str:
    if isinstance(span, int) or span == range(length):
        return str(span) if isinstance(span, int) else ":"
    if not span:
        return "0:0"
    return f"{span.start}:{span.stop if span.stop >= 0 else ''}" + (f":{span.step}" if span.step != 1 else "")


@node
class Renamed(Plan):
    """The same cells under another schema: other names, labels, coordinates or chunks. EXPLAIN does not show it."""

    source: Plan
    schema: Schema
    visible: tuple[str, ...] | None = None
    new_name: str = field(default="", kw_only=True, compare=False)
    new_metadata: Mapping[str, Any] | None = field(default=None, kw_only=True, compare=False)

    def __post_init__(self) -> None:
        source = self.source
        self.derive(
            inputs=source.inputs,
            name=self.new_name or source.name,
            stored_as=self.new_name or source.versioned_name,
            metadata=source.metadata if self.new_metadata is None else self.new_metadata,
            outline=source.outline,
            computed=source.computed or not self.is_same_tensor,
            is_query=source.is_query,
        )

    @property
    def is_same_tensor(self) -> bool:
        """Whether empty cells read as they do in the source."""
        ours, theirs = self.schema.attributes, self.source.schema.attributes
        return self.source.outline.full or [each.default for each in ours] == [each.default for each in theirs]

    @property
    def folders(self) -> frozenset[str] | None:
        return self.source.folders

    @property
    def borrowed(self) -> bool:
        return self.source.borrowed
