"""Moving and running aggregates of a dense array, one mode after another, a tile at a time.

A narrow window is computed from its tile and a margin, when the tile is read. A window wider than two tiles would make
that quadratic, so its middle comes from a window over the totals of whole tiles, which are computed beforehand.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from arraydb_storage import Block, Box, Grid, SpillFile, Vector
from arraydb_storage.grid import Shape, ceil_div, shape_of, whole, within
from arraydb_storage.schema.types import DTYPES

from ...arrays.chunked import check_chunk_count, replaced
from ...arrays.materialise import SpilledArray
from ...runtime import scratch
from ...runtime.run import Run
from ...runtime.threads import Out
from ..aggregates.compiled_frames import CompiledFrames, compiled_frames
from ..aggregates.folds import Fold, State
from ..aggregates.functions import Aggregate
from ..aggregates.groups import WHOLE, AxisGroups
from ..aggregates.moving_windows import singles, windows
from ..cell_array import CellArray, Over, Visit, Wanted
from ..cells.dense import Canvas, dense, visit_dense
from ..cells.filter_and_project import Computed, tile_cells
from ..cells.rows import attributes_of
from .block_folds import BlockFolds, is_worth_compiling

Reach = tuple[int, int]
"""How many positions before a cell, and how many after it, its window takes in along one mode."""
States = Callable[[Box], State]
"""A fold's state at each cell of a box without steps."""
Results = Callable[[Box], Vector]
"""The same for the finished aggregate."""

_MOST_GROWTH = 4
"""Margins multiply from mode to mode. Before they make a tile this many times larger, the passes so far are saved."""
_NUMPY_CELL_BYTES, _KERNEL_CELL_BYTES = 256, 16
"""The memory for each cell of a tile, besides that for reading it. A kernel needs only margins and results."""
_FEWEST_LINES = 4
"""The kernel works on many lines at once. With fewer than this, NumPy is as fast."""


def fold_of(aggregate: Aggregate) -> Fold:
    assert isinstance(aggregate.method, Fold)
    return aggregate.method


