"""All that the choice of a method depends on. The same situation always gets the same plan."""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from arraydb_operators.arrays.chunked import SMALL_CELLS, Modes, other_modes
from arraydb_operators.fitting.constraints import FREE, Constraints
from arraydb_operators.fitting.convergence import Fit, Stopping
from arraydb_operators.kernels.products import WRITE_NANOSECONDS, product_nanoseconds
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_operators.tensors.sparse.chain import CELLS_PER_NONZERO
from arraydb_operators.tucker.hosvd import Hosvd
from arraydb_operators.tucker.sketch import Sketch
from arraydb_storage.grid import Shape

from ..planner.physical.dimension_trees.search import mask_of
from ..planner.physical.dimension_trees.time_costs import CpTime, Layout, TuckerTime, choose_cp_tree, choose_tucker_tree

DEFAULT_STARTS = 6


class Route(NamedTuple):
    """A way to start a fit, and the predicted time of the whole fit from there."""

    nanoseconds: float
    name: str
    start: Fit[Any]


@dataclass(frozen=True)
class Situation:
    layout: Layout
    computing_itemsize: int
    rank: int
    """For Tucker, the largest."""
    limit: int
    room: int
    """The bytes left for intermediates."""
    tree: str
    stopping: Stopping
    seed: int
    policy: str
    core_starts: int = DEFAULT_STARTS
    """The most that CP tries on a compression, unless a number is asked for."""
    device_room: int | None = None
    """On a GPU: the bytes left there for the nodes of a tree."""
    constraints: Constraints = FREE
    asked_starts: int | None = None
    marks: Layout | None = None
    """How the marks of the holes lie, if there are holes. `layout` is then that of the values."""
    observed_share: float = 1.0
    searches: bool = False
    """Whether a fit that is in doubt is restarted."""
    avoids_invention: bool = False
    """Whether a fit with holes may give up a trace of its fit to invent less in them. A projection may not."""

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
        return choose_cp_tree(self.layout, self.rank, self.tree, self.node_room, reuse)

    def cp_sweep_time(self) -> float:
        return CpTime(self.layout, self.rank).per_sweep(self.cp_tree())

    def tucker_tree(self, ranks: Shape) -> Node:
        return choose_tucker_tree(self.layout, ranks, self.tree, self.node_room)

    def tucker_time(self, ranks: Shape) -> TuckerTime:
        return TuckerTime(self.layout, ranks, self.node_room * 2 // 3)

    def quick_hosvd(self, ranks: Shape) -> Hosvd:
        """Short modes first: their Gram matrices are cheap, and each leaves less for the long ones."""
        return Hosvd(ranks, 0.0, tuple(sorted(range(len(ranks)), key=self.layout.shape.__getitem__)))

    def hosvd_time(self, ranks: Shape) -> float:
        """For each mode an unfolding, its Gram matrix, an eigendecomposition and a TTM."""
        cells, time, nonzeros = self.layout.cells, 2 * self.layout.read_nanoseconds, self.layout.nonzeros
        for side, rank in sorted(zip(self.layout.shape, ranks, strict=True)):
            if nonzeros is not None:  # Two sorts, and subspace iteration. The product has up to `rank` times as many.
                time += nonzeros * (300 + 30 * rank) + min(0.15 * side**3, 200 * side * rank**2)
                nonzeros = nonzeros * rank if cells // side > CELLS_PER_NONZERO * nonzeros else None
            else:
                short = min(side, cells // side)
                time += cells * (1 + 0.012 * short) + 0.15 * short**3 + product_nanoseconds(cells, rank, cells)
            cells = cells // side * rank
            time += WRITE_NANOSECONDS * (cells if nonzeros is None else nonzeros)
        return time

    def sketch(self, ranks: Shape, width: int, candidates: Modes) -> Sketch | None:
        """Sum the fewest of `candidates`, in order, that leave little to hold and to work on; `None` if none do."""
        shape, time = self.layout.shape, self.tucker_time(ranks)
        for count in range(1, len(shape)):
            kept = other_modes(len(shape), candidates[:count])
            cells = width * prod(shape[mode] for mode in kept)
            if cells <= self.layout.cells // 8 and 8 * cells <= self.node_room * 2 // 3:
                return Sketch(ranks, time.steps(time.root, mask_of(candidates[:count])), width, self.seed)
        return None

    def sketch_time(self, sketch: Sketch) -> float:
        """Of its first pass."""
        time = CpTime(self.layout, sketch.width)
        cells = sketch.width * time.cells(mask_of(sketch.kept))
        return time.edge(time.root, mask_of(sketch.kept)) + cells * (
            2 + 0.025 * min(time.cells(1 << m) for m in sketch.kept)
        )


def oversampled(rank: int) -> int:
    """A few spare directions keep a weak component from being lost among the noise."""
    return rank + max(2, rank // 4)
