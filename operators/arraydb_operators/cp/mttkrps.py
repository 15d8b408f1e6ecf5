"""The endless sequence of MTTKRPs that ALS asks for, sharing work along a dimension tree."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod

from arraydb_storage.grid import Shape, whole
from arraydb_storage.values import Values

from ..chunked import ChunkedArray, Modes
from ..run import Run
from ..tensor.contraction import Contraction, contract_held
from ..tensor.kernels import contract_chunk, contract_node
from ..tensor.tree import Node, walk

SMALL_CELLS = 1 << 17
"""Up to this size an array is one block in memory, and a pass is one call of the kernel."""


def path_cells(node: Node, shape: Shape) -> int:
    """The most cells per component that the nodes below `node` take at once."""
    return max((prod(shape[m] for m in child.modes) + path_cells(child, shape) for child in node.children), default=0)


def mttkrps(
    array: ChunkedArray, tree: Node, factors: Sequence[Values], run: Run
) -> Generator[tuple[int, Values], None, None]:
    """Yield each mode and its MTTKRP, valid until the next. The caller replaces `factors[mode]` in between."""
    small = array.order > 1 and array.cells <= min(SMALL_CELLS, run.chunk_cells // len(factors[0]))
    yield from (_in_one_block if small else _by_chunks)(array, tree, factors, run)


def _summed(parent: Node, child: Node, factors: Sequence[Values]) -> tuple[Modes, list[Values]]:
    """The axes of the parent's tensor that the edge to `child` sums, and their factors."""
    modes = sorted(child.steps)
    return tuple([parent.modes.index(mode) for mode in modes]), [factors[mode] for mode in modes]


def _in_one_block(
    array: ChunkedArray, tree: Node, factors: Sequence[Values], run: Run
) -> Generator[tuple[int, Values], None, None]:
    def descend(tensor: Values, parent: Node, child: Node) -> AbstractContextManager[Values]:
        return nullcontext(
            (contract_chunk if parent is tree else contract_node)(tensor, *_summed(parent, child, factors))
        )

    with array.lend(whole(array.shape), run) as values:
        block = values.astype(factors[0].dtype, order="C")
    while True:
        yield from walk(tree, block, descend)


def _by_chunks(
    array: ChunkedArray, tree: Node, factors: Sequence[Values], run: Run
) -> Generator[tuple[int, Values], None, None]:
    rank, dtype = len(factors[0]), factors[0].dtype
    passes = {child.modes: Contraction(array, child.modes, rank, dtype, run) for child in tree.children}

    def descend(
        above: tuple[Values, Values], parent: Node, child: Node
    ) -> AbstractContextManager[tuple[Values, Values]]:
        """The nodes of a path lie one after another in one buffer, so no sweep allocates."""
        tensor, free = above
        shape = (rank, *(array.shape[mode] for mode in child.modes))
        out = free[: prod(shape)].reshape(shape)
        if parent is tree:
            passes[child.modes].into(out, factors)
        else:
            contract_held(tensor, *_summed(parent, child, factors), out, run)
        return nullcontext((out, free[out.size :]))

    order = (page for child in tree.children for page in passes[child.modes].pages())
    with (
        run.reservation.allocate((rank * path_cells(tree, array.shape),), dtype, "the dimension tree") as buffer,
        run.reservation.declare(order, cyclic=True),
    ):
        while True:
            for mode, (tensor, _) in walk(tree, (buffer, buffer), descend):
                yield mode, tensor
