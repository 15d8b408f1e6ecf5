"""The RESIDUALS operator: an array minus a model, at the cells that the array has."""

from collections.abc import Iterable
from dataclasses import replace
from math import prod

import numpy as np

from arraydb_storage import Block, Box, Page, Vector

from ..relational.cell_array import CellArray, Over, Visit, Wanted
from ..runtime.run import Run
from ..tensors.approximation import Approximation, values_at


class Residual(Over):
    def __init__(self, source: CellArray, model: Approximation) -> None:
        super().__init__(source)
        self._model, self._modelled = model, model.reconstruction()
        self.types, self.nullable = ("float64",), (False,)

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        def less(block: Block) -> None:
            values, null = block.vectors[0]
            if block.box is None:
                left = values - values_at(self._model, block.listed, run)
            else:
                with self._modelled.lend(block.box, run) as modelled:
                    left = np.subtract(values, modelled, dtype=float)
            visit(replace(block, vectors={0: Vector(left if null is None else np.where(null, np.nan, left))}))

        self._source.read(box, wanted, run, less if wanted else visit)

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return self._source.pages(box, wanted, run)

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        cells = min(prod(self.grid(run).largest), self.population, run.block_cells)
        return self._source.task_bytes(wanted, run) + min(32 * cells, run.reservation.pool.capacity // 8)
