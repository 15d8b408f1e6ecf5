"""WHERE and the SELECT list on an array. Each tile goes through all the expressions while it is in the cache."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arraydb_storage import Block, Box, Page

from ...expressions.chunk_skipping import as_comparison
from ...expressions.logic import conjuncts, connect
from ...expressions.nodes import Column, Expression, both
from ...runtime.run import Run
from ..cell_array import CellArray, Over, Visit, Wanted
from ..tables.filter_and_project import needed
from .dense import tiles

_MOST_MERGED_SIZE = 300
"""Merging repeats a formula wherever its result is used, so the size can multiply with each layer."""
_LAST_CACHE_CELLS = 1 << 21
"""So many cells stay in the last level of the cache, for a second pass."""


def tile_cells(run: Run) -> int:
    return max(16, min(1 << 18, run.chunk_cells // 8))


class Computed(Over):
    def __init__(self, source: CellArray, outputs: Sequence[Expression], where: Expression | None = None) -> None:
        super().__init__(source)
        self.outputs, self.where = outputs, where
        self.types, self.nullable = tuple(each.type for each in outputs), tuple(each.masked for each in outputs)
        self.full = source.full and where is None
        comparisons = filter(None, map(as_comparison, conjuncts(where) if where else ()))
        self._limits = [(each.subject.number, each) for each in comparisons if isinstance(each.subject, Column)]

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        outputs = {number: self.outputs[number] for number in wanted}
        computes = self.where is not None or any(not isinstance(each, Column) for each in outputs.values())

        def compute(whole: Block) -> None:
            for block in self._tiles(whole, computes, run):
                if self.where is not None:
                    present = np.asarray(both(block.present, self.where.holds(block, block.present)))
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
        output = self.outputs[attribute]
        return self._source.bounds(box, output.number) if isinstance(output, Column) else None

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._source.task_bytes(self._needed(wanted), run) + 32 * min(self.population, tile_cells(run))

    def merged(self) -> "Computed | None":
        """The same array with one layer fewer, if its source is computed too."""
        if not isinstance(below := self._source, Computed):
            return None

        def inlined(formula: Expression) -> Expression:
            return formula.substitute(lambda part: below.outputs[part.number] if isinstance(part, Column) else None)

        outputs, conditions = list(map(inlined, self.outputs)), [below.where, self.where and inlined(self.where)]
        where = connect(False, *filter(None, conditions)) if any(conditions) else None
        is_short = all(each.size <= _MOST_MERGED_SIZE for each in filter(None, [*outputs, where]))
        return Computed(below._source, outputs, where) if is_short else None

    def _tiles(self, block: Block, computes: bool, run: Run) -> Iterable[Block]:
        return tiles(block, tile_cells(run)) if computes else [block]

    def _needed(self, wanted: Wanted) -> list[int]:
        return needed(self.outputs, wanted, self.where)

    def _may_hold(self, box: Box) -> bool:
        found = ((self._source.bounds(box, number), comparison) for number, comparison in self._limits)
        return all(bounds is None or comparison.admits(*bounds) for bounds, comparison in found)


class Unfiltered(Computed):
    """The inputs of a reader that applies a layer's filter and formulas itself, to whole chunks.

    Chunks in which no cell can pass the filter are still left out.
    """

    def __init__(self, layer: Computed, inputs: Sequence[Expression]) -> None:
        super().__init__(layer._source, inputs)
        self._limits = layer._limits
        self.full = self.full and not self._limits

    def _tiles(self, block: Block, computes: bool, run: Run) -> Iterable[Block]:
        """A dense block needs scratch only for the formulas of a dimension, which are as long as one of its sides."""
        is_cheap = block.box is not None and not (computes and max(block.shape, default=0) > tile_cells(run))
        return tiles(block, _LAST_CACHE_CELLS if is_cheap else tile_cells(run))
