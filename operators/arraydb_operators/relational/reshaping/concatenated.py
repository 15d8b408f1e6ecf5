"""Concatenating arrays along one mode."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from arraydb_storage import Block, Box, Grid, Page

from ...arrays.chunked import replaced
from ...runtime.run import Run
from ..cell_array import CellArray, Visit, Wanted


class Concatenated(CellArray):
    """The parts have the same types, and the same shape in every other mode."""

    def __init__(self, parts: Sequence[CellArray], mode: int) -> None:
        self._parts, self._mode = [part for part in parts if part.shape[mode]] or parts[:1], mode
        self._ends = Grid(((0, *accumulate(part.shape[mode] for part in self._parts)),))
        self.shape, self.types = replaced(parts[0].shape, mode, self._ends.edges[0][-1]), parts[0].types
        self.nullable = tuple(map(any, zip(*(part.nullable for part in parts), strict=True)))
        self.population, self.full = sum(part.population for part in parts), all(part.full for part in parts)

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        for part, own, offset in self._split(box):
            part.read(own, wanted, run, lambda block, offset=offset: visit(self._moved(block, offset)))  # type: ignore[misc]

    def grid(self, run: Run) -> Grid:
        edges = [0]
        for part, offset in zip(self._parts, self._ends.edges[0], strict=False):
            edges += [offset + edge for edge in part.grid(run).edges[self._mode][1:]]
        return self._parts[0].grid(run).with_edges(self._mode, edges)

    def boxes(self, region: Box, run: Run) -> list[Box]:
        return [self._shifted(box, offset) for part, own, offset in self._split(region) for box in part.boxes(own, run)]

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return (page for part, own, _ in self._split(box) for page in part.pages(own, wanted, run))

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._parts[0].task_bytes(wanted, run)

    def _split(self, box: Box) -> Iterator[tuple[CellArray, Box, int]]:
        for index, own, _ in self._ends.meet(0, box[self._mode]):
            span = range(own.start, own.stop, own.step)
            yield self._parts[index], replaced(box, self._mode, span), self._ends.edges[0][index]

    def _shifted(self, box: Box, offset: int) -> Box:
        span = box[self._mode]
        return replaced(box, self._mode, range(span.start + offset, span.stop + offset, span.step))

    def _moved(self, block: Block, offset: int) -> Block:
        if block.box is None:
            return replace(block, listed=replaced(block.listed, self._mode, block.listed[self._mode] + offset))
        return replace(block, box=self._shifted(block.box, offset))
