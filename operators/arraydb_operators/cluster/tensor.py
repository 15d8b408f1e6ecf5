"""The tensor protocol for an array whose shards are on the workers. Each worker runs the dense code on its shard."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from arraydb_storage import Box, Grid, Page, SpillFile
from arraydb_storage.grid import shape_of, slices
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, Modes, other_modes
from ..arrays.in_memory import MemoryArray
from ..arrays.mapped import MappedArray
from ..arrays.materialise import SpilledArray, to_numpy
from ..arrays.slicing import Sliced
from ..kernels.dense.products import contract
from ..relational.cells.tensor_adapters import AttributeArray, Cells
from ..runtime.run import Run
from ..tensors.cp_normal_equations import Mttkrps
from ..tensors.dense.contraction import Contraction
from ..tensors.dense.fibre_sums import sum_fibres, weights_in
from ..tensors.dense.tensor import DenseTensor
from ..tensors.dense.ttm import computed_chain, lazy_chain
from ..tensors.dense.unfolding import Unfolding, merge_triangles
from ..tensors.dimension_tree import Node, walk
from ..tensors.tensor import BlockJob, Step, Tensor
from .distributed_scan import distributed_scan
from .sharded import Sharded
from .shards import Shards

_SUMMED_BYTES = 1 << 23


def _columns(matrix: Values, span: range) -> Values:
    return matrix[:, span.start : span.stop]


def _contracted(summed: Modes, matrices: Sequence[Values], tensor: Any, run: Run) -> Values:
    if not isinstance(tensor, ChunkedArray):
        out = np.empty([side for axis, side in enumerate(tensor.shape) if axis - 1 not in summed], tensor.dtype)
        contract(tensor, summed, matrices, out, per_component=True)
        return out
    dtype, factors = matrices[0].dtype, dict(zip(summed, matrices, strict=True))
    one_pass = Contraction(tensor, other_modes(tensor.order, summed), len(matrices[0]), dtype, run)
    return one_pass.into(np.empty(one_pass.shape, dtype), [factors.get(mode) for mode in range(tensor.order)])  # type: ignore[misc]


def _edge(array: Sharded, modes: Modes, summed: Modes, factors: Sequence[Values]) -> Sharded:
    """`array` stands for a node that still has `modes`."""
    axes, matrices = tuple(map(modes.index, summed)), [factors[mode].copy() for mode in summed]
    return array.then(lambda box: partial(_contracted, axes, list(map(_columns, matrices, [box[m] for m in summed]))))


def _collect(node: Sharded, kept: Modes, out: Values, run: Run) -> Values:
    for place, total in node.sums(kept, out.nbytes, run):
        out[(slice(None), *slices(place))] = total
    return out


class ShardedTensor(DenseTensor):
    array: Sharded
    is_local = False

    def mttkrps(self, tree: Node, factors: Sequence[Values], run: Run) -> Mttkrps:
        """Each shard has a whole dimension tree of its own, so the inner nodes never leave their workers."""

        def descend(node: Sharded, parent: Node, child: Node) -> AbstractContextManager[Sharded]:
            below = _edge(node, parent.modes, tuple(sorted(child.steps)), factors)
            return below.kept() if child.children else nullcontext(below)

        while True:
            for mode, leaf in walk(tree, self.array, descend):
                yield mode, _collect(leaf, (mode,), np.empty(factors[mode].shape, factors[mode].dtype), run)

    def contract(self, kept: Modes, factors: Sequence[Values], out: Values, run: Run) -> None:
        _collect(_edge(self.array, tuple(range(self.order)), other_modes(self.order, kept), factors), kept, out, run)

    @contextmanager
    def ttm(self, steps: Sequence[Step], run: Run, room: int | None = None) -> Iterator[Tensor]:
        if not steps:
            yield self
            return
        with gathered(multiplied(self.array, steps), run, room) as product:
            yield DenseTensor(product)

    @contextmanager
    def inner_node(self, steps: Sequence[Step], run: Run) -> Iterator[Tensor]:
        with multiplied(self.array, steps).kept() as product:
            yield ShardedTensor(product)

    def sum_fibres(self, mode: int, weights: Values, run: Run) -> Values:
        sums = self.array.then(lambda box: partial(_summed_fibres, mode, weights_in(box, mode, weights)))
        return _collect(sums, (mode,), np.empty((len(weights), self.shape[mode])), run)

    def ttm_pages(self, steps: Sequence[Step], run: Run) -> Iterable[Page]:
        return ()

    def unfolding(self, rows: Modes, run: Run) -> Unfolding:
        return _ShardedUnfolding(self.array, rows, run)

    def map_blocks(self, job: BlockJob, run: Run) -> None:
        keys = list(job.grid.keys())[job.first :]
        if (blocks := self.array.in_blocks(list(map(job.grid.box, keys)))) is None:
            super().map_blocks(job, run)
            return
        work = blocks.then(lambda box: partial(_on_block, job.function_for(shape_of(box))))
        with closing(work.each("block_fit", 2 * blocks.shards.cluster.threads, run)) as results:
            for done, (key, result) in enumerate(zip(keys, results, strict=True), job.first):
                run.report(job.stage, done, job.grid.count)
                job.consume(key, result)

    def mapped(self, function: Callable[..., Values], dtype: np.dtype[Any], *others: ChunkedArray) -> DenseTensor:
        def on_shard(box: Box, shard: ChunkedArray, run: Run) -> ChunkedArray:
            return MappedArray(function, dtype, shard, *(Sliced(each, box) for each in others))

        local = MappedArray(function, dtype, self.array.local, *others)
        return ShardedTensor(self.array.then(lambda box: partial(on_shard, box), local))

    @contextmanager
    def materialised(self, run: Run, room: int | None = None) -> Iterator[DenseTensor]:
        yield self  # The workers already hold its shards.


@contextmanager
def sharded(array: ChunkedArray, run: Run, *, stays: bool) -> Iterator[DenseTensor]:
    """Cut an array into shards, if they fit on the workers. If it `stays`, the workers keep them between passes."""
    with closing(Shards(array, run, stays=stays)) as shards:
        shards.settle(boxes := shards.cut() or [])
        yield ShardedTensor(Sharded(array, shards, boxes)) if boxes else DenseTensor(array)


class _ShardedUnfolding(Unfolding):
    """Each worker takes some whole columns, if such shards fit."""

    array: Sharded

    def sum(self, function: Callable[[Values], Values], width: int) -> Values:
        found = self._on_workers(lambda own: own.sum(function, width), width, np.add)
        return super().sum(function, width) if found is None else found

    def triangle(self) -> Values:
        found = self._on_workers(Unfolding.triangle, self.height, merge_triangles)
        return super().triangle() if found is None else found

    def _on_workers(
        self, work: Callable[[Unfolding], Values], width: int, combine: Callable[[Values, Values], Values]
    ) -> Values | None:
        if (columns := self.array.uncut(rows := self.rows)) is None:
            return None
        parts = columns.then(lambda box: lambda shard, run: work(Unfolding(shard, rows, run)))
        ((_, total),) = parts.sums((), 8 * self.height * width, self.run, combine)
        return np.asarray(total)


def _summed_fibres(mode: int, weights: Values, shard: ChunkedArray, run: Run) -> Values:
    return sum_fibres(shard, mode, weights, run)


def _on_block(function: Callable[[Tensor, Run], Any], block: ChunkedArray, run: Run) -> Any:
    return function(DenseTensor(block), run)


def _multiplied(steps: Sequence[Step], tensor: ChunkedArray, run: Run) -> MemoryArray:
    with computed_chain(tensor, steps, run) as product:
        return MemoryArray(to_numpy(product, run))


def multiplied(array: Sharded, steps: Sequence[Step]) -> Sharded:
    """A TTM chain, not yet computed."""
    steps = [(mode, matrix.copy()) for mode, matrix in steps]
    return array.then(
        lambda box: partial(_multiplied, [(mode, _columns(matrix, box[mode])) for mode, matrix in steps]),
        lazy_chain(array.local, steps),
        {mode: len(matrix) for mode, matrix in steps},
    )


def _values(tensor: MemoryArray, run: Run) -> Values:
    return tensor.values


@contextmanager
def gathered(array: Sharded, run: Run, room: int | None = None) -> Iterator[ChunkedArray]:
    """`materialise`, for a product."""
    sums = array.then(lambda box: _values).sums(tuple(range(array.order)), array.nbytes, run)
    if array.nbytes <= (run.spare_bytes if room is None else room):
        with run.allocate(array.shape, array.dtype, "an intermediate result") as out:
            for place, total in sums:
                out[slices(place)] = total
            yield MemoryArray(out)
        return
    places = [array.place(box) for box in array.boxes]
    edges = [tuple(sorted({0, *(place[mode].stop for place in places)})) for mode in range(array.order)]
    grid = Grid(tuple(edges)).refine(max(1, run.chunk_cells // 2))
    with SpillFile(run.reservation, run.spill_folder) as spill:
        copy = SpilledArray(array.shape, array.dtype, grid, spill)
        for place, total in sums:
            for key, _, part in grid.overlaps(place):
                copy.write(grid.box(key), total[part], run)
        yield copy


@contextmanager
def chain_on_workers(source: ChunkedArray, steps: Sequence[Step], run: Run) -> Iterator[ChunkedArray]:
    """A query's TTM chain. A small result is a sum over the shards, and a large one is computed as it is read."""
    product = lazy_chain(source, steps)
    if product.nbytes > min(_SUMMED_BYTES, run.spare_bytes // 2):
        with distributed_scan(Cells(product), lambda nbytes: True, run) as cells:
            yield AttributeArray(cells, None)
        return
    with ExitStack() as held:
        with sharded(source, run, stays=False) as tensor:
            result = held.enter_context(tensor.ttm(steps, run))
        yield result.array
