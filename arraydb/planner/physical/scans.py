"""The plans that compute nothing: a stored array, one from outside, and a slice."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from xxhash import xxh3_128_hexdigest

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.arrays.memory import MemoryArray
from arraydb_operators.arrays.slicing import Selection, Sliced
from arraydb_operators.arrays.stored import StoredArray
from arraydb_operators.relational.cells.cell_array import CellArray
from arraydb_operators.relational.cells.stored import StoredCells
from arraydb_operators.relational.cells.views import AttributeArray, tensor_type
from arraydb_operators.relational.reshaping.taken import Taken
from arraydb_operators.runtime.run import Run
from arraydb_storage import Schema, Snapshot
from arraydb_storage.grid import Shape

from ...labels.reshaping import at_positions
from ...metadata import separated
from ...schemas import plan_schema, shape_text
from .plans import Plan


class Scan(Plan):
    """One version of a stored array, or of a part of a stored model."""

    def __init__(self, snapshot: Snapshot, part: str = "") -> None:
        version = snapshot.version
        self._snapshot, self._part = snapshot, part
        self.name = version.name + (part and f".{part}")
        self.stored_as = f"{version.name}@{version.number}" + (part and f".{part}")
        self.schema, self.metadata = separated(version.parts[part], {} if part else version.metadata)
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
            else AttributeArray(self.outline, attribute.default)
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
        left = at_positions(source.schema, {mode: at for mode, at in enumerate(selection) if isinstance(at, int)})
        dimensions = [
            replace(left[mode], unbounded=False) if span == range(left[mode].length) else left[mode].take(span)
            for mode, span in enumerate(selection)
            if isinstance(span, range)
        ]
        self.outline, self.metadata = Taken(source.outline, selection), source.metadata
        self.schema = plan_schema(dimensions, source.schema.attributes, self.outline.population)

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        if self.source.outline.sparse:  # The whole source may be far too large to cut into dense boxes.
            with super().open(run) as tensor:
                yield tensor
            return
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
