"""Whether work goes to the cluster. The plan is the same either way; only the executor differs."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from arraydb_operators.cluster.shard_sizes import FAN_IN, most_shard_bytes, shard_counts
from arraydb_operators.kernels.dense.costs import product_nanoseconds
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.runtime.run import Run
from arraydb_storage.grid import Shape, ceil_div
from arraydb_storage.system.sizes import format_size

ROUND_SECONDS = 0.015
"""The time from submitting a batch of tasks to having their results."""
TASK_SECONDS = 0.0015
"""The client's and the scheduler's time for each task, which a larger cluster does not shorten."""
NETWORK_BYTES_PER_SECOND, READ_BYTES_PER_SECOND = 1e9, 2e9
_CELL_SECONDS, _TASK_BYTES = 4e-9, 500


@dataclass(frozen=True)
class Work:
    """Passes over an array, of which each worker takes a part."""

    shape: Shape
    nbytes: int
    seconds: float
    """The time that the work takes on one thread."""
    rounds: int = 1
    width: int = 0
    """How many numbers go to a shard and back for each position of each of its modes, in a sweep."""
    result_bytes: int = 0


@dataclass(frozen=True)
class Forecast:
    shards: int
    sweep_tasks: int
    sent_bytes: int
    sweep_bytes: int
    sweep_seconds: float
    """The time for scheduling and moving data in a sweep, without the arithmetic."""
    seconds: float
    local_seconds: float

    @property
    def is_quicker(self) -> bool:
        return self.seconds < self.local_seconds


def pass_seconds(cells: int, rows: int) -> float:
    """Predict one product on one thread, from the kernels' cost model, which is for two threads."""
    return 2e-9 * product_nanoseconds(cells, rows, cells)


def query_work(array: CellArray, stored_bytes: int) -> Work:
    """An aggregate is shared out by what it reads, so the result's shape does not limit the number of tasks."""
    result_bytes = 8 * array.population * len(array.types)
    cells = max(stored_bytes, result_bytes) // 8
    return Work((max(1, cells),), stored_bytes, _CELL_SECONDS * cells, result_bytes=result_bytes)


def forecast(work: Work, threads: int, most_bytes: int, local_threads: int, *, direct: bool) -> Forecast:
    """Predict the work on a cluster of so many threads.

    If `direct`, its workers read the array and need not be sent it.
    """
    counts = shard_counts(work.shape, work.nbytes, threads, most_bytes)
    shards, sent, order = prod(counts), 0 if direct else work.nbytes, max(1, len(work.shape))
    # A sweep has a round for each mode. A shard gets its rows of the other factors, and returns its own mode's.
    rows = [8 * work.width * ceil_div(side, count) for side, count in zip(work.shape, counts, strict=True)]
    sums = [count * _sum_tasks(shards // count) if shards > FAN_IN else 0 for count in counts]
    tasks = order * shards + sum(sums)
    sweep = order * shards * sum(rows) + _TASK_BYTES * tasks
    sweep_seconds = order * ROUND_SECONDS + TASK_SECONDS * tasks + sweep / NETWORK_BYTES_PER_SECOND
    busy = work.seconds + work.nbytes / READ_BYTES_PER_SECOND
    seconds = (
        busy / min(threads, shards)
        + sweep_seconds * work.rounds / order
        + (sent + work.result_bytes) / NETWORK_BYTES_PER_SECOND
    )
    return Forecast(shards, tasks, sent, sweep, sweep_seconds, seconds, busy / local_threads)


def _sum_tasks(terms: int) -> int:
    return 0 if terms == 1 else ceil_div(terms - 1, FAN_IN) + _sum_tasks(ceil_div(terms, FAN_IN))


def _forecast(work: Work, folders: frozenset[str] | None, run: Run) -> Forecast | None:
    if (cluster := run.cluster) is None or (run.distribute == "auto" and not cluster.roster.workers()):
        return None
    direct = folders is not None and cluster.roster.all_can_read(folders)
    return forecast(
        work, cluster.threads, most_shard_bytes(cluster.thread_memory, run, sent=not direct), run.threads, direct=direct
    )


def _is_brief(work: Work, run: Run) -> bool:
    """Whether the work is done here before the cluster's rounds could be, so that no forecast is needed."""
    return work.seconds / run.threads < ROUND_SECONDS * work.rounds


def _is_sent(work: Work, run: Run, get_forecast: Callable[[], Forecast | None]) -> bool:
    if run.cluster is None or run.distribute == "always":
        return run.cluster is not None
    return not _is_brief(work, run) and (found := get_forecast()) is not None and found.is_quicker


def pays(work: Work, folders: frozenset[str] | None, run: Run) -> bool:
    """Whether work goes to the cluster. `folders` are those of the plan that it reads; see `Step.folders`."""
    return _is_sent(work, run, lambda: _forecast(work, folders, run))


def draw_where(work: Work, folders: frozenset[str] | None, run: Run) -> list[str]:
    """Return EXPLAIN's lines on where work runs. One forecast gives both the choice and the numbers."""
    if (found := _forecast(work, folders, run)) is None or run.cluster is None:
        return ["runs here: the cluster has no workers"]
    times = f"predicted {found.seconds:.3g} s on the cluster, {found.local_seconds:.3g} s here"
    if not _is_sent(work, run, lambda: found):
        return [f"runs here: {times}"]
    arrival = f"{format_size(found.sent_bytes)} of chunks, once" if found.sent_bytes else "no chunks"
    rest = f"{format_size(found.sweep_bytes)} per sweep" if work.rounds > 1 else None
    rest = rest or f"{format_size(work.result_bytes + found.sweep_bytes // max(1, len(work.shape)))} of results"
    return [
        f"runs on {len(run.cluster.roster.workers())} workers, in about {found.shards} tasks a pass: {times}",
        f"expected to move: {arrival}, then {rest}",
    ]
