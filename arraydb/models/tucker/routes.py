"""The ways to start HOOI on an array without holes, and the predicted time of each."""

from arraydb_operators.tucker.model import model_bytes
from arraydb_operators.tucker.widened_start import WIDE_SWEEPS, Widened
from arraydb_storage.grid import Shape

from ..planning_context import Situation
from ..routes import Route, exact_hosvd, oversampled, quickest_first, randomised_hosvd


def routes(situation: Situation, ranks: Shape, may_randomise: bool = True) -> list[Route]:
    """The starts, quickest first, with the sweeps that each is taken to need."""
    tree = situation.tucker_tree(ranks)
    sweep = situation.tucker_time(ranks).per_sweep(tree)
    hosvd, time = exact_hosvd(situation, ranks)
    found = [Route(time + 2 * sweep, "HOSVD", hosvd)]
    if may_randomise and situation.is_sparse and not situation.is_small:
        found.append(_widened(situation, ranks, 2.5 * sweep))
    elif may_randomise and (randomised := randomised_hosvd(situation, ranks, oversampled(max(ranks)), tree.mode_order)):
        sketch, time = randomised
        found.append(Route(time + 2.5 * sweep, "randomised HOSVD", sketch.start))
    return quickest_first(*found)


def widths_for(situation: Situation, ranks: Shape) -> tuple[Shape, int]:
    """Oversampled ranks if there is room for them, and the bytes that they add."""
    shape = situation.layout.shape
    widths = tuple(map(min, map(oversampled, ranks), shape))
    extra = 3 * (model_bytes(widths, shape) - model_bytes(ranks, shape))
    return (widths, extra) if extra <= situation.room // 2 else (ranks, 0)


def _widened(situation: Situation, ranks: Shape, rest: float) -> Route:
    widths, extra = widths_for(situation, ranks)
    time = WIDE_SWEEPS * situation.tucker_time(widths).per_sweep(situation.tucker_tree(widths))
    start = Widened(situation.tucker_tree, ranks, widths, situation.seed, extra)
    return Route(time + rest, f"HOOI at rank {list(widths)}", start)
