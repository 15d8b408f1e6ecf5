"""Routes are the ways to start a fit, each with a predicted time. Here are those that compress the array by HOSVD.

Tucker starts from the compression itself, and CP from a fit to its core.
"""

from math import prod
from typing import Any, NamedTuple

from arraydb_operators.arrays.chunked import Modes, other_modes
from arraydb_operators.fitting.convergence import Fit
from arraydb_operators.kernels.dense.costs import WRITE_NANOSECONDS, product_nanoseconds
from arraydb_operators.tensors.sparse.ttm import CELLS_PER_NONZERO
from arraydb_operators.tucker.hosvd import Hosvd
from arraydb_operators.tucker.sketch import Sketch
from arraydb_storage.grid import Shape

from .planning_context import PlanningContext


class Route(NamedTuple):
    """A way to start a fit, and the predicted time of the whole fit from there."""

    nanoseconds: float
    name: str
    start: Fit[Any]


def quickest_first(*routes: Route) -> list[Route]:
    return sorted(routes, key=lambda route: route.nanoseconds)


def oversampled(rank: int) -> int:
    """A few spare directions keep a weak component from being lost among the noise."""
    return rank + max(2, rank // 4)


def exact_hosvd(context: PlanningContext, ranks: Shape) -> tuple[Hosvd, float]:
    """The HOSVD and its time. Short modes go first: their Gram matrices are cheap, and each shrinks the array."""
    layout = context.layout
    cells, time, nonzeros = layout.cells, 2 * layout.read_nanoseconds, layout.nonzeros
    gathering = 0.3 if layout.chunks is None else 1.5  # The fibres of a mode are copied together from many chunks.
    # Each mode takes an unfolding, its Gram matrix, an eigendecomposition and a TTM.
    for side, rank in sorted(zip(layout.shape, ranks, strict=True)):
        if nonzeros is not None:  # Two sorts, and subspace iteration. The product has up to `rank` times as many.
            time += nonzeros * (300 + 30 * rank) + min(0.15 * side**3, 200 * side * rank**2)
            nonzeros = nonzeros * rank if cells // side > CELLS_PER_NONZERO * nonzeros else None
        else:
            short = min(side, cells // side)
            time += cells * (gathering + 0.01 * short) + 0.1 * short**3 + product_nanoseconds(cells, rank, cells)
        cells = cells // side * rank
        time += WRITE_NANOSECONDS * (cells if nonzeros is None else nonzeros)
    return Hosvd(ranks, 0.0, tuple(sorted(range(len(ranks)), key=layout.shape.__getitem__))), time


def randomised_hosvd(
    context: PlanningContext, ranks: Shape, width: int, candidates: Modes
) -> tuple[Sketch, float] | None:
    """The sketch and the time of its first pass, or `None` if no sketch is worth making.

    It sums the fewest of the modes in `candidates`, in that order, that leave a small result.
    """
    layout = context.layout
    for count in range(1, 0 if context.is_small else len(layout.shape)):
        kept = other_modes(len(layout.shape), candidates[:count])
        sides = [layout.shape[mode] for mode in kept]
        cells = width * prod(sides)
        if cells <= layout.cells // 8 and 8 * cells <= context.node_room * 2 // 3:
            steps = context.tucker_time(ranks).steps_from_root(candidates[:count])
            time = context.trees.cp_time(layout, width).from_root(kept) + cells * (2 + 0.025 * min(sides))
            return Sketch(ranks, steps, width, context.seed), time
    return None
