"""Dropping the cells that cannot be among the first few of their group, before the rest are sorted as rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from arraydb_storage import Block, Box, Page
from arraydb_storage.schema.values import Values

from ...expressions.nodes import Expression, both, known
from ...runtime.run import Run
from ..cell_array import CellArray, Over, Visit, Wanted
from ..cells.dense import tiles
from ..cells.filter_and_project import tile_cells


class Contenders(Over):
    """The cells that are among the `count` least of their group within their own dense block, or tie with one.

    A group is the cells that agree in the `kept` modes. The key is a float64, and NULL comes last.
    """

    def __init__(self, source: CellArray, key: Expression, kept: Sequence[int], count: int) -> None:
        super().__init__(source)
        self._key, self._kept, self._count, self.full = key, kept, count, False

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        def thin(whole: Block) -> None:
            for block in tiles(whole, 4 * tile_cells(run)):
                present = block.present if block.box is None else both(block.present, self._contends(block))
                visit(replace(block, vectors={number: block.vectors[number] for number in wanted}, present=present))

        self._source.read(box, self._needed(wanted), run, thin)

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return self._source.pages(box, self._needed(wanted), run)

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._source.task_bytes(self._needed(wanted), run) + 96 * min(self.population, tile_cells(run))

    def _needed(self, wanted: Wanted) -> Wanted:
        return sorted({*wanted, *self._key.columns})

    def _contends(self, block: Block) -> Values | None:
        sides = [side if mode in self._kept else 1 for mode, side in enumerate(block.shape)]
        if prod(block.shape) <= self._count * prod(sides):
            return None
        values, null = self._key.evaluate(block, block.present)
        if (counted := both(block.present, known(null))) is not None:
            values = np.where(counted, values, np.nan)
        values = np.broadcast_to(values, block.shape)
        lines = np.moveaxis(values, sorted(self._kept), range(len(self._kept))).reshape(prod(sides), -1)
        last = np.partition(lines, self._count - 1)[:, self._count - 1].reshape(sides)  # NaN sorts last.
        return np.asarray((values <= last) | np.isnan(last))
