"""Planning CP's restarts: how many spare components each has, and how many restarts time and memory allow."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf, sqrt

from arraydb_operators.cp.als import Als
from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.overfactored_start import SHRUNK_SWEEPS, Pruned, PrunedTwice, Scattered, Shrunk, Spread
from arraydb_operators.cp.surplus_rank import SurplusRank
from arraydb_operators.fitting.convergence import Fit, Fitted, Stopping
from arraydb_operators.fitting.restarts import TRUSTED_SWEEPS, Search
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.tensor import Tensor
from arraydb_storage.grid import Shape

from ..planning_context import PlanningContext
from .sweeps import finish, shared_tree, start_bytes, sweep_time, updates_for

_FEWEST_RESTARTS, _MOST_RESTARTS, _RESTARTS_NANOSECONDS = 2, 8, 20e9
"""Between these bounds, there are as many restarts as are predicted to take this time."""
_CHEAP_SWEEP_NANOSECONDS = 3e7
"""Spare components may at most double the time of a sweep that takes longer than this."""
_PROBES, _PROBING = 2, Stopping(0, 12)
"""The components and the sweeps that look for structure in a residual."""
_MILD, _STRONG, _AFTER_PRUNING = (1e-4, 0.01, 0.03, 0.01), (0.05,) * 5, (0.01,)
"""The strengths of a penalty. A mild one lets weak components appear. A strong one is needed where few cells are
observed, so that no component can grow in the holes."""


def searched(
    context: PlanningContext,
    first: Fit[CpModel],
    *,
    is_random: bool = False,
    whole: PlanningContext | None = None,
) -> Fit[CpModel]:
    """Add restarts to a fit, for when it is in doubt. For a fit to a compression, `whole` is the array's context."""
    sides = whole.layout.shape if whole and context.constraints else None  # Constraints apply to the full factors.
    lengths = sorted(side for side in context.layout.shape if side > 1)
    is_svd = len(lengths) < 3 and not (context.marks or context.constraints)
    if not context.searches or is_svd or len(lengths) < 2:
        return first
    # Above the second longest side there is no algebraic start. Sparse data's first start is overfactored already.
    is_hard = not _has_zeros(context) and (is_random or context.rank > lengths[-2])
    trusted_sweeps = inf if _has_zeros(context) else TRUSTED_SWEEPS

    def restart(best: Fitted[CpModel], number: int) -> Fit[CpModel]:
        if _has_zeros(context) and not context.constraints:
            return finish(context, sparse_start(context, [context.seed, 3, number]))
        # The penalty leaves a model from which ALS crawls, and a restart that stops short confirms nothing.
        closely = replace(context, stopping=replace(context.stopping, tightens_near_one=True))
        return finish(closely, _overfactored(context, widened(context, sides), best.estimate.fit, number, is_hard))

    def leaves_only_noise(best: Fitted[CpModel], tensor: Tensor, sum_of_squares: float, run: Run) -> bool:
        if _has_zeros(context) or context.is_scarce:
            return False
        return _surplus_rank(context, whole or context, sides)(best, tensor, sum_of_squares, run)

    most = partial(most_restarts, context, sides)
    return Search(first, restart, most, trusted_sweeps, context.asked_starts, is_hard, leaves_only_noise)


def _surplus_rank(context: PlanningContext, whole: PlanningContext, sides: Shape | None) -> SurplusRank:
    wide = widened(context, sides, _PROBES)

    def extended(base: Fitted[CpModel]) -> Fit[CpModel]:
        start = Scattered(wide.rank, [wide.seed, 4], wide.constraints.nonnegative, base)
        return Als(shared_tree(wide), start, _PROBING, updates=updates_for(wide, extrapolates=True))

    observed = whole.layout.cells * whole.observed_share
    return SurplusRank(extended, 4 * sum(whole.layout.shape) / observed, context.room - wide.room)


def most_restarts(context: PlanningContext, sides: Shape | None = None) -> int:
    time = SHRUNK_SWEEPS * (len(_STRONG) + 1) * sweep_time(widened(context, sides))
    affordable = min(_MOST_RESTARTS, int(_RESTARTS_NANOSECONDS / max(1, time)))
    return max(_FEWEST_RESTARTS, affordable, (context.asked_starts or 0) // 2)


def _overfactored(
    context: PlanningContext, wide: PlanningContext, best_fit: float, number: int, is_hard: bool
) -> Fit[CpModel]:
    def pruned(base: Fitted[CpModel] | None) -> Pruned:
        return Pruned(wide_fit(wide, best_fit, number, base), context.rank, context.room - wide.room)

    def refit(start: Fit[CpModel]) -> Shrunk:
        return _shrunk(context, start, _AFTER_PRUNING, best_fit)

    # On few cells or at too low a rank, a wide fit is always far better, so its error says nothing of the pruning.
    return PrunedTwice(pruned, refit) if is_hard and not context.is_scarce else refit(pruned(None))


def wide_fit(wide: PlanningContext, best_fit: float, number: int, base: Fitted[CpModel] | None = None) -> Fit[CpModel]:
    """The fit with spare components that the restart of this number begins with."""
    is_strong = wide.is_scarce or (wide.marks and number % 2)
    start = Scattered(wide.rank, [wide.seed, 3, number], wide.constraints.nonnegative, base)
    return _shrunk(wide, start, _STRONG if is_strong else _MILD, best_fit)


def _shrunk(context: PlanningContext, start: Fit[CpModel], strengths: Sequence[float], best_fit: float) -> Shrunk:
    """The best fit so far shows how large the components are, which the penalty must stay below."""
    signal, updates = sqrt(max(1e-6, 1 - (1 - best_fit) ** 2)), updates_for(context, extrapolates=True)
    return Shrunk(shared_tree(context), start, updates, [signal * each for each in strengths])


def widened(context: PlanningContext, sides: Shape | None = None, spare: int = 0) -> PlanningContext:
    """The context with more components, as far as memory and time allow: by default ten, or half as many again.

    Its constraints are relaxed, since a mode may be too short for more orthogonal components.
    """
    rank, longest = context.rank, max(_CHEAP_SWEEP_NANOSECONDS, 2 * sweep_time(context))
    spare, context = spare or max(10, rank // 2), replace(context, constraints=context.constraints.relaxed)
    while spare:
        wide = replace(context, rank=rank + spare)
        extra = start_bytes(wide, sides or context.layout.shape)
        if extra <= context.room // 2 and (spare == 1 or sweep_time(wide) <= longest):
            return replace(wide, room=context.room - extra)
        spare = spare * 2 // 3
    return context


def sparse_width(context: PlanningContext) -> int:
    """The components of a sparse start: twice the rank and a few more, as far as memory allows."""
    rank, order = context.rank, len(context.layout.shape)
    each = _sparse_component_bytes(context) + 8 * 8 * (2 * rank + 6) * order
    return rank + min(rank + 6, context.room * 3 // 4 // each)


def sparse_start(context: PlanningContext, seed: int | Sequence[int]) -> Fit[CpModel]:
    """Further plain sweeps would let the spare components merge with those that they are to be told apart from."""
    tree, width = context.cp_tree(), sparse_width(context)
    wide = Als(tree, Spread(tree, width, seed), Stopping(0, 1))
    return Pruned(wide, context.rank, (width - context.rank) * _sparse_component_bytes(context))


def _sparse_component_bytes(context: PlanningContext) -> int:
    return 4 * 8 * sum(context.layout.shape)


def _has_zeros(context: PlanningContext) -> bool:
    """Whether the array is sparse and its empty cells are zeros."""
    return context.is_sparse and not context.marks
