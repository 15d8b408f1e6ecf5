"""CP with holes, under constraints or from a number of starts: a race of starts, then ALS from the best."""

from dataclasses import replace
from functools import partial

from arraydb_operators.cp.als import Als, Updates
from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.reimputed_start import Reimputed
from arraydb_operators.cp.starts import Starts
from arraydb_operators.fitting.constraints import FREE
from arraydb_operators.fitting.convergence import Fit, Fitted, Stopping
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.tensor import Tensor
from arraydb_storage import LimitError
from arraydb_storage.system.sizes import format_size

from ..planning_context import DEFAULT_STARTS, Situation
from .automatic_method import compressed_start, on_core, routes
from .restarts import searched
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


def general(situation: Situation, given: Fit[CpModel] | None, plain: bool) -> Fit[CpModel]:
    """If it is to be `plain`, the starts are random and nothing is extrapolated."""
    updates = updates_for(situation, extrapolates=not plain)
    if given is not None or plain:
        start: Fit[CpModel] = _race(situation, start_count(situation, searches=False), updates, given)
    else:
        start = (None if situation.marks else _compressed(situation)) or _informed_race(situation, updates)
    if plain:
        return Als(shared_tree(situation), start, situation.stopping, updates=updates)
    return finish(situation, start) if given else searched(situation, finish(situation, start))


def _informed_race(situation: Situation, updates: Updates) -> Starts:
    """On the array itself. The first start is the one that the array would get if it had no holes."""
    whole, count = replace(situation, marks=None, asked_starts=None, searches=False), start_count(situation)
    informed = (_compressed(whole) if situation.constraints else None) or routes(_free(situation))[0].start
    first = on_whole(informed)
    if count == 1 and situation.marks and not situation.is_sparse:
        rough = Als(shared_tree(situation), _race(situation, 1, updates, first), _RACE, updates=updates)
        first = Reimputed(rough, informed)
    return _race(situation, count, updates, first)


def start_count(situation: Situation, *, searches: bool = True) -> int:
    """A fit that is plain or has an `init` makes no search for a start, and tries no more than it is asked to."""
    if situation.asked_starts or not searches:
        return situation.asked_starts or 1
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
    race = _race(core, start_count(situation), updates_for(core, extrapolates=True), None, situation.layout.shape)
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
