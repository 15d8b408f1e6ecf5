"""The physical plans of the nodes that compute nothing: scans, arrays and tables from outside, slices and renaming."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.arrays.slicing import Sliced
from arraydb_operators.arrays.stored import StoredArray
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray
from arraydb_operators.relational.reshaping.selected import Taken
from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run
from arraydb_storage.grid import Shape

from ...schemas import shape_text
from ..logical.scans import Given, GivenTable, Renamed, Scan, Slice
from .cluster_choice import Work
from .plans import PhysicalArray, PhysicalTable, physical, runs


@runs(Scan)
class ScanPlan(PhysicalArray[Scan]):
    def __init__(self, node: Scan) -> None:
        self.node, self.paged = node, not node.computed

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        scan, default = self.node, self.node.attribute.default
        yield StoredArray(scan.snapshot.column(part=scan.part)) if self.paged else AttributeArray(scan.outline, default)

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        yield self.node.outline

    def explain(self) -> list[str]:
        return [f"Scan {self.node.versioned_name} in chunks of {shape_text(self.node.schema.chunks)}"]


@runs(Given)
class GivenPlan(PhysicalArray[Given]):
    def __init__(self, node: Given) -> None:
        self.node = node
        if isinstance(node.array, MemoryArray):
            self.fortran = node.array.values.flags.f_contiguous and not node.array.values.flags.c_contiguous

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        yield self.node.array

    def explain(self) -> list[str]:
        return [f"Read {self.node.name}"]


@runs(GivenTable)
class GivenTablePlan(PhysicalTable[GivenTable]):
    def open(self, run: Run) -> AbstractContextManager[Table]:
        return nullcontext(self.node.outline)

    def explain(self) -> list[str]:
        return [f"Read {self.node.name}"]


@runs(Slice)
class SlicePlan(PhysicalArray[Slice]):
    def __init__(self, node: Slice) -> None:
        self.node, self._source = node, physical(node.source)
        self.paged, self.fortran = self._source.paged, self._source.fortran

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        if self.node.source.outline.sparse:  # The whole source may be far too large to cut into dense boxes.
            with super().open(run) as tensor:
                yield tensor
            return
        with self._source.open(run) as source:
            yield Sliced(source, self.node.selection)

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with self._source.cells(run) as source:
            yield Taken(source, self.node.selection)

    def lent_chunks(self, cells: int) -> Shape:
        pairs = zip(self._source.lent_chunks(cells), self.node.selection, strict=True)
        return tuple(max(1, min(len(span), side // abs(span.step))) for side, span in pairs if isinstance(span, range))

    def explain(self) -> list[str]:
        return [f"Slice {self.node.brackets}"]


@runs(Renamed)
class RenamedPlan(PhysicalArray[Renamed]):
    """Passes everything on to the source's plan."""

    def __init__(self, node: Renamed) -> None:
        self.node, self._source = node, physical(node.source)
        self.paged, self.fortran = self._source.paged and node.is_same_tensor, self._source.fortran

    def open(self, run: Run) -> Any:
        return self._source.open(run) if self.node.is_same_tensor else super().open(run)

    def cells(self, run: Run) -> Any:
        return self._source.cells(run)

    def lent_chunks(self, cells: int) -> Shape:
        return self._source.lent_chunks(cells)

    def work(self, run: Run) -> Work | None:
        return self._source.work(run)

    def explain(self) -> list[str]:
        return self._source.explain()
