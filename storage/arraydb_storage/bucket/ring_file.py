"""A temporary file of bounded size, in which new bytes overwrite the oldest."""

import errno
import os
import shutil
import tempfile
from functools import cached_property
from pathlib import Path

from ..errors import io_errors
from ..system.files import read_into, temporary_descriptor, write_at


class RingFile:
    """One thread appends, and any may read. A position counts all the bytes ever appended, so it is never reused.

    It takes at most `most` bytes, and at most half of what the disk has free.
    """

    def __init__(self, folder: Path | None, most: int) -> None:
        self.folder, self.most, self._end = folder, most, 0

    @cached_property
    def _capacity(self) -> int:
        return max(1, min(self.most, shutil.disk_usage(self.folder or tempfile.gettempdir()).free // 2))

    @cached_property
    def _descriptor(self) -> int:
        return temporary_descriptor(self, self.folder)

    def append(self, data: bytes) -> int:
        with io_errors("keep a download in a temporary file"):
            if len(data) > self._capacity // 4:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            room = self._capacity - self._end % self._capacity
            position = self._end + (room if len(data) > room else 0)
            self._end = position + len(data)  # First, so that a reader of what is overwritten finds out.
            write_at(self._descriptor, data, position % self._capacity)
        return position

    def holds(self, position: int) -> bool:
        return position >= self._end - self._capacity

    def read(self, into: memoryview, position: int, skipped: int = 0) -> bool:
        """Read what was appended at `position`, from `skipped` bytes on. Return whether it was still there."""
        with io_errors("read a temporary file"):
            return read_into(self._descriptor, into, position % self._capacity + skipped) and self.holds(position)
