"""The connection to a Dask scheduler, and the list of its current workers. Every wait has a time limit."""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import cache
from time import monotonic, sleep
from typing import Any

from arraydb_storage import ConnectionLostError, DataError, QueryError
from arraydb_storage.cancel import POLL_SECONDS, check_cancelled

CONNECT_SECONDS, ANSWER_SECONDS, EMPTY_SECONDS = 4.0, 30.0, 30.0
STALE_SECONDS = 0.5


@dataclass(frozen=True)
class Worker:
    threads: int
    memory: int | None


def _introductions() -> tuple[Callable[..., Any], Callable[[str], bool]]:
    """The functions are nested so that they are pickled by value, and run where arraydb is missing or differs."""

    def describe(dask_worker: Any = None) -> tuple[str | None, int | None]:
        import hashlib
        import importlib.util
        import pathlib

        digest, memory = hashlib.sha256(), dask_worker and dask_worker.memory_manager.memory_limit
        for package in "arraydb", "arraydb_operators", "arraydb_storage":
            if (found := importlib.util.find_spec(package)) is None or found.origin is None:
                return None, memory
            for file in sorted(pathlib.Path(found.origin).parent.rglob("*.py")):
                digest.update(file.read_bytes())
        return digest.hexdigest()[:12], memory

    def can_open(folder: str) -> bool:
        import os

        if "://" in folder:  # A bucket can be reached from anywhere.
            return True
        try:
            os.close(os.open(folder, os.O_RDONLY))
        except OSError:
            return False
        return True

    return describe, can_open


_describe, _can_open = _introductions()
_own_code = cache(lambda: _describe()[0])


class Roster:
    def __init__(self, given: Any) -> None:
        """`given` is a scheduler's address, or a `distributed.Client`, which stays its owner's to close."""
        try:
            from distributed import Client
        except ImportError:
            raise QueryError(
                "a cluster needs dask.distributed; install the extra, as in pip install '.[cluster]'"
            ) from None
        if not isinstance(given, str | Client):
            raise QueryError("cluster is a scheduler's address, such as 'tcp://host:8786', or a distributed.Client")
        self._owned = isinstance(given, str)
        try:
            dial: Any = Client
            self.client: Any = dial(given, timeout=CONNECT_SECONDS, set_as_default=False) if self._owned else given
        except (OSError, ValueError) as error:
            raise ConnectionLostError(f"cannot reach the scheduler at {given}: {error}") from None
        self.address = getattr(getattr(self.client, "scheduler", None), "address", "an unknown address")
        self._workers: dict[str, Worker] = {}
        self._readable: dict[tuple[str, str], bool] = {}
        self._asked, self._lock = -STALE_SECONDS, threading.RLock()

    def close(self) -> None:
        if self._owned:
            self.client.close(timeout=CONNECT_SECONDS)

    def workers(self, *, fresh: bool = False) -> dict[str, Worker]:
        """The current workers by their addresses. There may be none."""
        with self._lock:
            if fresh or monotonic() - self._asked > STALE_SECONDS:
                threads, known = self.ask(lambda: self.client.nthreads(asynchronous=True)), self._workers
                new = self._on_each(_describe, [each for each in threads if each not in known])
                for address, (code, _) in new.items():
                    if code != _own_code():
                        has = (
                            "no arraydb" if code is None else f"another version of arraydb ({code}, not {_own_code()})"
                        )
                        raise DataError(f"the worker at {address} has {has}; install the same one on every worker")
                known = known | {address: Worker(threads[address], each[1] or None) for address, each in new.items()}
                self._workers = {each: known[each] for each in sorted(threads) if each in known}
                self._asked = monotonic()
            return self._workers

    def some_workers(self) -> dict[str, Worker]:
        """The current workers. If there is none, wait a while, since a lost worker may be restarting."""
        deadline = monotonic() + EMPTY_SECONDS
        while not (workers := self.workers()):
            if monotonic() > deadline:
                raise ConnectionLostError(
                    f"the scheduler at {self.address} has had no worker for {EMPTY_SECONDS:.0f} s"
                )
            check_cancelled()
            sleep(POLL_SECONDS)
        return workers

    def readers(self, folders: frozenset[str]) -> list[str]:
        """The workers that can read all these folders. Folders have random names, so a match is the same array."""
        with self._lock:
            workers = self.some_workers()
            for folder in folders:
                found = self._on_each(_can_open, [w for w in workers if (w, folder) not in self._readable], folder)
                self._readable |= {(worker, folder): answer for worker, answer in found.items()}
            return [worker for worker in workers if all(self._readable.get((worker, each)) for each in folders)]

    def all_can_read(self, folders: frozenset[str]) -> bool:
        return len(self.readers(folders)) == len(self.workers())

    def running(self) -> Any:
        if self.client.status != "running":
            raise self.lost()
        return self.client

    def begin(self, request: Callable[[], Awaitable[Any]]) -> Future[Any]:
        """Start a request. Dask's own waits ignore cancellation, and never end if the scheduler hangs."""
        future: Future[Any] = Future()

        async def answer() -> None:
            try:
                future.set_result(await request())
            except BaseException as error:  # A client that closes cancels its coroutines.
                future.set_exception(error if isinstance(error, Exception) else self.lost())

        self.running().loop.add_callback(answer)
        return future

    def ask(self, request: Callable[[], Awaitable[Any]], seconds: float = ANSWER_SECONDS) -> Any:
        answer, deadline = self.begin(request), monotonic() + seconds
        while not wait([answer], POLL_SECONDS).done:
            check_cancelled()
            if monotonic() > deadline or self.client.status != "running":
                raise self.lost()
        try:
            return answer.result()
        except OSError as error:
            raise self.lost() from error

    def lost(self) -> ConnectionLostError:
        return ConnectionLostError(f"the connection to the scheduler at {self.address} was lost")

    def _on_each(self, function: Callable[..., Any], workers: list[str], *arguments: Any) -> dict[str, Any]:
        """Workers that have just gone are left out."""
        if not workers:
            return {}
        found: dict[str, Any] = self.ask(
            lambda: self.client._run(function, *arguments, workers=workers, on_error="ignore")
        )
        return found
