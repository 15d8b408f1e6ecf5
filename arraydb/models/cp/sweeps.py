"""Planning the sweeps of CP: the dimension tree, the update of each factor, their cost, and the finishing method."""

from dataclasses import replace
from functools import partial

from arraydb_operators.cp.als import Als, Updates
from arraydb_operators.cp.gauss_newton import AlsThenGaussNewton
from arraydb_operators.cp.invention import cp_may_invent
from arraydb_operators.cp.model import CpModel
from arraydb_operators.fitting.convergence import Fit, Stopping
from arraydb_operators.fitting.least_invention import LeastInvention
from arraydb_operators.kernels.least_squares import INNER_STEPS
from arraydb_operators.tensors.cp_normal_equations import pair_count
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_storage.grid import Shape

from ..array_layout import Layout
from ..planning_context import PlanningContext

_HALS_SHARE = 0.05
"""Rounds of HALS beyond the first three may add this share to the time of a sweep."""
_SWEEP_NANOSECONDS = 20_000
"""What a sweep costs beyond its products."""
_PATIENCE_WITH_HOLES = 16
"""Extrapolated ALS usually converges within this many sweeps, and Gauss-Newton's steps are then only approximate."""


def finish(context: PlanningContext, start: Fit[CpModel]) -> Fit[CpModel]:
    """The default method, from a start to the end."""
    fit = _least_squares(context, start)
    if not (context.marks and context.avoids_invention):
        return fit
    tree = shared_tree(context, reuse=False)

    def penalised(start: Fit[CpModel], stopping: Stopping, shrinkage: float) -> Als:
        updates = replace(updates_for(context, extrapolates=True), shrinkage=shrinkage)
        return Als(tree, start, stopping, updates=updates)

    return LeastInvention(fit, partial(cp_may_invent, tree), penalised)


def _least_squares(context: PlanningContext, start: Fit[CpModel]) -> Als:
    """ALS, and then Gauss-Newton where that fits in memory. It needs free factors, and enough observed cells."""
    is_general, extra = bool(context.marks or context.constraints), _gauss_newton_bytes(context)
    tree = shared_tree(context) if is_general else context.cp_tree()
    updates = updates_for(context, extrapolates=True) if is_general else Updates()
    stopping = context.stopping
    if is_general and not context.constraints.fixed:
        stopping = replace(stopping, tightens_near_one=True)
    if context.constraints or context.is_scarce or extra > context.room or len(context.layout.shape) < 2:
        return Als(tree, start, stopping, updates=updates)
    smaller = replace(context, room=context.room - extra)
    if context.marks:
        gradient_tree, patience = shared_tree(smaller, reuse=False), float(_PATIENCE_WITH_HOLES)
    else:
        gradient_tree = smaller.cp_tree(reuse=False)
        patience = 3 * gauss_newton_time(context) / (context.cp_sweep_time() + _SWEEP_NANOSECONDS)
    return AlsThenGaussNewton(tree, start, stopping, gradient_tree, extra, patience, updates=updates)


def _gauss_newton_bytes(context: PlanningContext) -> int:
    """The memory beyond ALS's: two gradients, a trial model, the spans of a step, and the R x R matrices."""
    shape, rank = context.layout.shape, context.rank
    return 8 * rank * (5 * sum(shape) + len(shape) * (len(shape) + 22) * rank)


def gauss_newton_time(context: PlanningContext) -> float:
    order, rank = len(context.layout.shape), context.rank
    inner = INNER_STEPS * order * (100 + 0.5 * order * rank**2 + 0.25 * rank**3)
    return 1.3 * context.cp_sweep_time() + 2 * _SWEEP_NANOSECONDS + inner


def start_bytes(context: PlanningContext, sides: Shape) -> int:
    """The memory needed to sweep one more model, whose factors have these lengths."""
    rank = context.rank
    row_systems = pair_count(rank) * (sum(sides) + max(sides)) + 4 * rank**2 * max(sides) if context.marks else 0
    return 8 * (6 * rank * sum(sides) + row_systems)


def _widths(context: PlanningContext, count: int) -> list[tuple[Layout, int]]:
    """Each array that a sweep passes over, and the rank of its MTTKRPs."""
    marks = [(context.marks, count * pair_count(context.rank))] if context.marks else []
    return [(context.layout, count * context.rank), *marks]


def shared_tree(context: PlanningContext, count: int = 1, *, reuse: bool = True) -> Node:
    """One tree for the values and the mask. Updates are made between passes, so it cannot work a slab at a time."""
    dense = [width for layout, width in _widths(context, count) if layout.nonzeros is None]
    return replace(context, layout=replace(context.layout, missed=0.0), rank=sum(dense) or 1).cp_tree(reuse=reuse)


def sweep_time(context: PlanningContext, count: int = 1) -> float:
    tree, sides = shared_tree(context, count), sum(context.layout.shape)
    solving = count * sides * (20 + context.rank**2 + context.rank**3 / 30) if context.marks else 0
    return solving + sum(
        context.trees.cp_time(layout, width).per_sweep(tree) for layout, width in _widths(context, count)
    )


def shaping_time(context: PlanningContext) -> float:
    """What constraints and penalties add to one round of HALS in every mode."""
    sides = enumerate(context.layout.shape)
    return context.rank * sum(context.constraints.solver(mode).entry_nanoseconds * side for mode, side in sides)


def updates_for(context: PlanningContext, *, extrapolates: bool) -> Updates:
    rank, shape = context.rank, context.layout.shape
    one_round = rank * (30 * len(shape) + (0.2 if context.marks else 0.05) * rank * sum(shape))
    one_round += shaping_time(context)
    rounds = int(min(200, max(3, _HALS_SHARE * sweep_time(context, 1) / one_round)))
    last_free = len(context.constraints.fixed) == len(context.layout.shape) - 1
    return Updates(context.constraints, extrapolates, 200 if last_free else rounds)
