"""Adding up the products of many chunks in parallel, in an order that does not depend on the number of threads."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import NamedTuple

from arraydb_storage import Box
from arraydb_storage.grid import ceil_div
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray
from ...runtime.run import Run

_TASKS = 16
"""A pass is cut into about this many tasks at least."""
_READ_PER_WRITTEN = 16
"""A task reads at least this many cells for each that it writes, or adding up the tasks would take too long."""

Place = tuple[slice, ...]


class PartialSum(NamedTuple):
    """A task: some boxes of the source whose products add to one place in the result."""

    boxes: Sequence[Box]
    place: Place
    is_first: bool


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
