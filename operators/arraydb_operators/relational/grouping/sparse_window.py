"""Moving aggregates of a sparse array, from the cells that exist.

Sorted, the cells near a block form a tree with a level for each mode. Each window walks down the branches that it
meets, and in the mode of its greatest width it is a stretch of sorted cells, whose length costs next to nothing.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod

import numpy as np

from arraydb_storage import Block, Box
from arraydb_storage.schema.values import Values

from ...expressions.nodes import Along
from ...kernels.cell_numbers import ravel_unlimited
from ...runtime.run import Run
from ..aggregates.functions import Aggregate
from ..aggregates.groups import RowGroups
from ..aggregates.moving_windows import part, ranges, singles
from ..cell_array import CellArray, Over, Visit, Wanted
from ..cells.dense import tiles
from ..cells.filter_and_project import Computed, tile_cells
from ..cells.rows import Rows
from .window import Reach, fold_of


class Neighbours(Over):
    """The result has a cell wherever its source does. Each aggregate must be a `Fold`."""

    def __init__(self, source: CellArray, reaches: Sequence[Reach], aggregates: Sequence[Aggregate]) -> None:
        super().__init__(source)
        self.types, self.nullable = tuple(each.type for each in aggregates), tuple(each.masked for each in aggregates)
        self._reaches, self._folds = reaches, list(map(fold_of, aggregates))
        self._modes = sorted(range(self.order), key=lambda mode: sum(reaches[mode]))
        positions = (Along("int64", mode) for mode in self._modes)
        self._arguments = Computed(source, [*(each.argument for each in aggregates), *positions])

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        def compute(block: Block) -> None:
            for cells in tiles(block.to_listed(), tile_cells(run)) if block.count else ():
                visit(self._computed(cells, wanted, run))

        self._source.read(box, [], run, compute if wanted else visit)

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        own = min(256 * min(self.population, tile_cells(run)), run.reservation.pool.capacity // 8)
        return self._source.task_bytes(wanted, run) + own

    def _computed(self, cells: Block, wanted: Wanted, run: Run) -> Block:
        lows = [np.maximum(at - before, 0) for at, (before, _) in zip(cells.listed, self._reaches, strict=True)]
        highs = [
            at + 1 + np.minimum(after, length - 1 - at)
            for at, (_, after), length in zip(cells.listed, self._reaches, self.shape, strict=True)
        ]
        region = tuple([range(low.min(), high.max()) for low, high in zip(lows, highs, strict=True)])
        states = {number: self._folds[number].blank(cells.shape) for number in wanted}
        positions = range(len(self._folds), len(self._arguments.types))
        for near in Rows(self._arguments, region).batches([*wanted, *positions], run):
            run.check()
            keys = ravel_unlimited(
                [near.vectors[n].values for n in positions], [self.shape[mode] for mode in self._modes]
            )
            order = np.argsort(keys)
            lines = {number: part(singles(self._folds[number], near, number), order) for number in wanted}
            for owners, starts, stops in self._stretches(keys[order], lows, highs, 2 * tile_cells(run)):
                distinct, numbers = np.unique(owners, return_inverse=True)
                for number, line in lines.items():
                    fold, groups = self._folds[number], RowGroups(numbers, len(distinct))
                    fold.add(states[number], distinct, fold.merge(groups, ranges(fold, line, starts, stops)))
        return Block(cells.shape, {n: self._folds[n].finish(state) for n, state in states.items()}, None, cells.listed)

    def _stretches(
        self, keys: Values, lows: Sequence[Values], highs: Sequence[Values], most: int
    ) -> Iterator[tuple[Values, Values, Values]]:
        """About `most` at a time: the number of a window, and where a stretch of its cells starts and stops."""
        lengths = [self.shape[mode] for mode in self._modes]
        levels = [np.unique(keys // prod(lengths[depth:])) for depth in range(1, self.order)] + [keys]

        def descend(depth: int, owners: Values, branches: Values) -> Iterator[tuple[Values, Values, Values]]:
            mode, level, first = self._modes[depth], levels[depth], branches * lengths[depth]
            starts, stops = (np.searchsorted(level, first + ends[mode][owners]) for ends in (lows, highs))
            if not (met := starts < stops).any():
                return
            owners, starts, stops = owners[met], starts[met], stops[met]
            if depth == self.order - 1:
                yield owners, starts, stops
                return
            counts = stops - starts
            cuts = np.flatnonzero(np.diff(np.cumsum(counts) // most)) + 1
            for some in (slice(*pair) for pair in pairwise([0, *cuts, len(counts)])):
                each = counts[some]
                at = np.arange(each.sum()) + np.repeat(stops[some] - np.cumsum(each), each)
                yield from descend(depth + 1, np.repeat(owners[some], each), level[at])

        return descend(0, np.arange(len(lows[0])), np.zeros(len(lows[0]), keys.dtype))
