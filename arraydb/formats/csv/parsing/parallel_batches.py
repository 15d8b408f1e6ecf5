"""Running a function over a stream of tasks on several threads, a few tasks at a time.

CSV reading and writing both use it.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from arraydb_operators.runtime.run import Run
from arraydb_operators.runtime.threads import Out, Task

_THREAD_BYTES = 1 << 24
"""About what the allocators keep for each thread that has used Arrow, however small its tasks."""


def in_parallel_batches(
    function: Callable[[Task], Out], tasks: Iterable[Task], task_bytes: int, run: Run
) -> Iterator[Out]:
    """Yield the results in order.

    Between two batches no thread runs and no memory is held, so the caller may stop anywhere.

    The first batch is one task, which is all that a LIMIT may want.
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
        width = max(1, min(run.threads, run.spare_bytes // (2 * max(task_bytes, _THREAD_BYTES))))
