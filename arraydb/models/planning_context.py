"""The inputs for choosing how to fit a model: the array's layout, the rank, the memory and the constraints.

Equal inputs always lead to the same method.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from arraydb_operators.arrays.chunked import SMALL_CELLS, Modes
from arraydb_operators.fitting.constraints import FREE, Constraints
from arraydb_operators.fitting.convergence import Stopping
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_storage.grid import Shape

from .array_layout import Layout

DEFAULT_STARTS = 6


class TreeCosts(Protocol):
    """The cost of a dimension tree, in operations or in nanoseconds."""

    def per_sweep(self, root: Node) -> float: ...

    def from_root(self, kept: Modes) -> float: ...

    def steps_from_root(self, kept: Modes) -> Modes: ...


class TreeTimes(TreeCosts, Protocol):
    def path_bytes(self, root: Node) -> int: ...


@dataclass(frozen=True, eq=False)
class TreeSearch:
    """The planner's search for dimension trees, and its cost models. See `planner/physical/dimension_trees`."""

    cp_tree: Callable[[Layout, int, str, int, bool], Node]
    tucker_tree: Callable[[Layout, Shape, str, int], Node]
    cp_time: Callable[[Layout, int], TreeTimes]
    tucker_time: Callable[[Layout, Shape, float], TreeTimes]
    cp_operations: Callable[[Shape, int], TreeCosts]
    tucker_operations: Callable[[Shape, Shape], TreeCosts]


class TreeChoice(NamedTuple):
    """The dimension tree that a method sweeps on, with the cost models that EXPLAIN evaluates."""

    root: Node
    operations: TreeCosts
    time: TreeTimes


@dataclass(frozen=True)
class PlanningContext:
    trees: TreeSearch
    layout: Layout
    computing_itemsize: int
    rank: int
    """The largest rank, if there are several."""
    limit: int
    room: int
    """The bytes left for intermediates."""
    tree: str
    stopping: Stopping
    seed: int
    policy: str
    core_starts: int = DEFAULT_STARTS
    """The most starts that are tried on a compression, unless the user asks for a number."""
    device_room: int | None = None
    """On a GPU: the bytes left there for the nodes of a tree."""
    constraints: Constraints = FREE
    asked_starts: int | None = None
    marks: Layout | None = None
    """The layout of the mask of observed cells, if there are holes. `layout` is then that of the values."""
    observed_share: float = 1.0
    searches: bool = False
    """Whether a fit that is in doubt is restarted."""
    refreshes: bool = False
    """Whether the start is a model of an earlier version of the array, and the method is left to us."""
    avoids_invention: bool = False
    """Whether a fit may give up a trace of accuracy to keep its values in the holes small. A projection may not."""

    @property
    def node_room(self) -> int:
        return self.device_room or self.room

    @property
    def is_general(self) -> bool:
        """Whether there are holes, constraints or starts that were asked for, which the plain methods cannot serve."""
        return bool(self.marks or self.constraints or self.asked_starts)

    @property
    def is_sparse(self) -> bool:
        return self.layout.nonzeros is not None

    @property
    def is_scarce(self) -> bool:
        """Whether so few cells are observed that the whole array's geometry is a poor guide to the fit."""
        return self.observed_share < 0.4

    @property
    def is_small(self) -> bool:
        return self.layout.cells <= SMALL_CELLS

    def cp_tree(self, *, reuse: bool = True) -> Node:
        return self.trees.cp_tree(self.layout, self.rank, self.tree, self.node_room, reuse)

    def cp_sweep_time(self) -> float:
        return self.trees.cp_time(self.layout, self.rank).per_sweep(self.cp_tree())

    def tucker_tree(self, ranks: Shape) -> Node:
        return self.trees.tucker_tree(self.layout, ranks, self.tree, self.node_room)

    def tucker_time(self, ranks: Shape) -> TreeTimes:
        return self.trees.tucker_time(self.layout, ranks, self.node_room * 2 // 3)
