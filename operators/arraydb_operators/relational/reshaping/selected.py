"""Selecting positions of each mode, and transposing modes. Only the selected cells are read."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from arraydb_storage import Block, Box, Grid, Page
from arraydb_storage.schema.values import Values

from ...arrays.chunked import Modes
from ...arrays.slicing import ascending
from ...runtime.run import Run
from ..cell_array import CellArray, Over, Visit, Wanted
from ..cells.dense import rearranged

Choice = range | int | Values
"""The positions to keep: a range in either direction, an ascending array, or one position, which drops the mode."""


def enclosing(choice: Choice) -> range:
    if isinstance(choice, np.ndarray):
        return range(choice[0], choice[-1] + 1) if len(choice) else range(0)
    return ascending(choice)


def _inside(choice: range | Values, part: range) -> slice:
    """Which of the chosen positions lie in a part of the range that encloses them."""
    if isinstance(choice, np.ndarray):
        return slice(*np.searchsorted(choice, [part.start, part.stop]).tolist())
    first = (part[0 if choice.step > 0 else -1] - choice.start) // choice.step
    return slice(first, first + len(part))


class Taken(Over):
    def __init__(self, source: CellArray, choices: Sequence[Choice]) -> None:
        super().__init__(source)
        self._choices = choices
        self._kept = [mode for mode, choice in enumerate(choices) if not isinstance(choice, int)]
        self._scattered = any(isinstance(choice, np.ndarray) for choice in choices)
        self.shape = tuple(len(choice) for choice in choices if not isinstance(choice, int))
        self.population, self.sparse = min(self.population, self.cells), source.sparse and bool(self.shape)

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        # A box that encloses scattered positions may cover whole chunks that hold none of them.
        for part in self.boxes(box, run) if self._scattered else [box] * all(box):
            self._read(part, wanted, run, visit)

    def grid(self, run: Run) -> Grid:
        grid, edges = self._source.grid(run), []
        for mode in self._kept:
            if isinstance(choice := self._choices[mode], np.ndarray):
                edges.append(tuple(np.unique(np.searchsorted(choice, grid.edges[mode])).tolist()))
            else:
                sides = [part.stop - part.start for _, _, part in grid.meet(mode, ascending(choice))]
                edges.append((0, *accumulate(sides if len(sides) < 2 or choice.step > 0 else sides[::-1])))  # type: ignore[union-attr]
        return Grid(tuple(edges))

    def boxes(self, region: Box, run: Run) -> list[Box]:
        chosen = self._chosen(region)
        found = self._source.boxes(tuple(map(enclosing, chosen)), run) if all(region) else []
        return [box for part in found if all(box := self._own(region, chosen, part))]

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return self._source.pages(tuple(map(enclosing, self._chosen(box))), wanted, run)

    def bounds(self, box: Box, attribute: int) -> tuple[Any, Any] | None:
        return self._source.bounds(tuple(map(enclosing, self._chosen(box))), attribute)

    def _chosen(self, box: Box) -> list[Any]:
        parts = (slice(span.start, span.stop, span.step) for span in box)
        return [choice if isinstance(choice, int) else choice[next(parts)] for choice in self._choices]

    def _own(self, box: Box, chosen: list[Any], part: Box) -> Box:
        return tuple([span[_inside(chosen[mode], part[mode])] for span, mode in zip(box, self._kept, strict=True)])

    def _read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        chosen = self._chosen(box)

        def dense(block: Block, part: Box) -> None:
            def change(values: Values) -> Values:
                for mode, choice in enumerate(chosen):
                    if isinstance(choice, np.ndarray) and values.shape[mode] > 1:
                        values = values.take(choice[_inside(choice, part[mode])] - part[mode].start, mode)
                    elif isinstance(choice, range) and choice.step < 0:
                        values = np.flip(values, mode)
                return values.reshape([values.shape[mode] for mode in self._kept])

            if all(own := self._own(box, chosen, part)):
                visit(rearranged(block, own, change))

        def listed(block: Block) -> None:
            keep, positions = np.ones(block.shape, bool), []
            for span, mode in zip(box, self._kept, strict=True):
                choice, at = chosen[mode], block.listed[mode]
                if isinstance(choice, np.ndarray):
                    index = np.searchsorted(choice, at)
                    keep &= choice[index] == at
                else:
                    index = (at - choice.start) // choice.step
                positions.append(index * span.step + span.start)
            own = Block(block.shape, block.vectors, None, tuple(positions))
            if not box:
                visit(Block.dense((), {n: vector.pick(block.shape, 0) for n, vector in block.vectors.items()}))
            elif keep.any():
                visit(own if keep.all() else own.pick(keep))

        region = tuple(map(enclosing, chosen))
        self._source.read(
            region, wanted, run, lambda block: listed(block) if block.box is None else dense(block, block.box)
        )


class Transposed(Over):
    """Mode n is the source's mode `modes[n]`."""

    def __init__(self, source: CellArray, modes: Modes) -> None:
        super().__init__(source)
        self._modes, self._inverse = modes, np.argsort(modes).tolist()
        self.shape = self._forth(source.shape)

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        def turn(block: Block) -> None:
            if block.box is None:
                visit(Block(block.shape, block.vectors, None, self._forth(block.listed)))
            else:
                visit(rearranged(block, self._forth(block.box), lambda values: values.transpose(self._modes)))

        self._source.read(self._back(box), wanted, run, turn)

    def grid(self, run: Run) -> Grid:
        return Grid(self._forth(self._source.grid(run).edges))

    def boxes(self, region: Box, run: Run) -> list[Box]:
        return list(map(self._forth, self._source.boxes(self._back(region), run)))

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return self._source.pages(self._back(box), wanted, run)

    def bounds(self, box: Box, attribute: int) -> tuple[Any, Any] | None:
        return self._source.bounds(self._back(box), attribute)

    def _forth(self, items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([items[mode] for mode in self._modes])

    def _back(self, box: Box) -> Box:
        return tuple([box[mode] for mode in self._inverse])
