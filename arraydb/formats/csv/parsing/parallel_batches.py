"""Running a function over a stream of tasks on several threads, a few tasks at a time.

CSV reading and writing both use it.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice, takewhile

from arraydb_operators.runtime.run import Run
from arraydb_operators.runtime.threads import Out, Task

_THREAD_BYTES = 1 << 24
"""About what the allocators keep for each thread that has used Arrow, however small its tasks."""
_FETCHED_TASKS = 8


def in_parallel_batches(
    function: Callable[[Task], Out], tasks: Iterable[Task], task_bytes: int, run: Run, each: int = 1
) -> Iterator[Out]:
    """Yield the results in order.

    Between two batches no thread runs and no memory is held, so the caller may stop anywhere.

    The first batch is one task, which is all that a LIMIT may want. Later batches have up to `each` tasks for a thread.
    """
    rest, width, results = iter(tasks), 1, list[Out]()
    while batch := list(islice(rest, width)):
        run.check()
        if len(batch) == 1:
            results.append(function(batch.pop()))
        else:
            run.map(function, batch, lambda _, result: results.append(result), task_bytes=task_bytes)
        batch.clear()
        while results:
            yield results.pop(0)
        width = max(1, min(each * run.threads, run.spare_bytes // (2 * max(task_bytes, _THREAD_BYTES))))


def fetched_in_parallel(
    function: Callable[[Task], Out], tasks: Iterable[Task], task_bytes: int, run: Run
) -> Iterator[Out]:
    """Like `in_parallel_batches`, but a thread takes its task from `tasks` only when it is ready for it.

    Reading a task then overlaps the work on the others, and few tasks are in memory at once.
    """
    rest, lock, fetched, ended = enumerate(tasks), threading.Lock(), dict[int, Task](), False

    def fetch_and_apply(number: int) -> list[Out]:
        nonlocal ended
        with lock:
            while number not in fetched and not ended:
                ended = (pair := next(rest, None)) is None
                fetched.update([pair] if pair else [])
        return [function(fetched.pop(number))] if number in fetched else []

    numbers = takewhile(lambda _: not ended, count())
    for results in in_parallel_batches(fetch_and_apply, numbers, task_bytes, run, _FETCHED_TASKS):
        yield from results
