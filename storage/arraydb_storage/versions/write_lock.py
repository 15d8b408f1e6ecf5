"""The lock that gives an array one writer at a time, across threads and processes.

A single write holds one such lock, and waits for it. A transaction may hold many, and never waits. It may also hold
them for as long as its user likes, so it marks them, and a write does not wait for a marked lock for long.
"""

import os
import threading
import time
from pathlib import Path
from weakref import WeakValueDictionary

from ..cancel import check_cancelled
from ..errors import ConflictError
from ..system.files import FileLock

PATIENCE_SECONDS = 10.0
"""How long a write waits for a transaction."""
_WRITER, _TRANSACTION = "writer.lock", "transaction.lock"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.0002, 0.005
_turns = WeakValueDictionary[tuple[int, str, int], FileLock]()
"""The locks that each thread holds for a single write."""


class WriteLock:
    def __init__(self, folder: Path, name: str, *, locks: list[FileLock] | None = None) -> None:
        """Wait for the lock of the array in a folder."""
        self._locks = locks or [_wait_for(folder, name)]

    @classmethod
    def of_transaction(cls, folder: Path, name: str) -> "WriteLock":
        try:
            writer = FileLock(folder / _WRITER, wait=False, create=True)
        except BlockingIOError:
            raise ConflictError(
                f"another writer is changing '{name}'; roll back, and run the transaction again"
            ) from None
        return cls(folder, name, locks=[FileLock(folder / _TRANSACTION, create=True), writer])

    def release(self) -> None:
        for lock in self._locks:
            lock.release()

    def __enter__(self) -> "WriteLock":
        return self

    def __exit__(self, *failure: object) -> None:
        self.release()


def is_in_transaction(folder: Path) -> bool:
    return FileLock.if_free(folder / _TRANSACTION, shared=True) is None and (folder / _TRANSACTION).exists()


def _wait_for(folder: Path, name: str) -> FileLock:
    """It polls, since a transaction might take the lock from a writer that is blocked on it, and never give it back."""
    key = threading.get_ident(), folder.name, os.stat(folder).st_ino
    if (own := _turns.get(key)) and own.descriptor >= 0:  # It would wait for itself for ever.
        raise ConflictError(f"this thread is already writing '{name}'; finish that first")
    pause, deadline = _FIRST_PAUSE, time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            lock = _turns[key] = FileLock(folder / _WRITER, wait=False, create=True)
            return lock
        except BlockingIOError:
            check_cancelled()
        if not is_in_transaction(folder):
            deadline = time.monotonic() + PATIENCE_SECONDS
        elif time.monotonic() > deadline:
            raise ConflictError(f"an open transaction has changed '{name}'; try again when it has ended")
        time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
