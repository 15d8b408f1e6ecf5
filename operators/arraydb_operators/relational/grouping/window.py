"""Moving and running aggregates of a dense array, one mode after another, a tile at a time.

A narrow window is computed from its tile and a margin, when the tile is read. A window wider than two tiles would make
that quadratic, so its middle comes from a window over the totals of whole tiles, which are computed beforehand.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Block, Box, Grid, SpillFile
from arraydb_storage.grid import Shape, ceil_div, shape_of, within

from ...arrays.chunked import check_chunk_count, replaced
from ...arrays.materialise import SpilledArray
from ...runtime import scratch
from ...runtime.run import Run
from ..aggregates.folds import Fold, State
from ..aggregates.functions import Aggregate
from ..aggregates.groups import WHOLE, AxisGroups
from ..aggregates.moving_windows import singles, windows
from ..cell_array import CellArray, Over, Visit, Wanted
from ..cells.dense import dense
from ..cells.filter_and_project import Computed, tile_cells

Reach = tuple[int, int]
"""How many positions before a cell, and how many after it, its window takes in along one mode."""
States = Callable[[Box], State]
"""A fold's state at each cell of a box without steps."""

_MOST_GROWTH = 4
"""Margins multiply from mode to mode. Before they make a tile this many times larger, the passes so far are saved."""


def fold_of(aggregate: Aggregate) -> Fold:
    assert isinstance(aggregate.method, Fold)
    return aggregate.method


