"""Costs in nanoseconds, with layout, memory and I/O counted, and the choice of the tree that runs.

The constants come from one two-core machine. They only rank plans against each other, and they do not depend on
threads or on what is resident, so the same statement under the same limit always takes the same plan.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from math import inf, prod

from arraydb_operators.arrays.chunked import SMALL_CELLS, Modes
from arraydb_operators.kernels.dense.costs import (
    READ_CELL_NANOSECONDS,
    WRITE_NANOSECONDS,
    best_run,
    product_nanoseconds,
)
from arraydb_operators.tensors.dense.mttkrps import path_cells
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_storage.grid import Shape

from ....models.array_layout import READ_NANOSECONDS, Layout
from ....models.planning_context import TreeSearch
from ..sparsity import sparse_pass_nanoseconds
from .operation_counts import CpOperations, TuckerOperations
from .search import (
    MAX_EXHAUSTIVE_ORDER,
    Costs,
    balanced_tree,
    best_divisions,
    flat_tree,
    mask_of,
    modes_of,
    multi_sweep_tree,
    optimal_tree,
    runs,
)

_CALL_NANOSECONDS = 15_000


def _sparse_pass(layout: Layout, width: int, side: int) -> float:
    """The nanoseconds to make a leaf of `side` x `width` from the non-zeros."""
    order = len(layout.shape)
    passing = sparse_pass_nanoseconds(layout.nonzeros or 0, order - 1, width) + layout.read_nanoseconds / order
    return passing + 4 * WRITE_NANOSECONDS * side * width


class CpTime(CpOperations):
    """A node above `largest` cells is ruled out, unless it is a leaf."""

    def __init__(self, layout: Layout, rank: int, largest: float = inf) -> None:
        super().__init__(layout.shape, rank)
        self._layout, self._largest = layout, largest

    def edge(self, parent: int, child: int) -> float:
        if self._layout.nonzeros is not None:
            return _sparse_pass(self._layout, self.rank, self.cells(child))
        written = self.rank * self.cells(child)
        if written > self._largest and child & (child - 1):
            return inf
        if parent != self.root or parent == child:
            read = self.rank * self.cells(parent)
            return _CALL_NANOSECONDS + READ_CELL_NANOSECONDS * read + WRITE_NANOSECONDS * written
        layout, summed = self._layout, modes_of(parent & ~child)
        chunk = layout.chunk(summed)
        if layout.fortran:
            chunk, summed = chunk[::-1], tuple(self.order - 1 - mode for mode in summed[::-1])
        each = 2 * _CALL_NANOSECONDS + best_run(chunk, summed, self.rank)[0]
        return layout.cells / prod(chunk) * each + READ_CELL_NANOSECONDS * written + layout.read_nanoseconds

    def per_sweep(self, root: Node) -> float:
        return super().per_sweep(root) - root.fused * self._layout.read_nanoseconds

    def path_bytes(self, root: Node) -> int:
        """The most that the nodes of this tree hold at once."""
        return 8 * self.rank * path_cells(root, self._layout.shape)


class TuckerTime(TuckerOperations):
    """A node above `room` bytes is spilled and read back."""

    def __init__(self, layout: Layout, ranks: Shape, room: float = inf) -> None:
        super().__init__(layout.shape, ranks)
        self._layout, self._room = layout, room
        self._cheapest = cache(self._cheapest_chain)

    def steps(self, parent: int, child: int) -> Modes:
        return self._cheapest(parent, child)[1]

    def edge(self, parent: int, child: int) -> float:
        return self._cheapest(parent, child)[0]

    def node_bytes(self, mask: int) -> int:
        return 8 * self._sides(mask) * self._ranks(self.root & ~mask)

    def path_bytes(self, root: Node) -> int:
        """The most that the nodes of this tree hold at once."""
        return max((self.node_bytes(mask_of(each.modes)) + self.path_bytes(each) for each in root.children), default=0)

    def _cheapest_chain(self, parent: int, child: int) -> tuple[float, Modes]:
        """Theorem 1's order, but a pass over the array may start with a mode that lies better in memory."""
        chain = super().steps(parent, child)
        if self._layout.nonzeros is not None:
            return _sparse_pass(self._layout, self._ranks(parent & ~child), self._sides(child)), chain
        firsts = chain[1:4] if parent == self.root else ()
        chains = [chain, *((first, *(mode for mode in chain if mode != first)) for first in firsts)]
        return min(((self._time(parent, child, chain), chain) for chain in chains), key=lambda option: option[0])

    def _time(self, parent: int, child: int, chain: Modes) -> float:
        layout, at_root = self._layout, parent == self.root
        sides = [self.shape[mode] if parent >> mode & 1 else self.ranks[mode] for mode in range(self.order)]
        spilled = sum(
            size for size in map(self.node_bytes, [child] if at_root else [child, parent]) if size > self._room
        )
        time = 4 * READ_NANOSECONDS * spilled + (layout.read_nanoseconds if at_root else 0)
        chunk, written = list(layout.chunk(chain) if at_root else sides), 0
        for mode in chain:
            cells, rank = prod(sides), self.ranks[mode]
            after = prod(chunk[:mode] if at_root and layout.fortran else chunk[mode + 1 :])
            written = cells // sides[mode] * rank
            partial = cells // min(chunk[mode], sides[mode]) * rank
            time += 8 * _CALL_NANOSECONDS + product_nanoseconds(cells, rank, after) + WRITE_NANOSECONDS / 2 * partial
            sides[mode] = chunk[mode] = rank
        # The last result is held whole. The earlier ones stay in the cache.
        return time + 4 * WRITE_NANOSECONDS * written


