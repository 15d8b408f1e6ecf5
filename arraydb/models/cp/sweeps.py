"""How CP sweeps in a given situation: the tree, the updates, their cost, and the method that finishes a fit."""

from dataclasses import replace
from functools import partial

from arraydb_operators.cp.als import Als, Updates
from arraydb_operators.cp.gauss_newton import AlsThenGaussNewton
from arraydb_operators.cp.invention import cp_may_invent
from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.step_equations import DIRECT_UNKNOWNS, INNER_STEPS
from arraydb_operators.fitting.convergence import Fit, Stopping
from arraydb_operators.fitting.least_invention import LeastInvention
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_operators.tensors.normal_equations import pair_count
from arraydb_storage.grid import Shape

from ..layout import Layout
from ..planning_context import Situation

_ROUND_NANOSECONDS = 10_000
"""Of HALS, for one component."""
_PATIENCE_WITH_HOLES = 16
"""Extrapolated ALS usually converges within this many sweeps, and Gauss-Newton's steps are then only approximate."""


def finish(situation: Situation, start: Fit[CpModel]) -> Fit[CpModel]:
    """The default method, from a start to the end."""
    fit = _least_squares(situation, start)
    if not (situation.marks and situation.avoids_invention):
        return fit
    tree = shared_tree(situation, reuse=False)

    def penalised(start: Fit[CpModel], stopping: Stopping, shrinkage: float) -> Als:
        updates = replace(updates_for(situation, extrapolates=True), shrinkage=shrinkage)
        return Als(tree, start, stopping, updates=updates)

    return LeastInvention(fit, partial(cp_may_invent, tree), penalised)


def _least_squares(situation: Situation, start: Fit[CpModel]) -> Als:
    """ALS, and then Gauss-Newton where that fits in memory. It needs free factors, and enough observed cells."""
    is_general, extra = bool(situation.marks or situation.constraints), _gauss_newton_bytes(situation)
    tree = shared_tree(situation) if is_general else situation.cp_tree()
    updates = updates_for(situation, extrapolates=True) if is_general else Updates()
    stopping = situation.stopping
    if is_general and not situation.constraints.fixed:
        stopping = replace(stopping, tightens_near_one=True)
    if situation.constraints or situation.is_scarce or extra > situation.room or len(situation.layout.shape) < 2:
        return Als(tree, start, stopping, updates=updates)
    smaller = replace(situation, room=situation.room - extra)
    if situation.marks:
        gradient_tree, patience = shared_tree(smaller, reuse=False), float(_PATIENCE_WITH_HOLES)
    else:
        gradient_tree = smaller.cp_tree(reuse=False)
        patience = 3 * gauss_newton_time(situation) / (situation.cp_sweep_time() + 100_000)
    return AlsThenGaussNewton(tree, start, stopping, gradient_tree, extra, patience, updates=updates)


def _gauss_newton_bytes(situation: Situation) -> int:
    """Beyond what ALS holds: two gradients, a trial model, the spans of a step, and the R x R matrices."""
    shape, rank = situation.layout.shape, situation.rank
    return 8 * rank * (5 * sum(shape) + len(shape) * (len(shape) + 22) * rank)


def gauss_newton_time(situation: Situation) -> float:
    order, rank = len(situation.layout.shape), situation.rank
    inner = 0 if order * rank**2 <= DIRECT_UNKNOWNS else INNER_STEPS * (20_000 + 0.8 * order * rank**3)
    return 1.3 * situation.cp_sweep_time() + 300_000 + inner


def start_bytes(situation: Situation, sides: Shape) -> int:
    """What it takes to sweep one more model, whose factors have these lengths."""
    rank = situation.rank
    row_systems = pair_count(rank) * (sum(sides) + max(sides)) + 4 * rank**2 * max(sides) if situation.marks else 0
    return 8 * (6 * rank * sum(sides) + row_systems)


def _widths(situation: Situation, count: int) -> list[tuple[Layout, int]]:
    """Each array that a sweep passes over, and the rank of its MTTKRPs."""
    marks = [(situation.marks, count * pair_count(situation.rank))] if situation.marks else []
    return [(situation.layout, count * situation.rank), *marks]


def shared_tree(situation: Situation, count: int = 1, *, reuse: bool = True) -> Node:
    """One for both arrays. The updates are made elsewhere than in a pass, which rules out slabs."""
    dense = [width for layout, width in _widths(situation, count) if layout.nonzeros is None]
    return replace(situation, layout=replace(situation.layout, missed=0.0), rank=sum(dense) or 1).cp_tree(reuse=reuse)


def sweep_time(situation: Situation, count: int = 1) -> float:
    tree, sides = shared_tree(situation, count), sum(situation.layout.shape)
    solving = count * sides * (1000 + 10 * situation.rank**2) if situation.marks else 0
    return solving + sum(
        situation.trees.cp_time(layout, width).per_sweep(tree) for layout, width in _widths(situation, count)
    )


def updates_for(situation: Situation, *, extrapolates: bool) -> Updates:
    one_round = _ROUND_NANOSECONDS * situation.rank * len(situation.layout.shape)
    rounds = int(min(200, max(3, sweep_time(situation, 1) / 2 / one_round)))
    last_free = len(situation.constraints.fixed) == len(situation.layout.shape) - 1
    return Updates(situation.constraints, extrapolates, 200 if last_free else rounds)