def _task_bytes(tile: Shape, run: Run) -> int:
    return min(256 * prod(tile), run.reservation.pool.capacity // 4)


def _clipped(start: int, stop: int, length: int) -> range:
    return range(length)[max(0, start) : max(0, stop)]


@dataclass(frozen=True)
class _Passes:
    fold: Fold
    tile: Shape
    run: Run
    held: ExitStack

    def all_modes(self, arguments: CellArray, number: int, reaches: Sequence[Reach]) -> States:
        def started(box: Box) -> State:
            return singles(self.fold, dense(arguments, box, [number], self.run), number)

        states: States = started
        shape, growth = arguments.shape, 1.0
        for mode, ((before, after), length, side) in enumerate(zip(reaches, shape, self.tile, strict=True)):
            if length > 1 and (before or after):
                if before >= length - 1:  # Then the tiles that are totalled are the very tiles that are read.
                    before = ceil_div(length, side) * side
                width = before + 1 + min(after, length - 1)
                more = min(length, side + width - 1, 3 * side) / side
                if growth * more > _MOST_GROWTH:
                    states, growth = self._saved(states, shape), 1.0
                states, growth = self._slid(states, shape, mode, -before, width), growth * more
        return states

    def _slid(self, states: States, shape: Shape, mode: int, first: int, width: int) -> States:
        """Position i folds `width` positions from i + `first`. Along `mode`, a box must lie within one tile."""
        fold, length, side = self.fold, shape[mode], self.tile[mode]
        skipped, middles = max(0, width // side - 1) if length > side else 0, None
        if skipped:
            coarse = replaced(shape, mode, ceil_div(length, side) + 1)
            totals = self._saved(self._totals(states, length, mode, first % side - side), coarse)
            middles = self._saved(self._slid(totals, coarse, mode, first // side + 2, skipped), coarse)

        def slid(box: Box) -> State:
            span, tile = box[mode], box[mode].start // side
            start, stop, gap = span.start + first, span.stop - 1 + first + width, (tile + 1) * side + first
            ends = [(start, gap), (gap + skipped * side, stop)] if skipped else [(start, stop)]
            parts = [self._line(states, replaced(box, mode, _clipped(*pair, length)), mode) for pair in ends]
            line = list(map(scratch.concatenate, zip(*parts, strict=True))) if skipped else parts[0]
            lead = sum(len(range(low, min(high, 0))) for low, high in ends)
            out = windows(fold, line, lead, width - skipped * side, len(span))
            if middles:
                middle = self._line(middles, replaced(box, mode, range(tile, tile + 1)), mode)
                fold.add(out, ..., [np.broadcast_to(values, out[0].shape) for values in middle])
            return [np.moveaxis(values, 0, mode) for values in out]

        return slid

    def _line(self, states: States, box: Box, mode: int) -> State:
        return [np.moveaxis(values, mode, 0) for values in (states(box) if all(box) else self._blank(box))]

    def _blank(self, box: Box) -> State:
        return self.fold.blank(shape_of(box))

    def _totals(self, states: States, length: int, mode: int, start: int) -> States:
        """Position i is the total of a tile's length of positions, from `start` plus i such lengths."""
        side = self.tile[mode]

        def totals(box: Box) -> State:
            out = self._blank(box)
            for at, number in enumerate(box[mode]):
                self.run.check()
                if span := _clipped(start + number * side, start + (number + 1) * side, length):
                    state = states(replaced(box, mode, span))
                    groups = AxisGroups(state[0].shape, [*[None] * mode, WHOLE])
                    self.fold.add(out, (*[slice(None)] * mode, slice(at, at + 1)), self.fold.merge(groups, state))
            return out

        return totals

    def _saved(self, states: States, shape: Shape) -> States:
        run, grid = self.run, Grid.regular(shape, self.tile)
        check_chunk_count(grid.count)
        spill = self.held.enter_context(SpillFile(run.reservation, run.spill_folder))
        copies = [SpilledArray(shape, total.dtype, grid, spill) for total in self.fold.totals]

        def write(box: Box) -> None:
            for copy, values in zip(copies, states(box), strict=True):
                copy.write(box, values, run)

        def read(box: Box) -> State:
            state = []
            for copy in copies:
                with copy.lend(box, run) as values:
                    state.append(values.copy())
            return state

        run.map(write, list(grid.boxes()), task_bytes=_task_bytes(self.tile, run), stage="Aggregating")
        return read


class Windowed(Over):
    """The result of moving aggregates, which has a cell wherever its source does."""

    def __init__(
        self, source: CellArray, aggregates: Sequence[Aggregate], tile: Shape = (), states: Sequence[States] = ()
    ) -> None:
        """Without `tile` and `states`, which `windowed` supplies, it describes the result but cannot be read."""
        super().__init__(source)
        self._aggregates, self._tile, self._states = aggregates, tile, states
        self.types, self.nullable = tuple(each.type for each in aggregates), tuple(each.masked for each in aggregates)
        self._grid = Grid.regular(self.shape, tile) if states else Grid(())

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        for part in self.boxes(box, run):
            cells = Block.dense(part, {}) if self.full else dense(self._source, part, [], run)
            if cells.count:
                hull = tuple([range(span[0], span[-1] + 1) for span in part])
                steps: Any = (*(slice(None, None, span.step) for span in part), ...)
                vectors = {
                    n: fold_of(self._aggregates[n]).finish([values[steps] for values in self._states[n](hull)])
                    for n in wanted
                }
                visit(Block.dense(part, vectors, cells.present))

    def grid(self, run: Run) -> Grid:
        return self._grid

    def boxes(self, region: Box, run: Run) -> list[Box]:
        check_chunk_count(self._grid.count)
        return [within(region, overlap.in_box) for overlap in self._grid.overlaps(region)]

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._source.task_bytes([], run) + _task_bytes(self._tile, run)


def _tile(source: CellArray, reaches: Sequence[Reach], run: Run) -> Shape:
    """A tile shape that is close to the source's chunks, but not so thin that its margins outweigh it."""
    most, shape = tile_cells(run), [max(1, length) for length in source.shape]
    moves = [any(reach) for reach in reaches]
    chunk = source.grid(run).largest
    sides = [min(length, max(side, 8 * each, 1)) for length, side, each in zip(shape, chunk, moves, strict=True)]
    while 2 * prod(sides) <= most and (short := [mode for mode, side in enumerate(sides) if side < shape[mode]]):
        mode = min(short, key=sides.__getitem__)
        sides[mode] = min(shape[mode], 2 * sides[mode])
    while prod(sides) > most and (long := [mode for mode, side in enumerate(sides) if side > 1 + moves[mode]]):
        mode = max(long, key=sides.__getitem__)
        sides[mode] = ceil_div(sides[mode], 2)
    return tuple(sides)


@contextmanager
def windowed(
    source: CellArray, reaches: Sequence[Reach], aggregates: Sequence[Aggregate], run: Run
) -> Iterator[CellArray]:
    """Compute moving aggregates, each of which must be a `Fold`."""
    arguments, tile = Computed(source, [each.argument for each in aggregates]), _tile(source, reaches, run)
    with ExitStack() as held:
        states = [
            _Passes(fold_of(each), tile, run, held).all_modes(arguments, number, reaches)
            for number, each in enumerate(aggregates)
        ]
        yield Windowed(source, aggregates, tile, states)
