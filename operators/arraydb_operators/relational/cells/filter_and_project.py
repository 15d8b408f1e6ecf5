"""WHERE and the SELECT list on an array. Each tile goes through all the expressions while it is in the cache."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arraydb_storage import Block, Box, Page

from ...expressions.chunk_skipping import as_comparison
from ...expressions.logic import conjuncts
from ...expressions.nodes import Column, Expression, both
from ...runtime.run import Run
from ..cell_array import CellArray, Over, Visit, Wanted
from ..tables.filter_and_project import needed
from .dense import tiles


def tile_cells(run: Run) -> int:
    return max(16, min(1 << 18, run.chunk_cells // 8))


class Computed(Over):
    def __init__(self, source: CellArray, outputs: Sequence[Expression], where: Expression | None = None) -> None:
        super().__init__(source)
        self._outputs, self._where = outputs, where
        self.types, self.nullable = tuple(each.type for each in outputs), tuple(each.masked for each in outputs)
        self.full = source.full and where is None
        comparisons = filter(None, map(as_comparison, conjuncts(where) if where else ()))
        self._limits = [(each.subject.number, each) for each in comparisons if isinstance(each.subject, Column)]

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        outputs = {number: self._outputs[number] for number in wanted}
        computes = self._where is not None or any(not isinstance(each, Column) for each in outputs.values())

        def compute(whole: Block) -> None:
            for block in tiles(whole, tile_cells(run)) if computes else [whole]:
                if self._where is not None:
                    present = np.asarray(both(block.present, self._where.holds(block, block.present)))
                    if not present.any():
                        continue
                    if not present.all():
                        block = block.pick(present) if block.box is None else replace(block, present=present)
                visit(replace(block, vectors={n: each.evaluate(block, block.present) for n, each in outputs.items()}))

        for part in self.boxes(box, run) if self._limits else [box]:
            self._source.read(part, self._needed(wanted), run, compute)

    def boxes(self, region: Box, run: Run) -> list[Box]:
        return list(filter(self._may_hold, self._source.boxes(region, run)))

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return self._source.pages(box, self._needed(wanted), run) if self._may_hold(box) else ()

    def bounds(self, box: Box, attribute: int) -> tuple[Any, Any] | None:
        output = self._outputs[attribute]
        return self._source.bounds(box, output.number) if isinstance(output, Column) else None

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._source.task_bytes(self._needed(wanted), run) + 32 * min(self.population, tile_cells(run))

    def _needed(self, wanted: Wanted) -> list[int]:
        return needed(self._outputs, wanted, self._where)

    def _may_hold(self, box: Box) -> bool:
        found = ((self._source.bounds(box, number), comparison) for number, comparison in self._limits)
        return all(bounds is None or comparison.admits(*bounds) for bounds, comparison in found)
