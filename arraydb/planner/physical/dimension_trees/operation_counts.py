"""The paper's cost model, which counts operations, and the trees that are optimal in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import prod

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_operators.tensors.ttm_order import chain_cost, chain_order
from arraydb_storage import LimitError, QueryError
from arraydb_storage.schema.definition import MAX_ORDER

from ....options import Expected, positive
from .search import Costs, modes_of, optimal_tree


@dataclass(frozen=True)
class Tree:
    root: Node
    cost: int
    """Multiply-adds per sweep."""

    @property
    def mode_order(self) -> Modes:
        return self.root.mode_order


class CpOperations(Costs):
    """An edge matricizes its parent, forms a Khatri-Rao product and multiplies the two."""

    def __init__(self, shape: Sequence[int], rank: int) -> None:
        super().__init__(len(shape))
        self.rank = rank
        self.cells = cache(lambda mask: prod(shape[mode] for mode in modes_of(mask)))

    def edge(self, parent: int, child: int) -> float:
        matricize = self.cells(parent) * (1 if parent == self.root else self.rank)
        return matricize + self.rank * (self.cells(parent) + self.cells(parent & ~child))


class TuckerOperations(Costs):
    """An edge is a TTM chain in the order of Theorem 1."""

    def __init__(self, shape: Sequence[int], ranks: Sequence[int]) -> None:
        super().__init__(len(shape))
        self.shape, self.ranks = shape, ranks
        self._ordered = chain_order(shape, dict(enumerate(ranks)))
        self._sides = cache(lambda mask: prod(shape[mode] for mode in modes_of(mask)))
        self._ranks = cache(lambda mask: prod(ranks[mode] for mode in modes_of(mask)))
        self._chain = cache(self._chain_alone)

    def steps(self, parent: int, child: int) -> Modes:
        return tuple([mode for mode in self._ordered if (parent & ~child) >> mode & 1])

    def edge(self, parent: int, child: int) -> float:
        # The modes that a chain does not touch only scale its cost.
        return self._chain(parent & ~child) * self._sides(child) * self._ranks(self.root & ~parent)

    def _chain_alone(self, mask: int) -> int:
        sides = [side if mask >> mode & 1 else 1 for mode, side in enumerate(self.shape)]
        return chain_cost(sides, dict(enumerate(self.ranks)), self.steps(mask, 0))


def cp_tree(shape: Sequence[int], rank: int, binary: bool = True) -> Tree:
    """The dimension tree with the fewest operations per CP-ALS sweep.

    >>> cp_tree((2, 2, 2), 5).cost, cp_tree((2, 2, 2), 5, binary=False).cost
    (226, 204)
    """
    return _search(CpOperations(_sizes(shape), _sizes([rank])[0]), binary)


def tucker_tree(shape: Sequence[int], ranks: Sequence[int], binary: bool = True) -> Tree:
    """The dimension tree with the fewest operations per HOOI sweep.

    >>> tucker_tree((100, 100, 100), (10, 10, 10)).cost
    23000000
    """
    if len(ranks) != len(shape):
        raise QueryError(f"a shape of {len(shape)} modes needs {len(shape)} ranks, not {len(ranks)}")
    return _search(TuckerOperations(_sizes(shape), _sizes(ranks)), binary)


def _sizes(sizes: Sequence[int]) -> list[int]:
    if not 0 < len(sizes) <= MAX_ORDER:
        raise (LimitError if len(sizes) else QueryError)(f"a shape needs 1 to {MAX_ORDER} modes, not {len(sizes)}")
    try:
        return [positive(size) for size in sizes]
    except Expected as expected:
        raise QueryError(f"each length and rank must be {expected}; {list(sizes)} is not") from None


def _search(costs: Costs, binary: bool) -> Tree:
    root = optimal_tree(costs, binary=binary)
    return Tree(root, int(costs.of(root)))
