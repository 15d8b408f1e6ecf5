"""A sparse tensor whose non-zeros are shared out among the workers, which read and sort their own.

MTTKRPs, TTM chains, the norm and the distance are sums over the non-zeros, so each worker computes a term. Anything
else reads the non-zeros into this process, the first time that it needs them.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from arraydb_storage import Box, BufferPool, SpillFile
from arraydb_storage.grid import Shape, whole
from arraydb_storage.schema.values import Values

from ..arrays.chunked import Modes
from ..arrays.in_memory import MemoryArray
from ..arrays.materialise import to_numpy
from ..relational.cell_array import CellArray
from ..runtime.run import Run
from ..tensors.cp_normal_equations import Mttkrps
from ..tensors.dense.tensor import DenseTensor
from ..tensors.dimension_tree import Node
from ..tensors.sparse.batches import Batch, Packed
from ..tensors.sparse.cells import add_nonzeros, nonzeros_in
from ..tensors.sparse.contraction import contract
from ..tensors.sparse.nonzeros import Nonzeros
from ..tensors.sparse.tensor import SparseTensor
from ..tensors.sparse.ttm import SparseChain
from ..tensors.tensor import Step, Tensor
from .executor import Cluster, Task
from .shards import RESIDENT_SHARE
from .worker import unpacked

_NONZERO_BYTES = 16


class _Shard:
    """One worker's non-zeros, in a buffer pool that lasts from task to task. `batches` are those that were sent."""

    nbytes = 0
    """Dask is not to spill it, since its own pool does."""

    def __init__(self, empty: Callable[[SpillFile], Nonzeros], limit: int, batches: list[Batch]) -> None:
        self._empty, self._limit, self._batches = empty, limit, batches
        self._opened: tuple[Nonzeros, Run] | None = None

    def opened(self) -> tuple[Nonzeros, Run]:
        if self._opened is None:
            run = Run(BufferPool(self._limit).reserve())
            self._opened = self._empty(SpillFile(run.reservation, None)), run
            while self._batches:
                self._opened[0].add(self._batches.pop(), run)
        return self._opened


def _read(shard: _Shard, boxes: Sequence[Box], run: Run, operator: bytes) -> _Shard:
    cells, (nonzeros, own) = unpacked(operator), shard.opened()
    _visit(cells, boxes, run, lambda batch: nonzeros.add(batch, own))
    return shard


def _visit(cells: CellArray, boxes: Sequence[Box], run: Run, take: Callable[[Batch], object]) -> None:
    with run.reservation.declare(page for box in boxes for page in cells.pages(box, [0], run)):
        for box in boxes:
            run.check()
            cells.read(box, [0], run, lambda block: take(nonzeros_in(block, cells.shape)))


def _on_shard(function: Callable[[Nonzeros, Run], Any], run: Run, shard: _Shard) -> Any:
    return function(*shard.opened())


class _SharedNonzeros(Nonzeros):
    def __init__(self, cells: CellArray, dtype: np.dtype[Any], spill: SpillFile, shards: list[Task], run: Run) -> None:
        super().__init__(cells.shape, dtype, spill)
        self._unread, self._shards = [cells], shards
        self._cluster: Cluster = run.cluster
        self.count = self.summed(lambda own, run: own.count, run)

    def summed(self, function: Callable[[Nonzeros, Run], Any], run: Run) -> Any:
        tasks = [Task("term", partial(_on_shard, function), [shard]) for shard in self._shards]
        return reduce(add, self._cluster.stream(tasks, len(tasks), run))

    def _packed(self, run: Run) -> list[Packed]:
        while self._unread:
            self.count = 0
            add_nonzeros(self._unread.pop(), self, run)
        return super()._packed(run)


def _contracted(kept: Modes, factors: Sequence[Values], shape: Shape, own: Nonzeros, run: Run) -> Values:
    contract(own, kept, factors, out := np.empty(shape), run)
    return out


def _multiplied(steps: Sequence[Step], own: Nonzeros, run: Run) -> Values:
    with SparseChain(own, steps).dense(run, None) as product:
        return to_numpy(product, run)


class ShardedSparseTensor(SparseTensor):
    def mttkrps(self, tree: Node, factors: Sequence[Values], run: Run) -> Mttkrps:
        while True:
            for mode in tree.mode_order:
                self.contract((mode,), factors, out := np.empty(factors[mode].shape), run)
                yield mode, out

    def contract(self, kept: Modes, factors: Sequence[Values], out: Values, run: Run) -> None:
        sent: list[Any] = [None if mode in kept else factor for mode, factor in enumerate(factors)]
        out[...] = self.array.summed(partial(_contracted, kept, sent, out.shape), run)

    @contextmanager
    def ttm(self, steps: Sequence[Step], run: Run, room: int | None = None) -> Iterator[Tensor]:
        lengths = dict(enumerate(self.shape)) | {mode: len(matrix) for mode, matrix in steps}
        nbytes = 8 * np.prod(list(lengths.values()), dtype=float)
        if not steps or nbytes * run.cluster.threads > min(run.spare_bytes, _NONZERO_BYTES * self.array.count):
            with super().ttm(steps, run, room) as product:
                yield product
        else:
            with run.reservation.hold(int(nbytes), "an intermediate result"):
                yield DenseTensor(MemoryArray(self.array.summed(partial(_multiplied, steps), run)))

    def ttm_pages(self, steps: Sequence[Step], run: Run) -> tuple[()]:
        return ()


@contextmanager
def sharded_nonzeros(cells: CellArray, dtype: np.dtype[Any], run: Run) -> Iterator[SparseTensor | None]:
    """Yield `None` if the workers cannot read the cells themselves, and a share is too large to be sent."""
    cluster: Cluster = run.cluster
    operator, folders = cluster.operator(cells)
    here, count, load = replace(run.aside(), cluster=None), cluster.threads, Counter[str]()
    is_direct = operator is not None and cluster.roster.all_can_read(folders)
    if not is_direct and _NONZERO_BYTES * cells.population / count > run.spare_bytes:
        yield None
        return
    limit = max(
        cluster.task_limit(run), int(min(RESIDENT_SHARE * cluster.thread_memory, run.reservation.pool.capacity))
    )
    empty, boxes = partial(Nonzeros, cells.shape, dtype), list(cells.boxes(whole(cells.shape), run))

    def sent(own: Sequence[Box]) -> _Shard:
        _visit(cells, own, here, (batches := list[Batch]()).append)
        return _Shard(empty, limit, batches)

    def shard(own: Sequence[Box]) -> Task:
        read = partial(_read, _Shard(empty, limit, []), own) if operator else None
        return Task("nonzeros", read, (), operator, folders, partial(sent, own), load, stays=True)

    # Dealing the boxes out in turn evens out an array whose non-zeros crowd at one end.
    shards = [shard(boxes[first::count]) for first in range(max(1, min(count, len(boxes))))]
    with ExitStack() as held:
        for task in filter(None, [operator, *shards]):
            held.callback(task.release)
        spill = held.enter_context(SpillFile(run.reservation, run.spill_folder))
        yield ShardedSparseTensor(_SharedNonzeros(cells, dtype, spill, shards, run))
