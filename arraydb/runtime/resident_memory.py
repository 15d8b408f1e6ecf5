"""Keeping the process's resident size near its memory limit.

glibc gives threads heaps of their own, as Arrow's allocator does, and keeps what they have freed. On a busy server
that comes to hundreds of MB. Under another C library this does nothing.
"""

import ctypes
import os

_M_ARENA_MAX = -8
_C = ctypes.CDLL(None)


def use_one_heap() -> None:
    """Make all threads and Arrow share one heap. Call this before pyarrow is imported."""
    if hasattr(_C, "malloc_trim"):
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        _C.mallopt(_M_ARENA_MAX, 1)


def return_free_memory() -> None:
    if hasattr(_C, "malloc_trim"):
        _C.malloc_trim(0)
