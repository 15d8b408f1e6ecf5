"""The ways to start an unconstrained CP fit of an array without holes, and the predicted time of each."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from math import prod

from arraydb_operators.arrays.chunked import other_modes
from arraydb_operators.cp.compressed_start import Compressed, Refine
from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.overfactored_start import ORTHOGONAL_SWEEPS
from arraydb_operators.cp.plain_starts import Drawn
from arraydb_operators.cp.rank_one_start import Dominant
from arraydb_operators.fitting.convergence import Fit, Stopping
from arraydb_operators.tucker.hooi import Hooi
from arraydb_operators.tucker.model import TuckerModel
from arraydb_storage import Error
from arraydb_storage.grid import Shape

from ...schemas import shape_text
from ..array_layout import Layout
from ..hosvd_routes import Route, exact_hosvd, oversampled, quickest_first, randomised_hosvd
from ..planning_context import PlanningContext
from .restarts import searched, sparse_start, sparse_width
from .sweeps import finish, gauss_newton_time
from .two_phase import TwoPhasePlan

_SWEEPS_FROM_RANDOM, _SWEEPS_FROM_ALGEBRAIC, _SWEEPS_FROM_NEAR = 50, 10, 3
"""The sweeps that a fit is assumed to need after each kind of start."""
_SKETCH_NANOSECONDS = 400_000
"""What the extra steps of a randomised HOSVD cost at any size."""
_CORE_COPIES = 6
_FREE_CELLS = 1 << 15
"""A sweep of a core up to this size is mostly overhead, so nothing is gained by truncating it."""
_TINY_CELLS = 4096
"""Up to this many cells the user expects an answer at once, so each start has fewer sweeps."""


def fit_block(context: PlanningContext) -> Fit[CpModel]:
    """How 2PCP fits one block."""
    return finish(context, routes(context)[0].start)


@lru_cache(64)
def routes(context: PlanningContext) -> list[Route]:
    """The starts that are possible, quickest first."""
    if context.is_sparse:
        return [_overfactored(context)]
    direct = Route(_SWEEPS_FROM_RANDOM * context.cp_sweep_time(), "a random start", Drawn(context.rank, context.seed))
    found = quickest_first(*_compressed(context), *_two_phase(context), direct)
    if context.rank == 1:
        dominant = Dominant(context.cp_tree(reuse=False), context.seed, found[0].start)
        found.insert(0, Route(_SWEEPS_FROM_NEAR * context.cp_sweep_time(), "the dominant component", dominant))
    return found


def compressed_start(context: PlanningContext) -> Compressed | None:
    """The quickest start, if it is one that fits CP to a Tucker core."""
    best = next((route.start for route in routes(context) if not isinstance(route.start, Dominant)), None)
    return best if isinstance(best, Compressed) and best.fit_core else None


def _overfactored(context: PlanningContext) -> Route:
    """The start for sparse data, where a Tucker core would cost R^(N-1) per non-zero."""
    rank, width = context.rank, sparse_width(context)
    wide = replace(context, rank=width).cp_sweep_time()
    time = (ORTHOGONAL_SWEEPS + 1) * wide + _SWEEPS_FROM_ALGEBRAIC * context.cp_sweep_time()
    return Route(time, f"the best {rank} of {width} components", sparse_start(context, context.seed))


def _compressed(context: PlanningContext) -> Iterator[Route]:
    layout, rank, sweep = context.layout, context.rank, context.cp_sweep_time()
    ranks = _core_shape(context)
    if len(ranks) < 2 or _CORE_COPIES * 8 * prod(ranks) > context.room:
        return
    core = on_core(context)
    # The cheaper the core is beside the array, the more closely it is fitted.
    ease, tiny = min(1.0, gauss_newton_time(core) / sweep), layout.cells <= _TINY_CELLS
    rough = Stopping(3e-6 * ease, 25 if tiny else 60, context.stopping.relative * ease)
    close = replace(rough, tol=(context.stopping.tol or 1e-8) / 4 * ease, max_iter=300)

    def fit_core(start: Fit[CpModel], to_the_end: bool) -> Fit[CpModel]:
        return finish(replace(core, stopping=close if to_the_end else rough), start)

    compressing, compress, refine, gain = _compression(context, ranks)
    if prod(ranks) <= max(layout.cells // 4, _FREE_CELLS):
        agreement = 4e-4 if tiny else 10 * rough.tol
        search = partial(searched, replace(core, stopping=close), whole=context)
        start = Compressed(rank, context.seed, compress, refine, gain, fit_core, search, context.core_starts, agreement)
        rest = _SWEEPS_FROM_ALGEBRAIC * core.cp_sweep_time() + _SWEEPS_FROM_NEAR * sweep
        yield Route(compressing + rest, f"compression to {shape_text(ranks)}", start)
    elif sorted(ranks)[-2] >= rank:
        start = Compressed(rank, context.seed, compress, refine, gain, None)
        yield Route(compressing + _SWEEPS_FROM_ALGEBRAIC * sweep, "an algebraic start", start)


def on_core(context: PlanningContext) -> PlanningContext:
    """The context of a fit to the core of the array's compression."""
    layout = Layout(_core_shape(context), 8)
    return replace(context, layout=layout, tree="optimal", room=context.room // 2, device_room=None)


def _core_shape(context: PlanningContext) -> Shape:
    """Spare directions are given up where they would leave the core large, and added where they cost nothing."""
    shape, cells, rank = context.layout.shape, context.layout.cells, context.rank
    most = min(cells // 16, context.room // (8 * _CORE_COPIES))
    widths = [(oversampled(rank), most), (rank + 1, most), (rank, cells)]
    if context.is_small and rank > 1:
        free = min(_FREE_CELLS, context.room // (8 * _CORE_COPIES))
        widths[:0] = [(cells, free), *((width, min(free, 4096)) for width in (32, 16, 8) if width > widths[0][0])]
    cores = ((tuple(min(side, cells // side, width) for side in shape), limit) for width, limit in widths)
    return next(core for core, limit in cores if prod(core) <= limit)


def _compression(context: PlanningContext, ranks: Shape) -> tuple[float, Fit[TuckerModel], Refine | None, float]:
    """The quicker of the exact and the randomised HOSVD, as its time, its method, its refinement and its noise gain."""
    shape, (hosvd, exact) = context.layout.shape, exact_hosvd(context, ranks)
    longest_first = tuple(sorted(range(len(shape)), key=lambda mode: -shape[mode]))
    if found := randomised_hosvd(context, ranks, oversampled(context.rank), longest_first):
        sketch, randomised = found
        summed, time = other_modes(len(shape), sketch.kept), context.tucker_time(ranks)
        gain = prod(shape[mode] for mode in summed) / sketch.width
        randomised += time.from_root(summed)
        if gain > 1000:  # So few sums of so many cells will need refining.
            randomised += time.per_sweep(context.tucker_tree(ranks))
        if randomised + _SKETCH_NANOSECONDS < exact:
            return randomised, sketch, partial(Hooi, context.tucker_tree, stopping=Stopping(0, 1)), gain
    return exact, hosvd, None, 0.0


def _two_phase(context: PlanningContext) -> Iterator[Route]:
    """2PCP pays only where sweeps wait for the disk, and each block is large enough to show every component."""
    if not context.layout.missed:
        return
    try:
        plan = TwoPhasePlan(context, None, None, None)
    except Error:
        return
    block = plan.block_context(plan.blocks.grid.largest)
    sides = zip(block.layout.shape, context.layout.shape, strict=True)
    if not block.layout.missed and all(side >= min(length, 2 * context.rank) for side, length in sides):
        phase_one = context.layout.read_nanoseconds + plan.blocks.grid.count * routes(block)[0].nanoseconds
        total = phase_one + 2 * _SWEEPS_FROM_NEAR * context.cp_sweep_time()
        yield Route(total, f"2PCP on {shape_text(plan.blocks.partitions)} blocks", plan.method(fit_block, None))
