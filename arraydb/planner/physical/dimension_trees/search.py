"""The search for dimension trees (Kaya and Robert, 2018), under any cost of an edge.

A set of modes is a bitmask. A node's tensor depends only on its set, so the best subtree of a set is found once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import inf

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.tensors.dimension_tree import Node

MAX_EXHAUSTIVE_ORDER = 10
"""Past this order, only trees that keep the modes in order are searched, in O(N^4) time."""

Parts = Callable[[int], Iterator[int]]
"""Given a set, each subset that may be the first child among those that cover it, the set itself included."""
Division = tuple[float, tuple[int, ...]]
"""A cost, and the sets of the children that achieve it."""


def modes_of(mask: int) -> Modes:
    return tuple([mode for mode in range(mask.bit_length()) if mask >> mode & 1])


def mask_of(modes: Sequence[int]) -> int:
    return sum(1 << mode for mode in modes)


class Costs(ABC):
    """What it takes to compute one node from its parent."""

    def __init__(self, order: int) -> None:
        self.order, self.root = order, (1 << order) - 1
        self._walks: dict[Node, float] = {}

    @abstractmethod
    def edge(self, parent: int, child: int) -> float: ...

    def steps(self, parent: int, child: int) -> Modes:
        """The modes to multiply along an edge, in order."""
        return modes_of(parent & ~child)

    def from_root(self, kept: Modes) -> float:
        """The cost of computing the node that keeps these modes from the array itself."""
        return self.edge(self.root, mask_of(kept))

    def steps_from_root(self, kept: Modes) -> Modes:
        return self.steps(self.root, mask_of(kept))

    def of(self, node: Node) -> float:
        """The cost of one walk."""
        parent = mask_of(node.modes)
        return sum(self.edge(parent, mask_of(child.modes)) + self.of(child) for child in node.children)

    def per_sweep(self, root: Node) -> float:
        if (cost := self._walks.get(root)) is None:
            cost = self._walks[root] = self.of(root)
        return cost / root.sweeps

    def tree(self, children: Callable[[int], Sequence[int]], top: Sequence[int] | None = None) -> Node:
        """Grow the tree in which each set has the given children. The root's are `top`, if that is given."""

        def grow(parent: int, mask: int) -> Node:
            below = [grow(mask, child) for child in children(mask)] if mask & (mask - 1) else []
            return Node(modes_of(mask), self.steps(parent, mask), tuple(below))

        top = top or (children(self.root) if self.order > 1 else [self.root])
        return Node(modes_of(self.root), (), tuple(grow(self.root, child) for child in top))


def flat_tree(costs: Costs) -> Node:
    """No reuse: every mode is computed from the array."""
    return costs.tree(lambda mask: [1 << mode for mode in modes_of(mask)])


def balanced_tree(costs: Costs) -> Node:
    def halves(mask: int) -> list[int]:
        first = mask_of(modes_of(mask)[: mask.bit_count() // 2])
        return [first, mask ^ first]

    return costs.tree(halves)


def subsets(mask: int) -> Iterator[int]:
    """Every subset that holds the lowest mode, since the order of children does not change the cost."""
    lowest = mask & -mask
    others, subset = mask ^ lowest, 0
    while subset != others:
        yield lowest | subset
        subset = (subset - others) & others
    yield mask


def runs(ring: Modes) -> Parts:
    """Only subsets that keep the updates in the order of `ring`, which may be entered anywhere."""

    def prefixes(mask: int) -> Iterator[int]:
        start = next((at for at, mode in enumerate(ring) if mask >> mode & 1 and not mask >> ring[at - 1] & 1), 0)
        prefix = 0
        for step in range(mask.bit_count()):
            prefix |= 1 << ring[(start + step) % len(ring)]
            yield prefix

    return prefixes


def best_divisions(costs: Costs, parts: Parts, binary: bool) -> Callable[[int], Division]:
    """The subset DP. Binary trees take O(3^N) time and O(2^N) space; any number of children takes O(4^N) time."""

    @cache
    def best(node: int) -> Division:
        if not node & (node - 1):
            return 0, ()

        @cache
        def price(child: int) -> float:
            return costs.edge(node, child) + best(child)[0]

        @cache
        def cover(rest: int) -> Division:
            """The cheapest children that hold exactly the modes `rest`."""
            if not rest:
                return 0, ()
            if binary and rest != node:
                return price(rest), (rest,)
            options = ((price(part) + cover(rest ^ part)[0], part) for part in parts(rest) if part != node)
            cost, first = min(options)
            return cost, (first, *cover(rest ^ first)[1])

        division = cover(node)
        price.cache_clear()
        cover.cache_clear()
        return division

    return best


def optimal_tree(costs: Costs, *, binary: bool, exhaustive: bool = True) -> Node:
    exhaustive = exhaustive and costs.order <= MAX_EXHAUSTIVE_ORDER
    best = best_divisions(costs, subsets if exhaustive else runs(modes_of(costs.root)), binary)
    return costs.tree(lambda mask: best(mask)[1])


def multi_sweep_tree(costs: Costs, ring: Modes) -> Node:
    """The cheapest tree per sweep whose children may live on into the next sweep (Ma and Solomonik, 2021).

    The root's children cut the endless sequence of updates into runs. This finds the best cut that repeats.
    """
    order, best = len(ring), best_divisions(costs, runs(ring), False)
    masks = [[mask_of((2 * ring)[at : at + size]) for size in range(1, order)] for at in range(order)]
    prices = {mask: costs.edge(costs.root, mask) + best(mask)[0] for row in masks for mask in row}
    cuts: list[Division] = []
    for start in range(order):
        reach: list[Division] = [(0, ()), *[(inf, ())] * (order * order)]
        for done in range(order * (order - 1)):
            cost, children = reach[done]
            for size, mask in enumerate(masks[(start + done) % order], 1):
                reach[done + size] = min(reach[done + size], (cost + prices[mask], (*children, mask)))
        # Among equals, the shortest period and the earliest start win.
        handicap = [1 + 1e-6 * (sweeps * order + start) for sweeps in range(order)]
        cuts += [(reach[n * order][0] / n * handicap[n], reach[n * order][1]) for n in range(1, order)]
    return costs.tree(lambda mask: best(mask)[1], min(cuts)[1])
