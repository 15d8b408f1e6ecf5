"""The passes of the tensor operators over a sharded array. On a worker, each is the operator itself."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from arraydb_storage import Grid, SpillFile
from arraydb_storage.grid import slices
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, Modes, other_modes
from ..arrays.materialise import SpilledArray, to_numpy
from ..arrays.memory import MemoryArray
from ..kernels.products import contract_node
from ..relational.cells.views import Cells, Tensor
from ..runtime.run import Run
from ..tensors.dense.contraction import Contraction
from ..tensors.dense.ttm import Step, computed_chain, lazy_chain
from ..tensors.dimension_tree import Node, walk
from .distributed_scan import farmed
from .sharded import Sharded, sharded

_SUMMED_BYTES = 1 << 23


def _columns(matrix: Values, span: range) -> Values:
    return matrix[:, span.start : span.stop]


def _contracted(summed: Modes, matrices: Sequence[Values], tensor: Any, run: Run) -> Values:
    if not isinstance(tensor, ChunkedArray):
        return contract_node(tensor, summed, matrices)
    dtype, factors = matrices[0].dtype, dict(zip(summed, matrices, strict=True))
    contraction = Contraction(tensor, other_modes(tensor.order, summed), len(matrices[0]), dtype, run)
    return contraction.into(np.empty(contraction.shape, dtype), [factors.get(mode) for mode in range(tensor.order)])  # type: ignore[misc]


def _edge(array: Sharded, modes: Modes, summed: Modes, factors: Sequence[Values]) -> Sharded:
    """`array` stands for a node that still has `modes`."""
    axes, matrices = tuple(map(modes.index, summed)), [factors[mode].copy() for mode in summed]
    return array.then(lambda box: partial(_contracted, axes, list(map(_columns, matrices, [box[m] for m in summed]))))


def _collect(node: Sharded, kept: Modes, out: Values, run: Run) -> Values:
    for place, total in node.sums(kept, out.nbytes, run):
        out[(slice(None), *slices(place))] = total
    return out


def contract(array: Sharded, kept: Modes, out: Values, factors: Sequence[Values], run: Run) -> Values:
    """`Contraction.into`."""
    return _collect(_edge(array, tuple(range(array.order)), other_modes(array.order, kept), factors), kept, out, run)


def mttkrps(
    array: Sharded, tree: Node, factors: Sequence[Values], run: Run
) -> Generator[tuple[int, Values], None, None]:
    """Each shard has the whole tree to itself, so the nodes never leave their workers."""

    def descend(node: Sharded, parent: Node, child: Node) -> AbstractContextManager[Sharded]:
        below = _edge(node, parent.modes, tuple(sorted(child.steps)), factors)
        return below.kept() if child.children else nullcontext(below)

    while True:
        for mode, leaf in walk(tree, array, descend):
            yield mode, _collect(leaf, (mode,), np.empty(factors[mode].shape, factors[mode].dtype), run)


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
        with farmed(Cells(product), lambda nbytes: True, run) as cells:
            yield Tensor(cells, None)
        return
    with ExitStack() as held:
        with sharded(source, run, stays=False) as array:
            result = held.enter_context(computed_chain(array, steps, run))
        yield result
