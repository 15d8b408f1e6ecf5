"""Submitting tasks to a Dask cluster, and recovering when a worker is lost.

Dask schedules the tasks, and recomputes what it can. It cannot recompute data that this process sent, nor a task that
is tied to one worker's data. So each `Task` records how it was made, and is submitted again if its worker is lost.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import CancelledError as FutureCancelled
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from math import inf
from os import urandom
from time import monotonic
from typing import Any

from arraydb_storage import ConnectionLostError, Error, LimitError
from arraydb_storage.cancel import POLL_SECONDS, check_cancelled
from arraydb_storage.system.sizes import MIN_MEMORY_LIMIT

from ..runtime.run import Run
from .roster import STALE_SECONDS, Roster
from .worker import TaskResult, perform, size_of

_MOST_LOSSES, _SEND_SECONDS = 8, 600.0


@dataclass(eq=False)
class Task:
    name: str
    """A label for Dask's dashboard. Nothing else depends on it."""
    call: Callable[..., Any] | None = None
    """It takes a run on the worker, the packed `operator` if there is one, and the results of `inputs`."""
    inputs: Sequence["Task"] = ()
    operator: "Task | None" = None
    folders: frozenset[str] = frozenset()
    """The folders of the stored arrays that the call reads."""
    give: Callable[[], Any] | None = None
    """Makes the value here, to be sent to the worker, if there is no call or the worker cannot read the folders."""
    load: Counter[str] | None = None
    """For data that is to stay on one worker: how many of its kind each worker has."""
    stays: bool = False
    """Whether its result outlives the tasks that use it."""
    is_shared: bool = False
    """Whether every worker will fetch a copy of its result."""
    workers: Sequence[str] = ()
    future: Any = None
    key: str = ""
    built_on: Sequence[str] = ()

    def release(self) -> None:
        """Let Dask cancel the task, or free its result."""
        future, self.future, self.built_on = self.future, None, ()
        if future is not None:
            future.release()


_Graph = dict[str, tuple[Task, Any]]

_COMPILER_BYTES = 100_000_000
"""What LLVM takes of a worker's memory."""


