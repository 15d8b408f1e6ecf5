"""Adding up the products of many chunks in parallel, in an order that does not depend on the number of threads."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil, prod
from typing import NamedTuple

from arraydb_storage import Box, Grid
from arraydb_storage.grid import ceil_div
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, replaced
from ...runtime.run import Run

_TASKS = 16
"""A pass is cut into about this many tasks at least."""
_TASK_WORK, _FEWEST_ROWS, _SHORTEST_SIDE = 2_000_000, 8, 4
"""The multiply-adds that repay waking a thread. Each further cut must leave more, since every task has a fixed cost."""
_READ_PER_WRITTEN = 16
"""A task reads at least this many cells for each that it writes, or adding up the tasks would take too long."""

Place = tuple[slice, ...]


class PartialSum(NamedTuple):
    """A task: some boxes of the source whose products add to one place in the result."""

    boxes: Sequence[Box]
    place: Place
    is_first: bool


def grid_for_threads(grid: Grid, rows: int, kept: Modes) -> Grid:
    """Cut the first of the kept modes until there is a box for each of several threads, if each is worth a task."""
    work, count = prod(grid.largest) * max(rows, _FEWEST_ROWS), grid.count
    parts = 1
    while 0 < count * parts < _TASKS and work >= 2 * parts * _TASK_WORK * count * parts:
        parts *= 2
    # Later modes stay whole, so that the boxes keep long contiguous runs.
    mode = next((mode for mode in kept if grid.largest[mode] >= _SHORTEST_SIDE * parts), None)
    return grid if mode is None else grid.split(replaced(grid.largest, mode, ceil_div(grid.largest[mode], parts)))


def partial_sums(boxes: Sequence[Box], place: Place, places: int, shrinkage: float) -> Iterator[PartialSum]:
    """The tasks for one of so many places. A box has `shrinkage` times as many cells as its product."""
    size = max(ceil_div(len(boxes), ceil_div(_TASKS, max(1, places))), ceil(_READ_PER_WRITTEN / shrinkage))
    return (PartialSum(boxes[start : start + size], place, not start) for start in range(0, len(boxes), size))


def add_up(
    source: ChunkedArray,
    tasks: Sequence[PartialSum],
    multiply: Callable[[Box, Values, Values, bool], object],
    out: Values,
    run: Run,
    task_bytes: int,
    *,
    add: bool = False,
) -> None:
    """Fill, or `add` to, `out`. `multiply` takes a box, its values, where their product goes, and whether to add it.

    The first task of a place writes straight into the result, and a task's sum stays in the cache from chunk to chunk.
    """

    def compute(task: PartialSum) -> Values:
        total = out[task.place] if task.is_first else run.device.scratch(out[task.place].shape, out.dtype)
        for number, box in enumerate(task.boxes):
            run.check()
            with source.lend(box, run) as values:
                multiply(box, values, total, number > 0 or (task.is_first and add))
        return total

    def collect(task: PartialSum, total: Values) -> None:
        if not task.is_first:
            out[task.place] += total

    if not tasks and not add:
        out[...] = 0
    run.map(compute, tasks, collect, task_bytes=task_bytes)
