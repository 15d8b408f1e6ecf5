"""Temporary pages, which are written to a temporary file only when the pool evicts them."""

import tempfile
import threading
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from xxhash import xxh3_64_intdigest

from ..errors import CorruptionError, io_errors
from ..schema.values import Values
from ..system.files import advise_reading, read_at, write_at
from .pool import Reservation


class SpillFile:
    """A set of temporary pages. Leaving the `with` block drops them from the pool and the disk."""

    def __init__(self, reservation: Reservation, folder: Path | None) -> None:
        self._reservation, self._folder = reservation, folder
        self._pages: list[SpillPage] = []
        self._end = 0
        self._allocating = threading.Lock()

    def page(self, nbytes: int) -> "SpillPage":
        """A new page. Its contents are arbitrary until it is written."""
        with self._allocating:
            self._pages.append(SpillPage(self, self._end, nbytes))
            self._end += nbytes
            return self._pages[-1]

    @cached_property
    def file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._folder, buffering=0)

    def __enter__(self) -> "SpillFile":
        return self

    def __exit__(self, *failure: object) -> None:
        self._reservation.discard(self._pages)
        if "file" in vars(self):
            self.file.close()


@dataclass(eq=False)
class SpillPage:
    spill: SpillFile
    offset: int
    nbytes: int
    checksum: int | None = None

    def store(self, frame: Values) -> None:
        with io_errors("spill to a temporary file"):
            write_at(self.spill.file.fileno(), frame.data, self.offset)
        self.checksum = xxh3_64_intdigest(frame.data)

    def load(self, frame: Values) -> int:
        if self.checksum is None:
            return 0
        with io_errors("read a temporary file"):
            complete = read_at(self.spill.file.fileno(), frame, self.offset)
        if not complete or xxh3_64_intdigest(frame.data) != self.checksum:
            raise CorruptionError("a temporary file came back damaged")
        return self.nbytes

    def prefetch(self) -> None:
        if self.checksum is not None:
            advise_reading(self.spill.file.fileno(), self.offset, self.nbytes)
