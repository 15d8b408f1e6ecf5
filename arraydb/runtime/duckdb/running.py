"""Running one SELECT on DuckDB over streams of our rows.

DuckDB runs on a thread of its own. Whenever it wants a batch, the statement's thread computes it. So our operators keep
their run, their errors and their cancellation, and never run for two streams at once.
"""

import threading
from collections.abc import Callable, Container, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import pyarrow as pa

from arraydb_operators.relational.tables.stored_columns import DICTIONARY
from arraydb_operators.relational.tables.table import Table, batch_rows
from arraydb_operators.runtime import scratch
from arraydb_operators.runtime.run import Run
from arraydb_storage.cancel import POLL_SECONDS
from arraydb_storage.schema.types import Type

from ..resident_memory import return_free_memory
from .connection import LEAST_MEMORY, Connection, our_errors, result_batches
from .exchange import crossing_type, to_duckdb
from .instances import Resources, own_connection

_MEMORY_PER_THREAD = 96_000_000
"""With less, DuckDB's threads leave each other no room to spill."""
_UNCOUNTED_BYTES = 48_000_000
"""About what DuckDB's allocator and the batches on their way take beyond DuckDB's own limit."""
_SCRATCH_BYTES = 32_000_000
"""What the statement's thread keeps outside the pool while it computes an input."""
_JOIN_BYTES = 120_000_000
"""What a join of two tables of 1 GB needs. A frugal run gives up its margin before it gets less."""


def stream_schema(columns: Sequence[str], types: Sequence[Type], zone: str, coded: Container[int] = ()) -> pa.Schema:
    """The `coded` columns are text with a dictionary."""
    crossing = (DICTIONARY if number in coded else crossing_type(type, zone) for number, type in enumerate(types))
    return pa.schema(zip(columns, crossing, strict=True))


class Stream:
    """What DuckDB scans. It asks for a new stream at each scan, and also just to learn the schema."""

    def __init__(self, schema: pa.Schema, batches: Callable[[], Iterator[pa.RecordBatch]] = lambda: iter(())) -> None:
        self._schema, self._batches = schema, batches

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()


class _Errands:
    """Calls that DuckDB's threads hand to the statement's thread."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any]] | None] = SimpleQueue()
        self._failure: BaseException | None = None

    def ask(self, call: Callable[[], Any]) -> Any:
        return self.wait(self.send(call))

    def send(self, call: Callable[[], Any]) -> SimpleQueue[Any]:
        reply: SimpleQueue[Any] = SimpleQueue()
        self._waiting.put((call, reply))
        return reply

    def wait(self, reply: SimpleQueue[Any]) -> Any:
        while self._failure is None:
            with suppress(Empty):
                return reply.get(timeout=POLL_SECONDS)
        raise InterruptedError

    def serve(self, work: Callable[[], None], connection: Connection, run: Run) -> None:
        """Answer the calls until `work` has ended on its own thread. The first failure on either side is raised."""
        thread = threading.Thread(target=self._work, args=(work,), daemon=True)
        thread.start()
        try:
            while self._answer():
                run.check()
        except BaseException as error:
            self._failure = error
        while thread.is_alive():
            if self._failure:
                connection.interrupt()
            with suppress(KeyboardInterrupt):  # DuckDB must have stopped before its streams are closed.
                thread.join(POLL_SECONDS)
        if self._failure:
            raise self._failure

    def _answer(self) -> bool:
        try:
            errand = self._waiting.get(timeout=POLL_SECONDS)
        except Empty:
            return True
        if errand is not None:
            errand[1].put(errand[0]())
        return errand is not None

    def _work(self, work: Callable[[], None]) -> None:
        try:
            with our_errors():
                work()
        except BaseException as error:
            self._failure = self._failure or error
        self._waiting.put(None)


@contextmanager
def _memory(run: Run, frugal: bool, inputs_need_memory: bool) -> Iterator[int]:
    """Reserve DuckDB's share of the pool, and yield its whole memory limit, which leaves a margin of that share unused.

    A hash join that spills divides its rows in one pass, and pins a block for each partition. So the least memory that
    it needs grows with the square root of its size. A frugal run makes room for that with the part of the pool that
    would cache chunks, and with what the process's allocators have kept.
    """
    pool, wanted, least = run.reservation.pool, run.spare_bytes * 3 // 4, LEAST_MEMORY
    if frugal:
        margin, wanted, least = _UNCOUNTED_BYTES, pool.capacity * 7 // 8 - pool.held, _JOIN_BYTES
        scratch.release()
        pa.default_memory_pool().release_unused()
        return_free_memory()
    elif inputs_need_memory:  # They keep the rest of the working memory, so the margin comes out of DuckDB's share.
        margin = _UNCOUNTED_BYTES + _SCRATCH_BYTES
    else:
        margin = min(_UNCOUNTED_BYTES, pool.capacity // 4)
        wanted += margin
    with run.reservation.hold_up_to(max(0, wanted), "DuckDB") as granted:
        yield min(LEAST_MEMORY + granted, max(least, LEAST_MEMORY + granted - margin))


def run_query(
    sql: str,
    inputs: Mapping[str, tuple[Sequence[str], Table]],
    zone: str,
    consume: Callable[[pa.RecordBatch], None],
    width: int,
    run: Run,
    frugal: bool,
) -> None:
    """`inputs` has the columns and the rows of each name in the query. The result has `width` columns.

    A `frugal` run is slower, but fits larger queries. It leaves no working memory, so its inputs must hold Arrow.
    """
    errands = _Errands()
    with ExitStack() as held:

        def converted(table: Table, schema: pa.Schema) -> Generator[pa.RecordBatch, None, None]:
            for batch in table.arrow_batches(range(len(schema)), run):
                columns = [to_duckdb(*each, zone) for each in zip(batch.columns, table.types, strict=True)]
                yield pa.record_batch(columns, schema=schema)

        def scan(table: Table, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
            batches = errands.ask(lambda: held.enter_context(closing(converted(table, schema))))
            read = partial(next, batches, None)
            if (batch := errands.ask(read)) is None:
                return
            yield batch
            # The query wants more than a few rows, so from here on each batch is read while DuckDB works on the last.
            reply = errands.send(read)
            while (batch := errands.wait(reply)) is not None:
                reply = errands.send(read)
                yield batch

        def work() -> None:
            for batch in result_batches(connection, sql, batch_rows(width, run)):
                errands.ask(partial(consume, batch))

        memory = held.enter_context(_memory(run, frugal, not all(table.holds_arrow for _, table in inputs.values())))
        threads = 1 if frugal else max(1, min(run.threads, memory // _MEMORY_PER_THREAD))
        with our_errors():
            connection = held.enter_context(own_connection(Resources(memory, threads, run.spill_folder, zone, frugal)))
            for name, (columns, plain) in inputs.items():
                table = plain.with_dictionaries(run)
                schema = stream_schema(columns, table.types, zone, table.dictionary_columns)
                connection.register(name, Stream(schema, partial(scan, table, schema)))
        errands.serve(work, connection, run)
