"""Getting the memory of frames from the operating system, and giving it back.

Faulting in small pages costs more than reading a cached file into them. A frame with a mapping of its own would have
small pages at both ends, or throughout if it is under 2 MiB. So where the system has huge pages, frames are cut one
after another from large mappings. An address is used only once, and a mapping goes when its last frame does.
"""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import LimitError
from ..schema.values import Values
from ..system.sizes import format_size

MAPPED_BYTES = 1 << 18
"""Smaller frames come from the heap. Larger ones are mapped, so that freeing them lowers the resident size at once."""
_HUGE_PAGE, _REGION_BYTES = 1 << 21, 1 << 27
_HAS_HUGE_PAGES = hasattr(mmap, "MADV_HUGEPAGE")


class _Region(mmap.mmap):
    """A mapping, of which the first `taken` bytes have been handed out."""

    taken = 0

    def advise(self, advice: str, start: int, nbytes: int) -> None:
        with suppress(AttributeError, OSError):
            self.madvise(getattr(mmap, advice), start, nbytes)

    def release(self, start: int, nbytes: int) -> None:
        self.advise("MADV_NOHUGEPAGE", start, nbytes)  # Otherwise Linux would in time fill the hole again.
        self.advise("MADV_DONTNEED", start, nbytes)


class Arena:
    """The source of one pool's frames. At most one huge page is resident beyond the frames that are in use."""

    def __init__(self, capacity: int) -> None:
        self._region_bytes = _rounded(min(capacity, _REGION_BYTES), _HUGE_PAGE) if _HAS_HUGE_PAGES else 0
        self._region: _Region | None = None

    def allocate(self, nbytes: int) -> Values:
        if nbytes < MAPPED_BYTES:
            return np.empty(nbytes, np.uint8)
        size, region = _rounded(nbytes, mmap.PAGESIZE), self._region
        if size > self._region_bytes:
            region = _new_region(size)
        elif region is None or region.taken + size > len(region):
            if region is not None and region.taken < len(region):
                region.release(region.taken, len(region) - region.taken)
            region = self._region = _new_region(self._region_bytes)
        region.taken += size
        return np.ndarray(nbytes, np.uint8, region, region.taken - size)

    def free(self, memory: Values) -> None:
        """Give back what `allocate` returned. Its contents are lost."""
        region: Any = memory.base
        if region is not None:
            region.release(memory.ctypes.data - np.frombuffer(region, np.uint8).ctypes.data, memory.size)


def _rounded(nbytes: int, unit: int) -> int:
    return nbytes + -nbytes % unit


def _new_region(nbytes: int) -> _Region:
    try:
        region = _Region(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise LimitError(f"the machine refused {format_size(nbytes)} of memory; lower memory_limit") from error
    region.advise("MADV_HUGEPAGE", 0, nbytes)
    return region