class Cluster:
    def __init__(self, given: Any) -> None:
        self.roster = Roster(given)
        try:
            self.roster.workers()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.roster.close()

    @property
    def threads(self) -> int:
        return sum(each.threads for each in self.roster.some_workers().values())

    @property
    def thread_memory(self) -> float:
        """The memory of the worker thread that has the least."""
        memories = ((each.memory or inf, each.threads) for each in self.roster.some_workers().values())
        return min(max(memory / 2, memory - _COMPILER_BYTES) / threads for memory, threads in memories)

    def task_limit(self, run: Run) -> int:
        """The memory limit of one task, beside its shard."""
        return max(MIN_MEMORY_LIMIT, int(min(run.reservation.pool.capacity, self.thread_memory / 8)))

    def operator(self, operator: Any) -> tuple[Task | None, frozenset[str]]:
        """Pickle an operator as a task that others can share, and list the folders that it reads.

        The task is `None` if the operator can only run in this process.
        """
        from .pickling import pack  # It needs the cluster extra.

        if (packed := pack(operator)) is None:
            return None, frozenset()
        return Task("operator", give=lambda: packed[0], load=Counter(), is_shared=True), packed[1]

    def balance(self, tasks: Sequence[Task]) -> None:
        """Move some of the data that stays, if a worker has joined."""
        workers, load = self.roster.some_workers(), tasks[0].load
        assert load is not None
        for task in tasks:
            if task.workers and (old := task.workers[0]) in workers:
                new = self._least_loaded(load)
                if (load[new] + 1) / workers[new].threads < load[old] / workers[old].threads:
                    load[old] -= 1
                    task.workers = ()
                    task.release()
                    self._place(task)

    def start(self, tasks: Iterable[Task], run: Run) -> None:
        """Submit tasks with their inputs as one graph, which costs the scheduler far less than one task at a time."""
        from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

        graph: _Graph = {}
        for task in tasks:
            self._ensure(task, graph, run)
        if graph:
            places = {"workers": {key: task.workers for key, (task, _) in graph.items()}.get}
            layer = MaterializedLayer({key: node for key, (_, node) in graph.items()}, places)
            futures = self.roster.running().get(
                HighLevelGraph({"arraydb": layer}, {"arraydb": set()}), list(graph), sync=False
            )
            for (task, _), future in zip(graph.values(), futures, strict=True):
                task.future = future

    def gather(self, tasks: Sequence[Task], run: Run) -> list[Any]:
        client = self.roster.client
        failure: BaseException | None = None
        for _ in range(_MOST_LOSSES):
            before = self.roster.workers()  # A task may be tied to a worker that is gone by the time all are submitted.
            self.start(tasks, run)
            known, futures = {*before, *self.roster.workers()}, [task.future for task in tasks]
            answer, asked = self.roster.begin(lambda: client.gather(futures, asynchronous=True)), monotonic()  # noqa: B023
            while not wait([answer], POLL_SECONDS).done:
                check_cancelled()
                if monotonic() - asked > STALE_SECONDS and not known <= set(self.roster.workers()):
                    break
            try:
                results: list[TaskResult] = answer.result(0)
            except Error:
                raise
            except (FutureCancelled, TimeoutError, OSError) as error:
                failure = error
                self.roster.workers(fresh=True)
                continue
            except MemoryError as error:
                raise LimitError("a worker ran out of memory") from error
            except Exception as error:
                if type(error).__name__ != "KilledWorker":
                    raise Error(f"a task failed on the cluster: {error!r}") from error
                failure = error
                continue
            run.traffic.update(
                bytes_moved=sum(each.moved + size_of(each.value) for each in results),
                bytes_read_by_workers=sum(each.read for each in results),
            )
            return [each.value for each in results]
        raise ConnectionLostError(
            f"workers were lost {_MOST_LOSSES} times over one step; do they lack memory?"
        ) from failure

    def stream(self, tasks: Iterable[Task], at_once: int, run: Run) -> Generator[Any, None, None]:
        """Yield the results in order, computing one batch ahead. Results are freed afterwards unless their task
        `stays`.
        """
        rest, batches = iter(tasks), list[list[Task]]()
        try:
            while True:
                while len(batches) < 2 and (batch := list(islice(rest, at_once))):
                    batches.append(batch)
                    self.start(batch, run)
                if not batches:
                    return
                results = self.gather(batches[0], run)
                release(batches.pop(0))
                yield from results
        finally:
            release(task for batch in batches for task in batch)

    def _ensure(self, task: Task, graph: _Graph, run: Run) -> None:
        if task.key in graph:
            return
        present = self.roster.some_workers()
        alive = task.future is not None and task.future.status in ("pending", "finished", "lost")
        alive = alive and any(each in present for each in task.workers)
        if alive and task.future.status == "finished":
            return
        for _ in range(_MOST_LOSSES):
            check_cancelled()
            if task.load is not None:
                self._place(task)
            if task.give and not (task.call and task.workers[0] in self.roster.readers(task.folders)):
                if (alive and task.future.status != "lost") or self._send(task, run):
                    return
                continue
            inputs = [*filter(None, [task.operator]), *task.inputs]
            for each in inputs:
                self._ensure(each, graph, run)
            if not (alive and [each.key for each in inputs] == task.built_on):
                node = self._node(task, [each.key for each in inputs], run)
                graph[task.key] = task, node
            return
        raise ConnectionLostError("no worker stayed long enough to receive its data")

    def _place(self, task: Task) -> None:
        assert task.load is not None
        if not task.workers or task.workers[0] not in self.roster.some_workers():
            task.workers = [self._least_loaded(task.load)]
            task.load[task.workers[0]] += 1

    def _least_loaded(self, load: Counter[str]) -> str:
        workers = self.roster.some_workers()
        return min(workers, key=lambda each: (load[each] + 1) / workers[each].threads)

    def _send(self, task: Task, run: Run) -> bool:
        assert task.give
        task.release()
        made, client = TaskResult(task.give(), None), self.roster.client
        with suppress(ConnectionLostError, TimeoutError):
            (task.future,) = self.roster.ask(
                lambda: client.scatter([made], task.workers, hash=False, timeout=2, asynchronous=True), _SEND_SECONDS
            )
            task.key = task.future.key
            run.traffic["bytes_moved"] += size_of(made.value) * (len(self.roster.workers()) if task.is_shared else 1)
            return True
        self.roster.workers(fresh=True)
        return False

    def _node(self, task: Task, inputs: list[str], run: Run) -> Any:
        from dask import task_spec

        from .pickling import pack_call  # It needs the cluster extra.

        if task.load is None:
            task.workers = task.inputs[0].workers if task.inputs else self.roster.readers(task.folders)
        if not task.workers:
            raise ConnectionLostError("the workers that could read the database were lost; run the statement again")
        task.release()
        call, task.key, task.built_on = pack_call(task.call), f"arraydb_{task.name}-{urandom(16).hex()}", inputs
        run.traffic.update(bytes_moved=len(call), tasks=1)
        return task_spec.Task(task.key, perform, call, self.task_limit(run), *map(task_spec.TaskRef, inputs))


def release(tasks: Iterable[Task]) -> None:
    """Release tasks and their inputs, except for those that stay on the workers."""
    for task in tasks:
        if not task.stays:
            task.release()
            release(task.inputs)
