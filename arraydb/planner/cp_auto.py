"""`method => 'auto'` for CP: the start that is predicted to finish soonest, then ALS and Gauss-Newton to the end."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import NamedTuple

from arraydb_operators.chunked import other_modes
from arraydb_operators.convergence import Fit, Stopping
from arraydb_operators.cp.als import Als
from arraydb_operators.cp.compressed import Compressed, Refine
from arraydb_operators.cp.gauss_newton import AlsThenGaussNewton
from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.start import Drawn
from arraydb_operators.tucker.hooi import Hooi
from arraydb_operators.tucker.hosvd import Hosvd
from arraydb_operators.tucker.model import TuckerModel
from arraydb_storage import Error
from arraydb_storage.grid import Shape

from .costs import Layout
from .plans import shape_text
from .situation import Situation, oversampled
from .trees import mask_of
from .two_phase import TwoPhasePlan

_SWEEPS_FROM_RANDOM, _SWEEPS_FROM_ALGEBRAIC, _SWEEPS_FROM_NEAR = 50, 10, 3
"""What a fit is taken to need."""
_TINY_CELLS = 4096
"""Up to here a sweep of the array costs no more than one of a core: it is all overhead."""


class Route(NamedTuple):
    nanoseconds: float
    name: str
    start: Fit[CpModel]


def gauss_newton_bytes(situation: Situation) -> int:
    """Beyond what ALS holds: two gradients, a trial model, the spans of a step, and the R x R matrices."""
    shape, rank = situation.layout.shape, situation.rank
    return 8 * rank * (5 * sum(shape) + len(shape) * (len(shape) + 22) * rank)


def finish(situation: Situation, start: Fit[CpModel]) -> Als:
    extra = gauss_newton_bytes(situation)
    if extra > situation.room or len(situation.layout.shape) < 2:
        return Als(situation.cp_tree(), start, situation.stopping)
    gradient_tree = replace(situation, room=situation.room - extra).cp_tree(reuse=False)
    return AlsThenGaussNewton(situation.cp_tree(), start, situation.stopping, gradient_tree, extra)


def automatic(situation: Situation) -> Als:
    return finish(situation, routes(situation)[0].start)


@lru_cache(64)
def routes(situation: Situation) -> list[Route]:
    """Quickest first."""
    direct = Route(
        _SWEEPS_FROM_RANDOM * situation.cp_sweep_time(), "a random start", Drawn(situation.rank, situation.seed)
    )
    return sorted([*_compressed(situation), *_two_phase(situation), direct], key=lambda route: route.nanoseconds)


def _compressed(situation: Situation) -> Iterator[Route]:
    layout, rank, sweep = situation.layout, situation.rank, situation.cp_sweep_time()
    # Spare directions are given up where they would leave the core nearly as large as the array.
    for width in (oversampled(rank), rank + 1, rank):
        ranks = tuple(min(side, layout.cells // side, width) for side in layout.shape)
        if (fits := 6 * 8 * prod(ranks) <= situation.room) and prod(ranks) <= layout.cells // 16:
            break
    if len(ranks) < 2 or not fits:
        return
    stopping = Stopping(situation.stopping.tol / 10 or 1e-8, 200)
    on_core = replace(situation, layout=Layout(ranks, 8), tree="optimal", stopping=stopping, room=situation.room // 2)
    compressing, compress, refine, gain = _compression(situation, ranks)
    if prod(ranks) <= layout.cells // 4 and layout.cells > _TINY_CELLS:
        start = Compressed(rank, situation.seed, compress, refine, gain, partial(finish, on_core), situation.starts)
        rest = _SWEEPS_FROM_ALGEBRAIC * on_core.cp_sweep_time() + _SWEEPS_FROM_NEAR * sweep
        yield Route(compressing + rest, f"compression to {shape_text(ranks)}", start)
    elif sorted(ranks)[-2] >= rank:
        start = Compressed(rank, situation.seed, compress, refine, gain, None, 1)
        yield Route(compressing + _SWEEPS_FROM_ALGEBRAIC * sweep, "an algebraic start", start)


def _compression(situation: Situation, ranks: Shape) -> tuple[float, Fit[TuckerModel], Refine | None, float]:
    """The quicker of the exact and the randomised HOSVD: its time, itself, its refinement and its noise gain."""
    shape, exact = situation.layout.shape, situation.hosvd_time(ranks)
    longest_first = tuple(sorted(range(len(shape)), key=lambda mode: -shape[mode]))
    if not situation.is_small and (sketch := situation.sketch(ranks, oversampled(situation.rank), longest_first)):
        summed, time = other_modes(len(shape), sketch.kept), situation.tucker_time(ranks)
        if (randomised := situation.sketch_time(sketch) + time.edge(time.root, mask_of(summed))) < exact:
            refine = partial(Hooi, situation.tucker_tree, stopping=Stopping(0, 1))
            return randomised, sketch, refine, prod(shape[mode] for mode in summed) / sketch.width
    return exact, Hosvd(ranks, 0.0), None, 0.0


def _two_phase(situation: Situation) -> Iterator[Route]:
    """Worth a thought only where sweeps wait for the disk, and each block is large enough to show every component."""
    if not situation.layout.missed:
        return
    try:
        plan = TwoPhasePlan(situation, None, None, None)
    except Error:
        return
    block = plan.block_situation(plan.blocks.grid.largest)
    sides = zip(block.layout.shape, situation.layout.shape, strict=True)
    if not block.layout.missed and all(side >= min(length, 2 * situation.rank) for side, length in sides):
        phase_one = situation.layout.read_nanoseconds + plan.blocks.grid.count * routes(block)[0].nanoseconds
        total = phase_one + 2 * _SWEEPS_FROM_NEAR * situation.cp_sweep_time()
        yield Route(total, f"2PCP on {shape_text(plan.blocks.partitions)} blocks", plan.method(automatic, None))