def _task_bytes(tile: Shape, run: Run, cell_bytes: int = _NUMPY_CELL_BYTES) -> int:
    return min(cell_bytes * prod(tile), run.reservation.pool.capacity // 4)


def _clipped(start: int, stop: int, length: int) -> range:
    return range(length)[max(0, start) : max(0, stop)]


def _moving_modes(shape: Shape, reaches: Sequence[Reach]) -> list[int]:
    return [mode for mode, reach in enumerate(reaches) if shape[mode] > 1 and any(reach)]


class _Frames(NamedTuple):
    """Along a mode that has tiles of length `side`, position i folds `width` positions from i + `first`."""

    first: int
    width: int
    length: int
    side: int

    @classmethod
    def of(cls, reach: Reach, length: int, side: int) -> Self:
        before, after = reach
        if before >= length - 1:  # Then the tiles that are totalled are the very tiles that are read.
            before = ceil_div(length, side) * side
        return cls(-before, before + 1 + min(after, length - 1), length, side)

    @property
    def skipped(self) -> int:
        """How many tiles' lengths in the middle are common to all the frames of a tile, and so are not read."""
        return max(0, self.width // self.side - 1) if self.length > self.side else 0

    @property
    def end_width(self) -> int:
        """The width without that middle."""
        return self.width - self.skipped * self.side

    def ends(self, span: range) -> tuple[list[range], int]:
        """What the frames at some positions of one tile read, and how far before that the first of them starts."""
        start, stop = span.start + self.first, span.stop - 1 + self.first + self.width
        gap = (span.start // self.side + 1) * self.side + self.first
        ends = [(start, gap), (gap + self.skipped * self.side, stop)] if self.skipped else [(start, stop)]
        return [_clipped(*pair, self.length) for pair in ends], sum(len(range(low, min(high, 0))) for low, high in ends)


def _on_joined(
    array: CellArray, number: int, boxes: Sequence[Box], mode: int, run: Run, function: Callable[[Block], Out]
) -> Out:
    """Apply a function to one attribute in some boxes, which are laid end to end along `mode`."""
    if len(filled := list(filter(all, boxes))) == 1:
        found: list[Out] = []
        visit_dense(array, filled[0], [number], run, lambda block: found.append(function(block)))
        return found[0]
    edges = [0, *accumulate(len(box[mode]) for box in filled)]
    shape = replaced(shape_of(boxes[0]), mode, edges[-1])
    canvas = Canvas(shape, array.types, [number], full=array.full)
    for box, (start, stop) in zip(filled, pairwise(edges), strict=True):
        visit_dense(array, box, [number], run, partial(canvas.paint, (*[slice(None)] * mode, slice(start, stop))))
    return function(Block.dense(whole(shape), *canvas.finish()))


@dataclass(frozen=True)
class _Passes:
    fold: Fold
    tile: Shape
    run: Run
    held: ExitStack

    def all_modes(self, arguments: CellArray, number: int, reaches: Sequence[Reach]) -> Results:
        def started(box: Box) -> State:
            return singles(self.fold, dense(arguments, box, [number], self.run), number)

        states: States = started
        shape, growth = arguments.shape, 1.0
        for mode in _moving_modes(shape, reaches):
            frames = _Frames.of(reaches[mode], shape[mode], self.tile[mode])
            more = min(frames.length, frames.side + frames.width - 1, 3 * frames.side) / frames.side
            if growth * more > _MOST_GROWTH:
                states, growth = self._saved(states, shape), 1.0
            states, growth = self._slid(states, shape, mode, frames), growth * more
        return lambda box: self.fold.finish(states(box))

    def one_mode(self, arguments: CellArray, number: int, mode: int, reach: Reach, compiled: CompiledFrames) -> Results:
        """The same for a window along one mode, with a kernel that goes from the arguments to the results."""
        run, frames = self.run, _Frames.of(reach, arguments.shape[mode], self.tile[mode])
        folds = BlockFolds(arguments, {number: self.fold}, {number: [attributes_of(arguments)[number]]}, compiles=True)

        def total(box: Box) -> State:
            groups = AxisGroups(shape_of(box), [*[None] * mode, WHOLE])
            return _on_joined(arguments, number, [box], mode, run, lambda block: folds.start(groups, block)[number])

        middles = self._middles(total, arguments.shape, mode, frames)

        def results(box: Box) -> Vector:
            (spans, lead), count = frames.ends(box[mode]), len(box[mode])
            boxes, middle = [replaced(box, mode, span) for span in spans], middles(box) if middles else []
            of_block = partial(compiled.of, mode=mode, lead=lead, width=frames.end_width, count=count, common=middle)
            return _on_joined(arguments, number, boxes, mode, run, of_block)

        return results

    def _slid(self, states: States, shape: Shape, mode: int, frames: _Frames) -> States:
        """Along `mode`, a box must lie within one tile."""
        fold = self.fold

        def total(box: Box) -> State:
            return fold.merge(AxisGroups(shape_of(box), [*[None] * mode, WHOLE]), states(box))

        middles = self._middles(total, shape, mode, frames)

        def slid(box: Box) -> State:
            spans, lead = frames.ends(box[mode])
            parts = [self._line(states, replaced(box, mode, span), mode) for span in spans]
            line = list(map(scratch.concatenate, zip(*parts, strict=True))) if middles else parts[0]
            out = windows(fold, line, lead, frames.end_width, len(box[mode]))
            if middles:
                fold.add(out, ..., [np.broadcast_to(values, out[0].shape) for values in self._line(middles, box, mode)])
            return [np.moveaxis(values, 0, mode) for values in out]

        return slid

    def _middles(self, total: States, shape: Shape, mode: int, frames: _Frames) -> States | None:
        """The state of the tiles that all the frames of a box skip, if there are any. `total` folds along `mode`."""
        if not frames.skipped:
            return None
        side, coarse = frames.side, replaced(shape, mode, ceil_div(frames.length, frames.side) + 1)
        coarse_side = max(2, min(side, tile_cells(self.run) * side // prod(self.tile)))
        passes = replace(self, tile=replaced(self.tile, mode, coarse_side))
        totals = passes._saved(self._totals(total, frames.length, mode, frames.first % side - side), coarse)
        over_totals = _Frames(frames.first // side + 2, frames.skipped, coarse[mode], coarse_side)
        middles = passes._saved(passes._slid(totals, coarse, mode, over_totals), coarse)
        return lambda box: middles(replaced(box, mode, range(tile := box[mode].start // side, tile + 1)))

    def _line(self, states: States, box: Box, mode: int) -> State:
        return [np.moveaxis(values, mode, 0) for values in (states(box) if all(box) else self._blank(box))]

    def _blank(self, box: Box) -> State:
        return self.fold.blank(shape_of(box))

    def _totals(self, total: States, length: int, mode: int, start: int) -> States:
        """Position i is the total of a tile's length of positions, from `start` plus i such lengths."""
        side = self.tile[mode]

        def totals(box: Box) -> State:
            out = self._blank(box)
            for at, number in enumerate(box[mode]):
                self.run.check()
                if span := _clipped(start + number * side, start + (number + 1) * side, length):
                    self.fold.add(out, (*[slice(None)] * mode, slice(at, at + 1)), total(replaced(box, mode, span)))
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
        self,
        source: CellArray,
        aggregates: Sequence[Aggregate],
        tile: Shape = (),
        results: Sequence[Results] = (),
        tile_bytes: int = 0,
    ) -> None:
        """Without the last three, which `windowed` supplies, it describes the result but cannot be read."""
        super().__init__(source)
        self._results, self._tile_bytes = results, tile_bytes
        self.types, self.nullable = tuple(each.type for each in aggregates), tuple(each.masked for each in aggregates)
        self._grid = Grid.regular(self.shape, tile) if results else Grid(())

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        for part in self.boxes(box, run):
            cells = Block.dense(part, {}) if self.full else dense(self._source, part, [], run)
            if cells.count:
                hull = tuple([range(span[0], span[-1] + 1) for span in part])
                steps: Any = (*(slice(None, None, span.step) for span in part), ...)
                vectors = {n: self._results[n](hull).pick(shape_of(hull), steps) for n in wanted}
                visit(Block.dense(part, vectors, cells.present))

    def grid(self, run: Run) -> Grid:
        return self._grid

    def boxes(self, region: Box, run: Run) -> list[Box]:
        check_chunk_count(self._grid.count)
        return [within(region, overlap.in_box) for overlap in self._grid.overlaps(region)]

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._source.task_bytes([], run) + self._tile_bytes


def _tile(source: CellArray, reaches: Sequence[Reach], run: Run, largest: int) -> Shape:
    """A tile shape that is close to the source's chunks, but not so thin that its margins outweigh it."""
    most, shape = tile_cells(run), [max(1, length) for length in source.shape]
    moves = [any(reach) for reach in reaches]
    chunk = source.grid(run).largest
    sides = [min(length, max(side, 8 * each, 1)) for length, side, each in zip(shape, chunk, moves, strict=True)]
    while 2 * prod(sides) <= most and (short := [mode for mode, side in enumerate(sides) if side < shape[mode]]):
        mode = min(short, key=sides.__getitem__)
        sides[mode] = min(shape[mode], 2 * sides[mode])
    while prod(sides) > largest and (long := [mode for mode, side in enumerate(sides) if side > 1 + moves[mode]]):
        mode = max(long, key=sides.__getitem__)
        sides[mode] = ceil_div(sides[mode], 2)
    return tuple(sides)


@contextmanager
def windowed(
    source: CellArray, reaches: Sequence[Reach], aggregates: Sequence[Aggregate], run: Run
) -> Iterator[CellArray]:
    """Compute moving aggregates, each of which must be a `Fold`."""
    arguments, modes = Computed(source, [each.argument for each in aggregates]), _moving_modes(source.shape, reaches)
    kernels = _kernels(source, modes, aggregates)
    # A kernel keeps no state for each cell, so it has room for whole chunks.
    tile = _tile(source, reaches, run, max(tile_cells(run), run.chunk_cells * bool(kernels)))
    with ExitStack() as held:
        passes = [_Passes(fold_of(each), tile, run, held) for each in aggregates]
        results = [
            each.one_mode(arguments, number, modes[0], reaches[modes[0]], kernels[number])
            if kernels
            else each.all_modes(arguments, number, reaches)
            for number, each in enumerate(passes)
        ]
        yield Windowed(
            source,
            aggregates,
            tile,
            results,
            _task_bytes(tile, run, _KERNEL_CELL_BYTES if kernels else _NUMPY_CELL_BYTES),
        )


def _kernels(source: CellArray, modes: Sequence[int], aggregates: Sequence[Aggregate]) -> list[CompiledFrames]:
    """One for each aggregate, or none if NumPy is to compute them."""
    if len(modes) != 1 or not is_worth_compiling(source) or source.cells < _FEWEST_LINES * source.shape[modes[0]]:
        return []
    found = [compiled_frames(fold_of(each), DTYPES[each.argument.type]) for each in aggregates]
    return list(filter(None, found)) if all(found) else []