def _choose(costs: Costs, kind: str, cells: int, reuse: bool) -> Node:
    if kind != "optimal":
        return flat_tree(costs) if kind == "flat" else balanced_tree(costs)
    # The full search is skipped where it would take longer than a few sweeps.
    tree = optimal_tree(costs, binary=False, exhaustive=3**costs.order * _CALL_NANOSECONDS < cells)
    if reuse and cells > SMALL_CELLS and 2 < costs.order <= MAX_EXHAUSTIVE_ORDER:
        longer = multi_sweep_tree(costs, tree.mode_order)
        if costs.per_sweep(longer) < 0.95 * costs.of(tree):
            return longer
    return tree


def _fused_trees(costs: CpTime, layout: Layout, room: int) -> Iterator[Node]:
    """One for each mode whose slab of chunks stays in the pool between its two uses."""
    if not (layout.chunks and layout.missed and costs.order > 1):
        return
    best = best_divisions(costs, runs(modes_of(costs.root)), False)
    for mode, side in enumerate(layout.chunks):
        if layout.nbytes // layout.shape[mode] * side <= room:
            tree = costs.tree(lambda mask: best(mask)[1], [1 << mode, costs.root ^ 1 << mode])
            yield replace(tree, fused=True)


@lru_cache(256)
def choose_cp_tree(layout: Layout, rank: int, kind: str, room: int, reuse: bool = True) -> Node:
    """The quickest tree whose nodes fit in `room` bytes. The flat tree, which has only leaves, is the last resort.

    Without `reuse`, nothing may depend on the factors being updated in between, as for a gradient. A sparse
    tensor has the flat tree, since an inner node would be R times its size.
    """
    if layout.nonzeros is not None:
        return flat_tree(CpTime(layout, rank))
    largest = room // 8
    while True:
        costs = CpTime(layout, rank, largest)
        tree = _choose(costs, kind, layout.cells, reuse)
        if kind == "optimal" and reuse:
            tree = min([tree, *_fused_trees(costs, layout, room)], key=costs.per_sweep)
        if kind != "optimal" or largest <= 0 or costs.path_bytes(tree) <= room:
            return tree
        largest //= 2


@lru_cache(256)
def choose_tucker_tree(layout: Layout, ranks: Shape, kind: str, room: int) -> Node:
    kind = kind if layout.nonzeros is None else "flat"
    return _choose(TuckerTime(layout, ranks, room * 2 // 3), kind, layout.cells, True)


@lru_cache(64)
def _cp_time(layout: Layout, rank: int) -> CpTime:
    """A cost model remembers the sizes that it has computed, and planning a fit asks for the same one many times."""
    return CpTime(layout, rank)


@lru_cache(64)
def _tucker_time(layout: Layout, ranks: Shape, room: float) -> TuckerTime:
    return TuckerTime(layout, ranks, room)


@lru_cache(64)
def _cp_operations(shape: Shape, rank: int) -> CpOperations:
    return CpOperations(shape, rank)


@lru_cache(64)
def _tucker_operations(shape: Shape, ranks: Shape) -> TuckerOperations:
    return TuckerOperations(shape, ranks)


TREE_SEARCH = TreeSearch(choose_cp_tree, choose_tucker_tree, _cp_time, _tucker_time, _cp_operations, _tucker_operations)
"""What the planner hands to the model families, which lie below it."""
