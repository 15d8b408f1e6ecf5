"""GROUP BY an array's dimensions, or by functions of one dimension each. The result is computed a box at a time."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Block, Box, Grid, Page, Vector
from arraydb_storage.grid import shape_of, whole
from arraydb_storage.schema.values import Values

from ...expressions.chunk_skipping import regular
from ...expressions.nodes import Constant
from ...runtime.run import Run
from ..aggregates.folds import Count, Fold, State
from ..aggregates.functions import Aggregate, Quantile, arguments_of
from ..aggregates.groups import WHOLE, AxisGroups, Groups, RowGroups
from ..cell_array import CellArray, Visit, Wanted
from ..cells.filter_and_project import Computed
from ..reshaping.selected import Taken
from ..tables.keys import group_numbers
from .block_folds import BlockFolds, block_folds
from .quantile_selection import selected_quantile
from .quantiles import dense_quantile

Grouping = Values | bool
"""For one mode: each position's group, numbered from 0; or true to keep each position, false to fold them all."""


def largest_group(shape: Sequence[int], groupings: Sequence[Grouping]) -> int:
    return prod(
        (1 if each else length) if isinstance(each, bool) else int(np.bincount(each, minlength=1).max())
        for length, each in zip(shape, groupings, strict=True)
    )


class Aggregated(CellArray):
    """A group without cells is empty, unless it is the only one. Quantiles need each of several to fit in memory."""

    def __init__(self, source: CellArray, groupings: Sequence[Grouping], aggregates: Sequence[Aggregate]) -> None:
        self._source, self._groupings, self._aggregates = source, groupings, aggregates
        self._arguments = Computed(source, [*arguments_of(aggregates), Constant("bool", True)])
        ends = list(accumulate([*(len(each.arguments) for each in aggregates), 1], initial=0))
        self._taken = [range(start, stop) for start, stop in pairwise(ends)]
        """The attributes of `_arguments` that each aggregate takes, and last those that the count of cells does."""
        self._width = sum(
            max(1, len(each.method.totals) // 3) if isinstance(each.method, Fold) else 1 for each in aggregates
        )
        """The size of a group's state, in units of three numbers."""
        self._kept = [mode for mode, each in enumerate(groupings) if each is not False]
        self.shape = tuple(
            length if isinstance(each, bool) else int(each.max(initial=-1)) + 1
            for length, each in zip(source.shape, groupings, strict=True)
            if each is not False
        )
        self.types = tuple(each.type for each in aggregates)
        self.full = not self._kept or (source.full and source.cells > 0)
        self.nullable = tuple(each.masked or not (self._kept or isinstance(each.method, Count)) for each in aggregates)
        self.population, self.sparse = self.cells if self.full else min(self.cells, source.population), False
        self._ascends = [isinstance(each, np.ndarray) and _ascends(each) for each in groupings]
        self._grids: dict[int, Grid] = {}
        self._block_folds: dict[tuple[int, ...], BlockFolds] = {}

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        fits = 0 < prod(shape_of(box)) <= self._box_cells(run)
        for part in [box] if fits else self.boxes(box, run):
            if (block := self._compute(part, wanted, run)).count:
                visit(block)

    def grid(self, run: Run) -> Grid:
        """Cut where the source is cut, so that few of its chunks serve two boxes."""
        if run.chunk_cells not in self._grids:
            source, edges = self._source.grid(run), []
            for mode, length in zip(self._kept, self.shape, strict=True):
                cuts = source.edges[mode][:-1]
                if isinstance(groups := self._groupings[mode], np.ndarray):
                    cuts = np.unique(groups[list(cuts)] if (np.diff(groups) >= 0).all() else [0][:length]).tolist()
                edges.append((*cuts, length))
            grid = Grid(tuple(edges))
            self._grids[run.chunk_cells] = (
                grid.coarsen(1 << 12) if grid.count > 256 or self._source.sparse else grid
            ).refine(self._box_cells(run))
        return self._grids[run.chunk_cells]

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        part = self._part(self._arguments, box)[0]
        return (
            page for each in part.boxes(whole(part.shape), run) for page in part.pages(each, self._inputs(wanted), run)
        )

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        states = 48 * prod(self.grid(run).largest) * max(1, self._width)
        return self._arguments.task_bytes(self._inputs(wanted), run) + min(states, run.reservation.pool.capacity // 8)

    def _inputs(self, wanted: Wanted) -> Wanted:
        return [attribute for number in wanted for attribute in self._taken[number]]

    def _box_cells(self, run: Run) -> int:
        if all(each.streams for each in self._aggregates):
            return max(1, min(run.block_cells, run.chunk_cells // (2 * self._width + 2)))
        return max(
            1, min(4 * run.block_cells, run.chunk_cells) // max(1, largest_group(self._source.shape, self._groupings))
        )

    def _part(self, array: CellArray, box: Box) -> tuple[CellArray, list[Grouping]]:
        """The cells of `array` that fall into `box`, and their groups, numbered within it."""
        choices: list[Any] = list(map(range, self._source.shape))
        groupings = list(self._groupings)
        for mode, span in zip(self._kept, box, strict=True):
            if not isinstance(groups := groupings[mode], np.ndarray):
                choices[mode] = span
            elif self._ascends[mode] and span.step == 1:
                start, stop = groups.searchsorted((span.start, span.stop)).tolist()
                choices[mode], groupings[mode] = range(start, stop), groups[start:stop] - span.start
            else:
                number, rest = np.divmod(groups - span.start, span.step)
                inside = (rest == 0) & (number >= 0) & (number < len(span))
                choices[mode], groupings[mode] = regular(np.flatnonzero(inside)), number[inside]
        everything = tuple(map(len, choices)) == self._source.shape
        return array if everything else Taken(array, choices), groupings

    def _compute(self, box: Box, wanted: Wanted, run: Run) -> Block:
        shape, marker = shape_of(box), len(self._aggregates)
        methods = {number: self._aggregates[number].method for number in wanted}
        folds = {number: method for number, method in methods.items() if isinstance(method, Fold)}
        if not self.full:
            folds[marker] = Count()
        states, kept = {number: fold.blank(shape) for number, fold in folds.items()}, self._kept
        if (folding := self._block_folds.get(tuple(folds))) is None:
            folding = self._block_folds[tuple(folds)] = block_folds(self._arguments, folds, self._taken)
        (part, groupings), inputs = self._part(folding.source, box), folding.wanted

        def start(block: Block) -> tuple[Any, dict[int, State]]:
            groups, index, sides = _groups(block, groupings, kept)
            started = folding.start(groups, block)
            return index, {number: [total.reshape(sides) for total in state] for number, state in started.items()}

        def add(result: tuple[Any, dict[int, State]]) -> None:
            for number, state in result[1].items():
                folds[number].add(states[number], result[0], state)

        def quantile(number: int, method: Quantile) -> Vector:
            arguments = self._part(self._arguments, box)[0]
            if kept:
                return dense_quantile(arguments, self._taken[number][0], groupings, method, run)
            return selected_quantile(arguments, self._taken[number][0], method, run)

        if folds and not (run.scan_on_workers and run.scan_on_workers(part, inputs, start, add, run)):
            part.scan(run, inputs, start, add, stage="Aggregating")
        vectors = {
            number: quantile(number, method).pick(shape, ...)
            if isinstance(method, Quantile)
            else method.finish(states[number])
            for number, method in methods.items()
        }
        return Block.dense(box, vectors, None if self.full else np.asarray(states[marker][0] > 0))


def _ascends(groups: Values) -> bool:
    """Whether each position is in the same group as the one before it, or in the next."""
    steps = groups[1:] - groups[:-1]
    return not np.count_nonzero(steps >> 1)


def _renumbered(groups: Values) -> tuple[range | Values, Values]:
    """The distinct groups, and the place of each position's group among them."""
    if _ascends(groups):
        return range(groups[0], groups[-1] + 1), groups - groups[0]
    distinct, numbers = np.unique(groups, return_inverse=True)
    return regular(distinct), numbers


def _groups(block: Block, groupings: Sequence[Grouping], kept: Sequence[int]) -> tuple[Groups, Any, Sequence[int]]:
    """How a block folds, and the index and shape of its groups in the box."""
    if block.box is None:
        found = [block.listed[m] if isinstance(each := groupings[m], bool) else each[block.listed[m]] for m in kept]
        numbers, examples = group_numbers(Block(block.shape, dict(enumerate(map(Vector, found)))), range(len(found)))
        return (
            RowGroups(numbers, len(examples)),
            tuple([at[examples] for at in found]),
            examples.shape[: len(found)],
        )
    local: list[Values | None] = []
    places: list[range | Values] = []
    for span, each in zip(block.box, groupings, strict=True):
        if isinstance(each, np.ndarray):
            distinct, numbers = _renumbered(each[span.start : span.stop])
            places.append(distinct)
            local.append(numbers)
        else:
            places += [span] * each
            local.append(None if each else WHOLE)
    ranges = [slice(each.start, each.stop, each.step) for each in places if isinstance(each, range)]
    index = tuple(ranges) if len(ranges) == len(places) else np.ix_(*places)
    return AxisGroups(block.shape, local), index, list(map(len, places))
