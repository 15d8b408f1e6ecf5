"""Choosing 2PCP's blocks, buffer and schedule from the memory limit."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import prod

from arraydb_operators.arrays.chunked import replaced
from arraydb_operators.cp.model import CpModel
from arraydb_operators.fitting.convergence import Fit, Stopping
from arraydb_operators.two_phase.data_units import Blocks, expected_swaps
from arraydb_operators.two_phase.method import TwoPhase
from arraydb_operators.two_phase.phase_one import PhaseOne
from arraydb_operators.two_phase.phase_two import PhaseTwo
from arraydb_operators.two_phase.schedules import SCHEDULES
from arraydb_storage import LimitError, QueryError
from arraydb_storage.grid import Shape, ceil_div
from arraydb_storage.system.sizes import format_size

from ...schemas import shape_text
from ..array_layout import Layout
from ..planning_context import PlanningContext

MAX_BLOCKS = 1 << 18
BLOCK_STOPPING = Stopping(1e-6, 50, relative=2e-4)
"""A block is fitted only roughly, since fitting its noise more closely would not improve the whole model."""
_COPIES = 3
"""The memory for fitting a block, with its intermediates, as a multiple of the block's size."""


def default_partitions(context: PlanningContext) -> Shape:
    """Two along each mode that is long enough, then the longest side cut until two blocks fit in memory at once.

    More blocks leave phase 2 more to hold, so the finest of these that it has room for is taken.
    """
    shape, rank = context.layout.shape, context.rank
    tried = [(1,) * len(shape), tuple(2 if side >= 4 * rank else 1 for side in shape)]
    while _task_bytes(context, sides := tuple(map(ceil_div, shape, tried[-1]))) > context.room // 2:
        longest = sides.index(max(sides))
        if context.is_sparse or sides[longest] <= 2 * rank or prod(tried[-1]) > MAX_BLOCKS // 2:
            break
        tried.append(replaced(tried[-1], longest, tried[-1][longest] + max(1, tried[-1][longest] // 8)))

    def has_room(partitions: Shape) -> bool:
        blocks = Blocks.even(shape, partitions, rank)
        return blocks.product_bytes + max(blocks.unit_bytes().values()) <= context.room

    return next(filter(has_room, reversed(tried)), tried[1])


def _task_bytes(context: PlanningContext, sides: Shape) -> int:
    return _COPIES * context.computing_itemsize * prod(sides) + 8 * 9 * context.rank * sum(sides)


class TwoPhasePlan:
    """The blocks, the buffer and the schedule. Every check is made here, before any work is done."""

    def __init__(
        self, context: PlanningContext, partitions: Shape | int | None, schedule: str | None, share: float | None
    ) -> None:
        self._context, shape = context, context.layout.shape
        if isinstance(partitions, int):
            partitions = (partitions,) * len(shape)
        partitions = default_partitions(context) if partitions is None else partitions
        if len(partitions) != len(shape):
            raise QueryError(f"blocks has {len(partitions)} entries, but the array has {len(shape)} modes")
        for mode, (count, side) in enumerate(zip(partitions, shape, strict=True)):
            if count > side:
                raise QueryError(f"mode {mode} has {side} cells, too few for {count} blocks")
        if prod(partitions) > MAX_BLOCKS:
            raise LimitError(f"{prod(partitions):,} blocks pass the limit of {MAX_BLOCKS:,}")
        self.blocks = Blocks.even(shape, partitions, context.rank)
        sizes = self.blocks.unit_bytes().values()
        self._total, self._largest = sum(sizes), max(sizes)

        room = context.room - self.blocks.product_bytes
        self.buffer = min(self._total, room) if share is None else round(share * self._total)
        if share is not None and self.buffer < self._largest:
            least = ceil_div(1000 * self._largest, self._total) / 1000
            raise LimitError(
                f"a buffer of {share:.3g} is too small for one unit ({format_size(self._largest)}); use {least} or more"
            )
        if room < max(self.buffer, self._largest):
            raise LimitError(
                f"the memory limit of {format_size(context.limit)} is too small for phase 2: its R x R matrices "
                f"take {format_size(self.blocks.product_bytes)} and the buffer "
                f"{format_size(max(self.buffer, self._largest))}; raise memory_limit, or lower blocks or buffer"
            )
        # Mode by mode converges soonest, but swaps every unit once they do not all fit.
        self.schedule = schedule or ("mode" if self.buffer >= self._total else "hilbert")
        task_bytes = _task_bytes(context, self.blocks.grid.largest)
        self._task_bytes = task_bytes if task_bytes <= context.room and not context.is_sparse else None

    def method(self, fit_block: Callable[[PlanningContext], Fit[CpModel]], start: Fit[CpModel] | None) -> TwoPhase:
        context = self._context
        one = PhaseOne(cache(lambda shape: fit_block(self.block_context(shape))), self._task_bytes)
        two = PhaseTwo(SCHEDULES[self.schedule](self.blocks.partitions), self.buffer, context.policy, context.stopping)
        return TwoPhase(self.blocks, one, two, start, context.seed)

    def block_context(self, shape: Shape) -> PlanningContext:
        context, layout = self._context, self._context.layout
        if self._task_bytes is not None:
            layout, room = Layout(shape, context.computing_itemsize), self._task_bytes // 2
        else:
            chunks = layout.chunks and tuple(map(min, layout.chunks, shape))
            nonzeros = layout.nonzeros and ceil_div(layout.nonzeros, self.blocks.grid.count)
            layout = replace(layout, shape=shape, chunks=chunks, nonzeros=nonzeros).under(context.limit)
            room = context.room
        return replace(context, layout=layout, room=room, stopping=BLOCK_STOPPING, core_starts=3, searches=False)

    def explain(self) -> list[str]:
        blocks, context = self.blocks, self._context
        schedule = SCHEDULES[self.schedule](blocks.partitions)
        iterations = max(1, min(100, context.stopping.max_iter, 20_000 // sum(blocks.partitions)))
        swaps = expected_swaps(blocks, schedule, self.buffer, context.policy, iterations)
        how = "copied to memory and fitted in parallel" if self._task_bytes else "fitted one by one, through the pool"
        return [
            f"blocks: {shape_text(blocks.partitions)}, each up to {shape_text(blocks.grid.largest)}, {how}",
            f"schedule: {self.schedule}, with {context.policy} replacement",
            f"buffer: {format_size(self.buffer)} for {format_size(self._total)} in {sum(blocks.partitions)} units",
            f"buffer need: {format_size(self._largest)} for one unit, "
            f"beside {format_size(blocks.product_bytes)} of R x R matrices",
            f"expected swaps per virtual iteration: {swaps:.3g}",
        ]
