"""The MTTKRPs of a dense array, sweep after sweep, sharing work along a dimension tree."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import cycle
from math import prod

from arraydb_storage import Box
from arraydb_storage.grid import Shape, whole
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes
from ...kernels.dense.costs import contraction_scratch
from ...kernels.dense.layout import Product, strided
from ...kernels.dense.products import contract, contraction
from ...runtime.run import Run
from ..dimension_tree import Node, walk
from .contraction import Contraction, contract_held, grid_within_limit
from .fused_sweep import SlabPass

Held = tuple[Values, Values]
"""A node's tensor, and the unused rest of the buffer. All nodes of a path share one buffer, so no sweep allocates."""
_ONE_BLOCK_CELLS = 1 << 18
"""Up to this size, setting up a pass over chunks costs a good part of the pass."""


def path_cells(node: Node, shape: Shape) -> int:
    """The most cells per component that the nodes below `node` take at once."""
    return max((prod(shape[m] for m in child.modes) + path_cells(child, shape) for child in node.children), default=0)


def mttkrps(
    array: ChunkedArray, tree: Node, factors: Sequence[Values], run: Run
) -> Generator[tuple[int, Values], None, None]:
    work = array.cells * len(factors[0])
    is_light = array.cells <= _ONE_BLOCK_CELLS or (array.in_memory and work <= run.block_cells)
    if array.order > 1 and is_light and work <= run.chunk_cells:
        return _in_one_block(array, tree, factors, run)
    return (_from_one_read if tree.at_once else _by_chunks)(array, tree, factors, run)


def _summed(parent: Node, child: Node) -> Modes:
    """The axes of the parent's tensor that the edge to `child` sums."""
    return tuple(map(parent.modes.index, sorted(child.steps)))


def _in_one_block(
    array: ChunkedArray, tree: Node, factors: Sequence[Values], run: Run
) -> Generator[tuple[int, Values], None, None]:
    """Every edge is prepared once, so that a sweep costs little more than its kernels."""
    dtype, device = factors[0].dtype, run.device

    def edges(parent: Node, tensor: Values, free: Values) -> Iterator[tuple[Product, Values, Node, Values]]:
        for child in parent.children:
            out, rest = _place(free, child, factors)
            multiply = contraction(strided(tensor), _summed(parent, child), strided(out), parent is not tree, device)
            yield multiply, tensor, child, out
            yield from edges(child, out, rest)

    with array.lend(whole(array.shape), run) as values:
        block = values
        if not array.in_memory:  # The values are only lent.
            block = device.scratch(array.shape, dtype)
            block[...] = values
    buffer = device.scratch((len(factors[0]) * path_cells(tree, array.shape),), dtype)
    for multiply, tensor, child, out in cycle(list(edges(tree, block, buffer))):
        multiply(tensor, [factors[mode] for mode in sorted(child.steps)], out, False)
        if not child.children:
            yield child.modes[0], device.get(out)


def _from_one_read(
    array: ChunkedArray, tree: Node, factors: Sequence[Values], run: Run
) -> Generator[tuple[int, Values], None, None]:
    """The whole tree is walked on each chunk while that is in the cache, and the chunks' leaves are added up."""
    rank, dtype, device = len(factors[0]), factors[0].dtype, run.device

    def scratch_cells(shape: Shape) -> int:
        return rank * path_cells(tree, shape) + max(
            contraction_scratch(shape, _summed(tree, child), rank) for child in tree.children
        )

    grid = grid_within_limit(array.grid(run), scratch_cells, tree.modes, run)

    def leaves_of(box: Box, values: Values) -> list[tuple[int, Values]]:
        def descend(tensor: Values, parent: Node, child: Node) -> AbstractContextManager[Values]:
            out = device.scratch((rank, *(len(box[mode]) for mode in child.modes)), dtype)
            parts = [factors[mode][:, box[mode].start : box[mode].stop] for mode in sorted(child.steps)]
            contract(tensor, _summed(parent, child), parts, out, per_component=parent is not tree, device=device)
            return nullcontext(out)

        return list(walk(tree, values, descend))

    def add(box: Box, leaves: list[tuple[int, Values]]) -> None:
        for mode, leaf in leaves:
            totals[mode][:, box[mode].start : box[mode].stop] += leaf

    with run.reservation.declare(array.pages_of(grid.boxes(), run), cyclic=True):
        while True:
            totals = [device.arrays.zeros(factor.shape, dtype) for factor in factors]
            array.scan(run, leaves_of, add, grid=grid, scratch_bytes=scratch_cells(grid.largest) * dtype.itemsize)
            for mode in tree.leaves:
                yield mode, device.get(totals[mode])


def _below(run: Run, factors: Sequence[Values], above: Held, parent: Node, child: Node) -> AbstractContextManager[Held]:
    tensor, free = above
    out, free = _place(free, child, factors)
    contract_held(tensor, _summed(parent, child), [factors[mode] for mode in sorted(child.steps)], out, run)
    return nullcontext((out, free))


def _place(free: Values, node: Node, factors: Sequence[Values]) -> Held:
    shape = (len(factors[0]), *(factors[mode].shape[1] for mode in node.modes))
    return free[: prod(shape)].reshape(shape), free[prod(shape) :]


def _by_chunks(
    array: ChunkedArray, tree: Node, factors: Sequence[Values], run: Run
) -> Generator[tuple[int, Values], None, None]:
    rank, dtype = len(factors[0]), factors[0].dtype
    children = tree.children[1:] if tree.fused else tree.children
    passes = [
        SlabPass(array, tree.mode_order[0], rank, dtype, run)
        if tree.fused
        else Contraction(array, child.modes, rank, dtype, run)
        for child in children
    ]
    with (
        run.allocate((rank * path_cells(tree, array.shape),), dtype, "the dimension tree") as buffer,
        run.reservation.declare((page for each in passes for page in each.pages()), cyclic=True),
    ):
        for child, each in cycle(zip(children, passes, strict=True)):
            out, free = _place(buffer, child, factors)
            filled = each.into(out, factors)
            if tree.fused:
                yield tree.mode_order[0], run.device.get(filled)
            if not child.children:
                yield child.modes[0], run.device.get(out)
            for mode, (tensor, _) in walk(child, (out, free), partial(_below, run, factors)):
                yield mode, run.device.get(tensor)
