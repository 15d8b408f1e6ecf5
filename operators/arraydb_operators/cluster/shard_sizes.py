"""How many shards an array is cut into, and how large they may be."""

from math import isqrt

from arraydb_storage.grid import Shape, ceil_div

from ..arrays.chunked import Modes
from ..runtime.run import Run

FAN_IN = 8
"""How many terms one task adds up."""
_SENT_BYTES, _MOST_BYTES = 1 << 29, 1 << 32
_BYTES_PER_TASK_TIME = 20_000_000
"""The bytes that a worker can sweep in the time that the scheduler needs for one shard's tasks."""


def most_shard_bytes(thread_memory: float, run: Run, *, sent: bool) -> int:
    """The largest allowed shard. One that is `sent` from this process must also fit in its memory."""
    most = min(_SENT_BYTES, run.spare_bytes / 2) if sent else _MOST_BYTES
    return max(1, int(min(most, thread_memory / 10)))


def shard_counts(shape: Shape, nbytes: int, threads: int, most_bytes: int, uncut: Modes = ()) -> Shape:
    """How many parts each mode is cut into.

    Every thread gets the same number of shards, and at least two, so that a worker that joins can take some over. On a
    cluster that is large for the array there are fewer, since each task takes some of the scheduler's time. They are
    near cubes, which need the least of the factors.

    >>> shard_counts((600, 600, 600), 2 * 10**9, 3, 2**29)
    (3, 2, 1)
    """
    needed, worthwhile = ceil_div(nbytes, most_bytes), max(16, isqrt(nbytes // _BYTES_PER_TASK_TIME))
    left, primes = threads * max(2, ceil_div(needed, threads)), []
    if max(needed, worthwhile) < threads:
        left = 1 << (max(needed, worthwhile) - 1).bit_length()
    for prime in range(2, left + 1):
        while left % prime == 0:
            primes.append(prime)
            left //= prime
    counts = [1] * len(shape)
    for prime in reversed(primes):
        if modes := [mode for mode in range(len(shape)) if mode not in uncut and counts[mode] < shape[mode]]:
            mode = max(modes, key=lambda mode: shape[mode] / counts[mode])
            counts[mode] = min(shape[mode], counts[mode] * prime)
    return tuple(counts)
