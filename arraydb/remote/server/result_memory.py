"""The memory budget for a server's half-read results, which keep rows that they have computed but not yet sent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from arraydb_storage import BufferPool

_SHARE_OF_POOL, _SHARE_OF_FREE = 16, 4
_LEAST_BYTES = 1 << 17
_taken: ContextVar[int] = ContextVar("taken", default=0)


class ResultMemory:
    """Each new result gets at most a quarter of what the others have left, and computes smaller batches if it must."""

    def __init__(self, pool: BufferPool, close_idle: Callable[[], None]) -> None:
        self._pool, self._close_idle = pool.share(pool.capacity // _SHARE_OF_POOL, close_idle), close_idle

    @contextmanager
    def in_room(self, nbytes: int) -> Iterator[None]:
        """Results that open inside the block use room that the caller has taken already."""
        token = _taken.set(nbytes)
        try:
            yield
        finally:
            _taken.reset(token)

    @contextmanager
    def room(self, wanted: int) -> Iterator[int]:
        if taken := _taken.get():
            yield min(wanted, taken)
            return
        if self._free < self._pool.capacity // _SHARE_OF_FREE:
            self._close_idle()
        asked = min(wanted, max(_LEAST_BYTES, self._free // _SHARE_OF_FREE), max(0, self._free))
        with self._pool.reserve().hold_up_to(asked, "a half-read result") as granted:
            yield max(granted, _LEAST_BYTES)

    @property
    def _free(self) -> int:
        return self._pool.capacity - self._pool.held
