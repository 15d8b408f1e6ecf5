"""An array that is cut into shards on the workers, with the steps that are still to be applied to each shard.

Every pass of a decomposition is linear in the array. So each worker runs the ordinary operator on its own shard, down a
whole dimension tree, and only the small results at the leaves are added up. Other operations read the array in this
process, as if there were no cluster.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from math import prod
from operator import add
from os import urandom
from typing import Any

from arraydb_storage import Box, Grid
from arraydb_storage.grid import shape_of, slices, within
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, Modes
from ..runtime.run import Run
from ..runtime.threads import Out
from .executor import Task
from .shard_sizes import FAN_IN
from .shards import Shards, ShardStage
from .worker import OnCluster

_GATHERED_BYTES = 1 << 26
ShardStep = Callable[[Box], Callable[[Any, Run], Any]]
"""Given a shard's box, what to do on its worker. It should hold only that box's rows of any factor."""


@dataclass(eq=False)
class Sharded(OnCluster, ChunkedArray):
    """The sum of one term for each shard. The terms lie side by side, until multiplying a mode makes them overlap."""

    local: ChunkedArray
    shards: Shards
    boxes: Sequence[Box]
    steps: Sequence[tuple[bytes | None, ShardStep]] = ()
    overlapping: Mapping[int, int] = field(default_factory=dict)
    """The modes that were multiplied, with their lengths now."""

    def __post_init__(self) -> None:
        self.shape, self.dtype, self.computed, self.in_memory = self.local.shape, self.local.dtype, False, True

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        return self.local.lend(box, run)

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        return self.local.grid(run, summed)

    def footprint(self, cells: int, run: Run) -> int:
        return self.local.footprint(cells, run)

    def known_sum_of_squares(self) -> float | None:
        return self.local.known_sum_of_squares()

    def place(self, box: Box) -> Box:
        """The box of the result to which a shard's term contributes."""
        return tuple(range(self.overlapping[m]) if m in self.overlapping else span for m, span in enumerate(box))

    def then(
        self, step: ShardStep, local: ChunkedArray | None = None, lengths: Mapping[int, int] | None = None
    ) -> "Sharded":
        """Add a step, which runs when a result is asked for. `local` is the same result without the cluster."""
        steps = [*self.steps, (None, lambda box: step(self.place(box)))]
        return replace(
            self, local=local or self.local, steps=steps, overlapping={**self.overlapping, **(lengths or {})}
        )

    @contextmanager
    def kept(self) -> Iterator["Sharded"]:
        """The workers keep the last step's results until the `with` block ends."""
        self.shards.live.add(name := urandom(8))
        try:
            yield replace(self, steps=[*self.steps[:-1], (name, self.steps[-1][1])])
        finally:
            self.shards.live.remove(name)

    def uncut(self, modes: Modes) -> "Sharded | None":
        """The same array in shards that are not cut along these modes, or `None` if those do not fit on a worker."""
        if self.overlapping:
            return None
        whole = all(len(self.boxes[0][mode]) == self.shape[mode] for mode in modes)
        boxes = self.boxes if whole else self.shards.cut(modes)
        return replace(self, boxes=boxes) if boxes else None

    def in_blocks(self, boxes: Sequence[Box]) -> "Sharded | None":
        """The same array with these boxes as its shards, or `None` if they do not fit on a worker."""
        largest = max((prod(shape_of(box)) for box in boxes), default=0) * self.dtype.itemsize
        return replace(self, boxes=boxes) if largest <= self.shards.most_block_bytes else None

    def each(self, name: str, at_once: int, run: Run) -> Generator[Any, None, None]:
        """Every shard's term, in order."""
        return self.shards.cluster.stream(self._tasks(name, self.boxes), at_once, run)

    def sums(
        self, kept: Modes, nbytes: int, run: Run, combine: Callable[[Any, Any], Any] = add
    ) -> Iterator[tuple[Box, Any]]:
        """Add up the terms that lie alike in the modes `kept`, in a fixed tree. `nbytes` is of all the sums."""
        groups: dict[Box, list[Task]] = {}
        for box, task in zip(self.boxes, self._tasks("term", self.boxes), strict=True):
            groups.setdefault(tuple(self.place(box)[mode] for mode in kept), []).append(task)
        # A few small terms come here as they are, which saves a step through the scheduler.
        most = FAN_IN if len(self.boxes) <= FAN_IN and FAN_IN * nbytes <= _GATHERED_BYTES else 1
        for place, tasks in groups.items():
            while len(tasks) > most:
                some = [tasks[start : start + FAN_IN] for start in range(0, len(tasks), FAN_IN)]
                tasks = [Task("sum", partial(_combined, combine), each) if each[1:] else each[0] for each in some]
            groups[place] = tasks
        roots = [task for tasks in groups.values() for task in tasks]
        at_once = max(1, len(roots) * min(_GATHERED_BYTES, 8 * run.chunk_cells) // max(1, nbytes))
        with closing(self.shards.cluster.stream(roots, at_once, run)) as results:
            for place, tasks in groups.items():
                yield place, reduce(combine, [next(results) for _ in tasks])

    def scan(
        self,
        run: Run,
        function: Callable[[Box, Values], Out],
        consume: Callable[[Box, Out], object] = lambda box, result: None,
        *,
        pure: bool = False,
        **options: Any,
    ) -> None:
        if not pure or self.overlapping:
            self.local.scan(run, function, consume, **options)
            return
        for results in self.then(lambda box: partial(_scanned, function, box)).each("scan", len(self.boxes), run):
            for box, result in results:
                consume(box, result)

    def _tasks(self, name: str, boxes: Iterable[Box]) -> Iterator[Task]:
        work = ((box, [ShardStage(kept, step(box)) for kept, step in self.steps]) for box in boxes)
        return self.shards.tasks(name, work)


def _combined(combine: Callable[[Any, Any], Any], run: Run, *terms: Any) -> Any:
    return reduce(combine, terms)


def _scanned(function: Callable[[Box, Values], Out], box: Box, shard: ChunkedArray, run: Run) -> list[tuple[Box, Out]]:
    results: list[tuple[Box, Out]] = []
    shard.scan(run, lambda part, values: results.append((at := within(box, slices(part)), function(at, values))))
    return results
