"""The ways to start HOOI on an array without holes, and the predicted time of each."""

from arraydb_operators.tucker.model import model_bytes
from arraydb_operators.tucker.widened_start import WIDE_SWEEPS, Widened
from arraydb_storage.grid import Shape

from ..hosvd_routes import Route, exact_hosvd, oversampled, quickest_first, randomised_hosvd
from ..planning_context import PlanningContext

_QUICK_NANOSECONDS = 1e7
"""An HOSVD of a sparse array that takes less than this is not worth replacing by a random start, which is rougher."""
_SWEEPS_AT_RISK, _MOST_RISK_NANOSECONDS = 8, 12e6
"""Where the singular values have no gap at the ranks, a sketch can need this many more sweeps than the HOSVD. Where
they have one, the sketch is several times as quick. So the HOSVD is preferred as long as it costs little time."""


def routes(context: PlanningContext, ranks: Shape, may_randomise: bool = True) -> list[Route]:
    """The starts, quickest first, with the sweeps that each is taken to need."""
    tree = context.tucker_tree(ranks)
    sweep = context.tucker_time(ranks).per_sweep(tree)
    hosvd, time = exact_hosvd(context, ranks)
    found = [Route(time + 2 * sweep, "HOSVD", hosvd)]
    if may_randomise and context.is_sparse and not context.is_small:
        if time > _QUICK_NANOSECONDS:
            found.append(_widened(context, ranks, 2.5 * sweep))
    elif may_randomise and (randomised := randomised_hosvd(context, ranks, oversampled(max(ranks)), tree.mode_order)):
        sketch, time = randomised
        risk = min(_SWEEPS_AT_RISK * sweep, _MOST_RISK_NANOSECONDS)
        found.append(Route(time + 2.5 * sweep + risk, "randomised HOSVD", sketch.start))
    return quickest_first(*found)


def widths_for(context: PlanningContext, ranks: Shape) -> tuple[Shape, int]:
    """Oversampled ranks if there is room for them, and the bytes that they add."""
    shape = context.layout.shape
    widths = tuple(map(min, map(oversampled, ranks), shape))
    extra = 3 * (model_bytes(widths, shape) - model_bytes(ranks, shape))
    return (widths, extra) if extra <= context.room // 2 else (ranks, 0)


def _widened(context: PlanningContext, ranks: Shape, rest: float) -> Route:
    widths, extra = widths_for(context, ranks)
    time = WIDE_SWEEPS * context.tucker_time(widths).per_sweep(context.tucker_tree(widths))
    start = Widened(context.tucker_tree, ranks, widths, context.seed, extra)
    return Route(time + rest, f"HOOI at rank {list(widths)}", start)
