"""`CellArray`, the interface that relational operators read. It gives the existing cells in dense or listed blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from math import prod
from typing import Any

from arraydb_storage import Block, Box, Grid, Page, Vector
from arraydb_storage.grid import Shape, automatic_chunks, whole, within
from arraydb_storage.schema.types import Type

from ..arrays.chunked import Shaped, check_chunk_count
from ..runtime import scratch
from ..runtime.run import Run
from ..runtime.threads import Out

Visit = Callable[[Block], object]
"""Receives a block, which is read-only and valid only during the call."""
Wanted = Sequence[int]
"""The numbers of the attributes to read."""

_SPARSE_RATIO = 16


class CellArray(Shaped, ABC):
    """Creating one reads nothing, so the planner can ask for its shape and types."""

    types: tuple[Type, ...]
    nullable: tuple[bool, ...]
    """False for an attribute whose vectors never have a `null` mask."""
    population: int
    """At most this many cells are not empty."""
    full: bool = False
    """Whether it is known that no cell is empty."""

    @abstractmethod
    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        """Visit disjoint blocks, each small for the memory limit, that hold all the cells of any box.

        A dense block's box has the steps of `box`. No block is of size 0.
        """

    def grid(self, run: Run) -> Grid:
        """The boxes that are cheapest to read. Those of a sparse array may be far too large to make dense."""
        cells = max(1, run.block_cells // (2 * len(self.types) or 1))
        return Grid.regular(self.shape, automatic_chunks(self.shape, cells)).refine(cells)

    def boxes(self, region: Box, run: Run) -> list[Box]:
        """Disjoint parts of `region` that hold all its cells, each few enough to keep in memory."""
        grid = self.grid(run)
        check_chunk_count(grid.count_in(region))
        return [within(region, overlap.in_box) for overlap in grid.overlaps(region)]

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        """The buffer pool pages that reading `box` pins, in order."""
        return ()

    def bounds(self, box: Box, attribute: int) -> tuple[Any, Any] | None:
        """Values that enclose those of `box`, if known without reading it."""
        return None

    @cached_property
    def sparse(self) -> bool:
        """Whether it is so empty that operators must work on its listed cells, and never on dense boxes."""
        return self.population * _SPARSE_RATIO < self.cells

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        """An estimate of the memory for working on one box."""
        cells = min(prod(self.grid(run).largest), self.population, run.block_cells)
        return min(16 * cells * max(1, len(wanted)), run.reservation.pool.capacity // 8)

    def scan(
        self,
        run: Run,
        wanted: Wanted,
        function: Callable[[Block], Out],
        consume: Callable[[Out], object] = lambda result: None,
        *,
        boxes: Sequence[Box] | None = None,
        stage: str | None = None,
    ) -> None:
        """Apply `function` to each block, with boxes in parallel, and `consume` the results in order."""
        boxes = self.boxes(whole(self.shape), run) if boxes is None else boxes

        def visit(box: Box) -> list[Out]:
            results: list[Out] = []
            self.read(box, wanted, run, lambda block: results.append(function(block)))
            return results

        with run.reservation.declare((page for box in boxes for page in self.pages(box, wanted, run)), scan=True):
            task_bytes = self.task_bytes(wanted, run)
            run.map(visit, boxes, lambda _, results: list(map(consume, results)), task_bytes=task_bytes, stage=stage)


class Outline(CellArray):
    """What the planner knows of an array that is not open yet."""

    def __init__(
        self, shape: Shape, types: Sequence[Type], nullable: Sequence[bool], population: int, full: bool
    ) -> None:
        self.shape, self.types, self.nullable = shape, tuple(types), tuple(nullable)
        self.population, self.full = population, full

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        raise NotImplementedError


class Over(CellArray):
    """The base of an operator that takes its shape, types and chunks from its source unless it overrides them."""

    def __init__(self, source: CellArray) -> None:
        self._source, self.shape, self.types, self.nullable = source, source.shape, source.types, source.nullable
        self.population, self.full, self.sparse = source.population, source.full, source.sparse

    def grid(self, run: Run) -> Grid:
        return self._source.grid(run)

    def boxes(self, region: Box, run: Run) -> list[Box]:
        return self._source.boxes(region, run)

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._source.task_bytes(wanted, run)


def flattened(vector: Vector, shape: Shape) -> Vector:
    """A copy with one value for each cell of `shape`, row-major."""
    values, null = vector.pick(shape, ...)
    return Vector(scratch.copy(values).ravel(), None if null is None else null.flatten())
