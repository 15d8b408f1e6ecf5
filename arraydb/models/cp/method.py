"""The pieces of a CP fit. With holes, constraints or several starts, the starts race and ALS goes on from the best."""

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

from ..method import MethodPlanner
from ..planning_context import DEFAULT_STARTS, Situation, TreeChoice
from ..routes import Route
from .restarts import searched
from .routes import compressed_start, on_core, routes
from .sweeps import finish, shared_tree, start_bytes, sweep_time, updates_for

_SPARE_NANOSECONDS = 3e6
"""Unless a number is asked for, there are as many starts as keep a sweep of them all under this time."""
_RACE = Stopping(3e-6, 150)


def on_whole(start: Fit[CpModel]) -> Fit[CpModel]:
    """A start that knows nothing of holes is given an array without them."""

    def fit(array: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        if not array.missing:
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
        return "extrapolated ALS" if self.situation.is_general else "ALS, then Gauss-Newton if that crawls"

    def routes(self) -> Sequence[Route]:
        return routes(self.situation)

    def general_start(self, given: Fit[CpModel] | None) -> tuple[Fit[CpModel], Sequence[str]]:
        situation, updates = self.situation, updates_for(self.situation, extrapolates=not self.is_plain)
        if given is not None or self.is_plain:
            count = situation.asked_starts or 1
            start: Fit[CpModel] = _race(situation, count, updates, given)
        else:
            count = _start_count(situation)
            start = (None if situation.marks else _compressed(situation)) or _informed_race(situation, count, updates)
        return start, [f"starts: {count}"]

    def finish(self, start: Fit[CpModel]) -> Fit[CpModel]:
        situation = self.situation
        if not self.is_plain:
            return finish(situation, start)
        updates = updates_for(situation, extrapolates=False) if situation.is_general else Updates()
        return Als(self.tree().root, start, situation.stopping, updates=updates)

    def with_restarts(self, fit: Fit[CpModel], start: Fit[CpModel]) -> Fit[CpModel]:
        return searched(self.situation, fit, is_random=isinstance(start, Drawn))

    def tree(self) -> TreeChoice:
        situation, layout, rank = self.situation, self.situation.layout, self.situation.rank
        is_shared = situation.is_general if self.is_plain else situation.marks or situation.constraints
        root = shared_tree(situation) if is_shared else situation.cp_tree()
        return TreeChoice(
            root, situation.trees.cp_operations(layout.shape, rank), situation.trees.cp_time(layout, rank)
        )


def _informed_race(situation: Situation, count: int, updates: Updates) -> Starts:
    """A race on the array itself. The first start is the one that the array would get if it had no holes."""
    whole = replace(situation, marks=None, asked_starts=None, searches=False)
    informed = (_compressed(whole) if situation.constraints else None) or routes(_free(situation))[0].start
    first = on_whole(informed)
    if count == 1 and situation.marks and not situation.is_sparse:
        rough = Als(shared_tree(situation), _race(situation, 1, updates, first), _RACE, updates=updates)
        first = Reimputed(rough, informed)
    return _race(situation, count, updates, first)


def _start_count(situation: Situation) -> int:
    if situation.asked_starts:
        return situation.asked_starts
    racing = on_core(situation) if not situation.marks and compressed_start(_free(situation)) else situation
    fewest = 2 if situation.marks and situation.is_sparse else 1
    return next(
        count
        for count in range(DEFAULT_STARTS, 0, -1)
        if count == fewest or sweep_time(racing, count) <= _SPARE_NANOSECONDS
    )


def _free(situation: Situation) -> Situation:
    return replace(situation, constraints=FREE, asked_starts=None, marks=None, searches=False)


def _compressed(situation: Situation) -> Fit[CpModel] | None:
    """The starts race on a compression of the array, at a cost that does not depend on its size."""
    if (start := compressed_start(_free(situation))) is None:
        return None
    core = on_core(situation)
    race = _race(core, _start_count(situation), updates_for(core, extrapolates=True), None, situation.layout.shape)
    search = partial(searched, core, sides=situation.layout.shape if core.constraints else None)
    return replace(start, race=race, search=search)


def _race(
    situation: Situation,
    count: int,
    updates: Updates,
    informed: Fit[CpModel] | None,
    sides: tuple[int, ...] | None = None,
) -> Starts:
    rank, sides = situation.rank, sides or situation.layout.shape
    each = start_bytes(situation, sides)
    if situation.marks and each > situation.limit // 2:
        raise LimitError(f"with holes, rank {rank} needs {format_size(each)}; raise memory_limit, or lower the rank")
    together = max(1, min(count, situation.room // 2 // each))
    tree = shared_tree(replace(situation, room=max(0, situation.room - together * each)), together)
    extra = together * each if together > 1 else 0
    stopping = replace(_RACE, max_iter=min(_RACE.max_iter, situation.stopping.max_iter), tightens=True)
    return Starts(tree, rank, count, situation.seed, updates, stopping, together, extra, informed)
