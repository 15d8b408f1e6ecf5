"""Placing an array inside a larger one, whose other cells are empty."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from arraydb_storage import Block, Box, Grid, Page
from arraydb_storage.grid import Shape

from ...runtime.run import Run
from ..cell_array import CellArray, Over, Visit, Wanted

_SPARSE_RATIO = 256
"""Empty boxes cost little, so dense cells are treated as dense until the space around them is this much larger."""


def _shifted(box: Box, offsets: Iterable[int]) -> Box:
    return tuple([range(span.start + by, span.stop + by, span.step) for span, by in zip(box, offsets, strict=True)])


class Placed(Over):
    def __init__(self, source: CellArray, offsets: Sequence[int], shape: Shape) -> None:
        super().__init__(source)
        self._offsets, self.shape, self.full = offsets, shape, source.full and shape == source.shape
        self.sparse = source.sparse or self.cells > _SPARSE_RATIO * source.cells

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        def move(block: Block) -> None:
            if block.box is None:
                visit(replace(block, listed=tuple(at + by for at, by in zip(block.listed, self._offsets, strict=True))))
            else:
                visit(replace(block, box=_shifted(block.box, self._offsets)))

        if all(own := self._own(box)):
            self._source.read(own, wanted, run, move)

    def grid(self, run: Run) -> Grid:
        source, edges = self._source.grid(run), []
        for own, side, offset, length in zip(source.edges, source.largest, self._offsets, self.shape, strict=True):
            step = max(1, length if self.sparse else side)
            around = *range(0, offset, step), *range(offset + own[-1], length, step), length
            edges.append(tuple(sorted({*around, *(edge + offset for edge in own)})))
        return Grid(tuple(edges))

    def boxes(self, region: Box, run: Run) -> list[Box]:
        own = self._own(region)
        return [_shifted(box, self._offsets) for box in self._source.boxes(own, run)] if all(own) else []

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return self._source.pages(own, wanted, run) if all(own := self._own(box)) else ()

    def bounds(self, box: Box, attribute: int) -> tuple[Any, Any] | None:
        return self._source.bounds(own, attribute) if all(own := self._own(box)) else None

    def _own(self, box: Box) -> Box:
        moved = zip(_shifted(box, (-by for by in self._offsets)), self._source.shape, strict=True)
        return tuple([span[bisect_left(span, 0) : bisect_left(span, length)] for span, length in moved])
