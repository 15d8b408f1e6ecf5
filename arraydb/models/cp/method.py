"""Assembling a CP fit.

With holes, constraints or several starts, each start sweeps briefly and ALS finishes the best.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from arraydb_operators.cp.als import Als, Updates
from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.plain_starts import Drawn
from arraydb_operators.cp.reimputed_start import Reimputed
from arraydb_operators.cp.starts import Starts
from arraydb_operators.fitting.constraints import FREE
from arraydb_operators.fitting.convergence import Fit, Fitted, Stopping
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.tensor import Tensor
from arraydb_storage import LimitError
from arraydb_storage.system.sizes import format_size

from ..hosvd_routes import Route
from ..method import MethodPlanner
from ..planning_context import DEFAULT_STARTS, PlanningContext, TreeChoice
from .restarts import searched
from .routes import compressed_start, on_core, routes
from .sweeps import finish, shaping_time, shared_tree, start_bytes, sweep_time, updates_for

_SPARE_NANOSECONDS = 3e6
"""Unless a number is asked for, there are as many starts as keep a sweep of them all under this time."""
_RACE = Stopping(3e-6, 150)


def on_filled(start: Fit[CpModel]) -> Fit[CpModel]:
    """Adapt a start that cannot handle holes, by giving it the array with its holes filled."""

    def fit(array: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        if not array.is_masked:
            return start(array, sum_of_squares, run)
        whole = start(*array.filled(sum_of_squares), run)
        return Fitted(whole.model, lead_in=whole.as_start().lead_in)

    return fit


@dataclass(frozen=True)
class CpPlanner(MethodPlanner):
    is_plain: bool = False
    """Whether the starts are random and nothing is extrapolated, as in the textbook."""

    @property
    def name(self) -> str:
        if self.is_plain:
            return "ALS"
        return "extrapolated ALS" if self.context.is_general else "ALS, then Gauss-Newton if that crawls"

    def routes(self) -> Sequence[Route]:
        return routes(self.context)

    def general_start(self, given: Fit[CpModel] | None) -> tuple[Fit[CpModel], Sequence[str]]:
        context, updates = self.context, updates_for(self.context, extrapolates=not self.is_plain)
        if given is not None or self.is_plain:
            count = context.asked_starts or 1
            race = _race(context, count, updates, given)
            is_exact = count > 1 and not context.stopping.tol
            start: Fit[CpModel] = replace(race, stopping=replace(race.stopping, tol=0)) if is_exact else race
        else:
            count = _start_count(context)
            start = (None if context.marks else _compressed(context)) or _informed_race(context, count, updates)
        return start, [f"starts: {count}"]

    def finish(self, start: Fit[CpModel]) -> Fit[CpModel]:
        context = self.context
        if not self.is_plain:
            return finish(context, start)
        updates = updates_for(context, extrapolates=False) if context.is_general else Updates()
        return Als(self.tree().root, start, context.stopping, updates=updates)

    def with_restarts(self, fit: Fit[CpModel], start: Fit[CpModel]) -> Fit[CpModel]:
        return searched(self.context, fit, is_random=isinstance(start, Drawn))

    def tree(self) -> TreeChoice:
        context, layout, rank = self.context, self.context.layout, self.context.rank
        is_shared = context.is_general if self.is_plain else context.marks or context.constraints
        root = shared_tree(context) if is_shared else context.cp_tree()
        return TreeChoice(root, context.trees.cp_operations(layout.shape, rank), context.trees.cp_time(layout, rank))


def _informed_race(context: PlanningContext, count: int, updates: Updates) -> Starts:
    """A race on the array itself. The first start is the one that the array would get if it had no holes."""
    whole = replace(context, marks=None, asked_starts=None, searches=False)
    informed = (_compressed(whole) if context.constraints else None) or routes(_free(context))[0].start
    first = on_filled(informed)
    if count == 1 and context.marks and not context.is_sparse:
        relaxed = replace(updates, constraints=context.constraints.relaxed)
        rough = Als(shared_tree(context), _race(context, 1, relaxed, first), _RACE, updates=relaxed)
        first = Reimputed(rough, informed)
    return _race(context, count, updates, first)


def _start_count(context: PlanningContext) -> int:
    if context.asked_starts:
        return context.asked_starts
    racing = on_core(context) if not context.marks and compressed_start(_free(context)) else context
    fewest = 2 if context.marks and context.is_sparse else 1
    # Two starts can still confirm each other, which costs less than a restart.
    most = min(DEFAULT_STARTS, max(2, int(_SPARE_NANOSECONDS / max(1, shaping_time(context)))))
    return next(
        count for count in range(most, 0, -1) if count == fewest or sweep_time(racing, count) <= _SPARE_NANOSECONDS
    )


def _free(context: PlanningContext) -> PlanningContext:
    return replace(context, constraints=FREE, asked_starts=None, marks=None, searches=False)


def _compressed(context: PlanningContext) -> Fit[CpModel] | None:
    """The starts race on a compression of the array, at a cost that does not depend on its size."""
    if (start := compressed_start(_free(context))) is None:
        return None
    core = on_core(context)
    race = _race(core, _start_count(context), updates_for(core, extrapolates=True), None, context.layout.shape)
    search = partial(searched, core, whole=context)
    return replace(start, race=race, search=search)


def _race(
    context: PlanningContext,
    count: int,
    updates: Updates,
    informed: Fit[CpModel] | None,
    sides: tuple[int, ...] | None = None,
) -> Starts:
    rank, sides = context.rank, sides or context.layout.shape
    each = start_bytes(context, sides)
    if context.marks and each > context.limit // 2:
        raise LimitError(f"with holes, rank {rank} needs {format_size(each)}; raise memory_limit, or lower the rank")
    together = max(1, min(count, context.room // 2 // each))
    tree = shared_tree(replace(context, room=max(0, context.room - together * each)), together)
    extra = together * each if together > 1 else 0
    stopping = replace(_RACE, max_iter=min(_RACE.max_iter, context.stopping.max_iter), tightens=True)
    return Starts(
        tree, rank, count, context.seed, updates, stopping, together, extra, informed, not context.asked_starts
    )
