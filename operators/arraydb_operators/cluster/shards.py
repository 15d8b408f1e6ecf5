"""An array cut into large boxes for the workers, and the tasks that read them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf, prod
from typing import Any, NamedTuple

from arraydb_storage import Box, Grid
from arraydb_storage.grid import shape_of
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, Modes
from ..arrays.in_memory import MemoryArray
from ..arrays.materialise import to_numpy
from ..arrays.slicing import Sliced
from ..runtime.run import Run
from .executor import Cluster, Task
from .shard_sizes import most_shard_bytes, shard_counts
from .worker import size_of, unpacked

RESIDENT_SHARE = 0.35
"""The share of a worker's memory for shards. With the trees' nodes it stays below 60%, where Dask starts to spill."""


class ShardStage(NamedTuple):
    """One step on a shard. A result with a `name` may be kept there, for the next task that has the same step."""

    name: bytes | None
    apply: Callable[[Any, Run], Any]


@dataclass
class _Shard:
    values: Values
    kept: dict[bytes, Any] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shard, (self.values,)


def _shard_of(source: ChunkedArray, box: Box, run: Run) -> _Shard:
    return _Shard(to_numpy(Sliced(source, box), run))


def _read(box: Box, run: Run, operator: bytes) -> _Shard:
    return _shard_of(unpacked(operator), box, run)


def _through(stages: Sequence[ShardStage], live: frozenset[bytes], run: Run, shard: _Shard) -> Any:
    shard.kept = kept = {name: value for name, value in shard.kept.items() if name in live}
    done = max((at for at, stage in enumerate(stages, 1) if stage.name in kept), default=0)
    value = kept[stages[done - 1].name or b""] if done else MemoryArray(shard.values)
    for name, apply in stages[done:]:
        value = apply(value, run)
        if name and size_of([value, *kept.values()]) <= shard.values.nbytes // 2:
            kept[name] = value
    return value


def _read_through(box: Box, stages: Sequence[ShardStage], run: Run, operator: bytes) -> Any:
    return _through(stages, frozenset(), run, _read(box, run, operator))


class Shards:
    """A shard goes to its worker when it is first needed.

    If it `stays`, it does so as far as memory allows. Beyond that a worker reads it again for each pass or,
    if it had to be sent, lets Dask spill it.
    """

    def __init__(self, source: ChunkedArray, run: Run, *, stays: bool) -> None:
        self.cluster: Cluster = run.cluster
        self.source, self._stays = source, stays
        self._run = replace(run.aside(), cluster=None)
        self._operator, self._folders = self.cluster.operator(source)
        self._direct = self._operator is not None and self.cluster.roster.all_can_read(self._folders)
        self.most_bytes = most_shard_bytes(self.cluster.thread_memory, run, sent=not self._direct)
        self.most_block_bytes = min(self.cluster.thread_memory / 4, inf if self._direct else run.spare_bytes)
        self._threads = self.cluster.threads
        self._room = RESIDENT_SHARE * self.cluster.thread_memory * self._threads
        self._resident: dict[Box, Task] = {}
        self._load = Counter[str]()
        self.live: set[bytes] = set()
        """The names of the stages whose results are still of use."""

    def cut(self, uncut: Modes = ()) -> list[Box] | None:
        """The boxes of shards that are whole along the modes `uncut`, or `None` if they would be too large."""
        source, edges = self.source, []
        counts = shard_counts(source.shape, source.nbytes, self._threads, self.most_bytes, uncut)
        # Shards that are read in every pass follow the chunks' edges. Shards that stay are of equal size.
        rereads = self._direct and not (self._stays and source.nbytes <= self._room)
        for side, count, chunks in zip(source.shape, counts, source.grid(self._run).edges, strict=True):
            places = chunks if rereads and len(chunks) > 2 * count else range(side + 1)
            edges.append(tuple(places[(len(places) - 1) * at // count] for at in range(count + 1)))
        grid = Grid(tuple(edges))
        return list(grid.boxes()) if prod(grid.largest) * source.dtype.itemsize <= 2 * self.most_bytes else None

    def settle(self, boxes: Sequence[Box]) -> None:
        """Say which boxes are read in every pass."""
        room = self._room
        for box in boxes if self._stays else ():
            room -= prod(shape_of(box)) * self.source.dtype.itemsize
            if room >= 0 or not self._direct:
                self._resident[box] = self._fetch(box, self._load, stays=True)

    def tasks(self, name: str, work: Iterator[tuple[Box, Sequence[ShardStage]]]) -> Iterator[Task]:
        """For each box, a task that takes it through some stages."""
        if self._resident:
            self.cluster.balance(list(self._resident.values()))
        load = Counter[str]()
        for box, stages in work:
            if box not in self._resident and self._direct:
                yield Task(name, partial(_read_through, box, stages), operator=self._operator, folders=self._folders)
            else:
                shard = self._resident.get(box) or self._fetch(box, load, stays=False)
                yield Task(name, partial(_through, stages, frozenset(self.live)), [shard])

    def close(self) -> None:
        for task in filter(None, [self._operator, *self._resident.values()]):
            task.release()

    def _fetch(self, box: Box, load: Counter[str], *, stays: bool) -> Task:
        source, run = self.source, self._run
        return Task(
            "shard",
            partial(_read, box) if self._operator else None,
            operator=self._operator,
            folders=self._folders,
            give=lambda: _shard_of(source, box, run),
            load=load,
            stays=stays,
        )
