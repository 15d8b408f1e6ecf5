"""CP with holes, under constraints or from a number of starts: a race of starts, then ALS from the best."""

from dataclasses import replace

from arraydb_operators.chunked import ChunkedArray
from arraydb_operators.constraints import FREE
from arraydb_operators.convergence import UNKNOWN, Fit, Fitted, Stopping
from arraydb_operators.cp.als import Als, Updates
from arraydb_operators.cp.equations import pair_count
from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.reimputed import Reimputed
from arraydb_operators.cp.starts import Starts
from arraydb_operators.holes.holed import Holed
from arraydb_operators.run import Run
from arraydb_operators.tensor.tree import Node
from arraydb_storage import LimitError
from arraydb_storage.memory import format_size

from .costs import CpTime, Layout
from .cp_auto import compressed_start, finish, on_core, routes
from .situation import DEFAULT_STARTS, Situation

_SPARE_NANOSECONDS = 3e6
"""Unless a number is asked for, there are as many starts as keep a sweep of them all under this time."""
_RACE = Stopping(3e-6, 150)
_ROUND_NANOSECONDS = 10_000
"""Of HALS, for one component."""


def on_whole(start: Fit[CpModel]) -> Fit[CpModel]:
    """A start that knows nothing of holes is given an array without them."""

    def fit(array: ChunkedArray, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        if not isinstance(array, Holed):
            return start(array, sum_of_squares, run)
        filled = array.filled()
        more = 0 if filled is array.zeros else array.mean**2 * (array.cells - array.count)
        return replace(start(filled, sum_of_squares + more, run), estimate=UNKNOWN, rivals=[])

    return fit


def general(situation: Situation, given: Fit[CpModel] | None, plain: bool) -> Als:
    """If it is to be `plain`, the starts are random and nothing is extrapolated."""
    updates = _updates(situation, not plain)
    if given is not None or plain:
        start: Fit[CpModel] = _race(situation, start_count(situation, searches=False), updates, given)
    else:
        start = (None if situation.marks else _compressed(situation)) or _informed_race(situation, updates)
    if not (plain or situation.marks or situation.constraints):
        return finish(situation, start)
    return Als(_tree(situation, 1), start, situation.stopping, updates=updates)


def _informed_race(situation: Situation, updates: Updates) -> Starts:
    """On the array itself. The first start is the one that the array would get if it had no holes."""
    whole, count = replace(situation, marks=None, asked_starts=None), start_count(situation)
    informed = (_compressed(whole) if situation.constraints else None) or routes(_free(situation))[0].start
    first = on_whole(informed)
    if count == 1 and situation.marks and not situation.is_sparse:
        rough = Als(_tree(situation, 1), _race(situation, 1, updates, first), _RACE, updates=updates)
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
        if count == fewest or _sweep_time(racing, count) <= _SPARE_NANOSECONDS
    )


def _free(situation: Situation) -> Situation:
    return replace(situation, constraints=FREE, asked_starts=None, marks=None)


def _compressed(situation: Situation) -> Fit[CpModel] | None:
    """The starts race on a compression of the array, at a cost that does not depend on its size."""
    if (start := compressed_start(_free(situation))) is None:
        return None
    core = on_core(situation)
    race = _race(core, start_count(situation), _updates(core, True), None, situation.layout.shape)
    return replace(start, race=race)


def _race(
    situation: Situation,
    count: int,
    updates: Updates,
    informed: Fit[CpModel] | None,
    sides: tuple[int, ...] | None = None,
) -> Starts:
    rank, sides = situation.rank, sides or situation.layout.shape
    each = 8 * rank * 6 * sum(sides)
    if situation.marks:
        each += 8 * (pair_count(rank) * (sum(sides) + max(sides)) + 4 * rank**2 * max(sides))
        if each > situation.limit // 2:
            raise LimitError(
                f"with holes, rank {rank} needs {format_size(each)}; raise memory_limit, or lower the rank"
            )
    together = max(1, min(count, situation.room // 2 // each))
    tree = _tree(replace(situation, room=max(0, situation.room - together * each)), together)
    extra = together * each if together > 1 else 0
    stopping = replace(_RACE, max_iter=min(_RACE.max_iter, situation.stopping.max_iter), tightens=True)
    return Starts(tree, rank, count, situation.seed, updates, stopping, together, extra, informed)


def _widths(situation: Situation, count: int) -> list[tuple[Layout, int]]:
    """Each array that a sweep passes over, and the rank of its MTTKRPs."""
    marks = [(situation.marks, count * pair_count(situation.rank))] if situation.marks else []
    return [(situation.layout, count * situation.rank), *marks]


def _tree(situation: Situation, count: int) -> Node:
    """One for both arrays. The updates are made elsewhere than in a pass, which rules out slabs."""
    dense = [width for layout, width in _widths(situation, count) if layout.nonzeros is None]
    return replace(situation, layout=replace(situation.layout, missed=0.0), rank=sum(dense) or 1).cp_tree()


def _sweep_time(situation: Situation, count: int) -> float:
    tree, sides = _tree(situation, count), sum(situation.layout.shape)
    solving = count * sides * (1000 + 10 * situation.rank**2) if situation.marks else 0
    return solving + sum(CpTime(layout, width).per_sweep(tree) for layout, width in _widths(situation, count))


def _updates(situation: Situation, extrapolates: bool) -> Updates:
    one_round = _ROUND_NANOSECONDS * situation.rank * len(situation.layout.shape)
    rounds = int(min(200, max(3, _sweep_time(situation, 1) / 2 / one_round)))
    last_free = len(situation.constraints.fixed) == len(situation.layout.shape) - 1
    return Updates(situation.constraints, extrapolates, 200 if last_free else rounds)
