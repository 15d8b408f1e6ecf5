"""Having glibc keep the memory of freed temporaries. Mapping it anew for each chunk can triple the time of a pass."""

import ctypes
from functools import cache

import numpy as np

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _SCRATCH_BYTES = -1, -3, 1 << 24


@cache
def keep_scratch(memory_limit: int) -> None:
    """glibc keeps twice the largest block that was ever freed (mallopt(3)), so freeing one overrides no setting."""
    np.empty(min(_SCRATCH_BYTES, memory_limit // 8), np.uint8)


@cache
def keep_scratch_on_worker() -> None:
    """Dask's own setting, which has all but the smallest blocks returned at once, turns that rule off."""
    if hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.mallopt(_M_MMAP_THRESHOLD, _SCRATCH_BYTES)
        library.mallopt(_M_TRIM_THRESHOLD, 2 * _SCRATCH_BYTES)
