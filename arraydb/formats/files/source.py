"""Input files, a temporary file for readers, and turning libraries' failures into our errors."""

import gzip
import os
import stat
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, TextIO, TypeVar

from arraydb_operators.runtime.run import Run
from arraydb_operators.runtime.threads import Abandoned
from arraydb_storage import DataError, Error, InputOutputError, LimitError, Page, QueryError
from arraydb_storage.errors import io_errors
from arraydb_storage.system.files import opened, read_into, temporary_descriptor, write_at

from .paths import is_gzip

_Contents = TypeVar("_Contents")
Fill = Callable[[memoryview, int], bool]
"""Fills a buffer from an offset in a file, and returns `False` if the file ends first."""


@contextmanager
def failures(verb: str, path: str) -> Iterator[None]:
    """Turn any exception inside the block into one of our errors, with a message that names the file."""
    lead = f"cannot {verb} '{path}'"
    try:
        yield
    except (DataError, QueryError, LimitError) as error:
        if f"'{path}'" in str(error):
            raise
        raise type(error)(f"{lead}: {error}") from error
    except (Error, Abandoned):
        raise
    except MemoryError as error:
        raise LimitError(f"{lead}: it does not fit in memory") from error
    except Exception as error:  # A library fails on a damaged file in more ways than it documents.
        if isinstance(error, OSError) and (error.errno or 0) > 0:
            raise InputOutputError(f"{lead}: {os.strerror(error.errno or 0)}") from error
        cause = str(error).strip() or type(error).__name__
        if verb == "write":
            raise InputOutputError(f"{lead}: {cause}") from error
        raise DataError(f"{lead}: it is damaged, cut off or in another format ({cause[:200]})") from error


class File:
    """Bytes that can be read at any offset."""

    def descriptor(self) -> AbstractContextManager[int]:
        raise NotImplementedError

    @contextmanager
    def reader(self) -> Iterator[Fill]:
        with self.descriptor() as descriptor:
            yield partial(read_into, descriptor)

    def downloads(self, spans: Iterable[tuple[int, int]]) -> Iterable[Page]:
        """What must be downloaded to read at some offsets and lengths. For a local file, nothing."""
        return ()


class Scratch(File):
    """A temporary file for values that cannot be read a box at a time from their own file.

    Only one thread may append.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._end = folder, 0

    @cached_property
    def _descriptor(self) -> int:
        return temporary_descriptor(self, self._folder)

    def append(self, pieces: Iterable[bytes | memoryview]) -> int:
        """Write the pieces one after another at the end, and return the offset of the first."""
        start = self._end
        for piece in pieces:
            with io_errors("spill to a temporary file"):
                write_at(self._descriptor, piece, self._end)
            self._end += memoryview(piece).nbytes
        return start

    @contextmanager
    def descriptor(self) -> Iterator[int]:
        with io_errors("read a temporary file"):
            yield self._descriptor


class Source(File):
    """A file that is being read.

    In a glob it is opened afresh for each read, so that thousands of files are not held open.
    """

    is_local = True
    """Only a local file may refer to other files."""

    def __init__(self, path: str, scratch: Scratch, *, alone: bool, folder: bool) -> None:
        self.path, self.scratch, self._alone = path, scratch, alone
        self._absolute = os.path.realpath(path)
        with failures("read", path):
            status = os.stat(self.absolute)
        if not (stat.S_ISDIR if folder else stat.S_ISREG)(status.st_mode):  # A named pipe would wait for a writer.
            raise DataError(f"'{path}' is not a {'folder' if folder else 'regular file'}")
        self.size, self._identity = status.st_size, _identity(status)

    @property
    def absolute(self) -> str:
        """The path to give to libraries. It survives a change of working directory, and never looks like a URL."""
        return self._absolute

    def seekable(self) -> str | BinaryIO:
        """A path or a file object, for a library that takes either and reads only the parts that it needs."""
        return self.absolute

    @contextmanager
    def reading(self) -> Iterator[None]:
        with failures("read", self.path):
            if _identity(os.stat(self.absolute)) != self._identity:
                raise DataError(f"'{self.path}' has changed since it was opened; run the query again")
            yield

    @contextmanager
    def descriptor(self) -> Iterator[int]:
        """Yield a file descriptor.

        A file that is not in a glob stays open, so that replacing it does not change what is read.
        """
        if self._alone:
            with failures("read", self.path):
                yield self._kept
        else:
            with self.reading(), opened(self.absolute) as descriptor:
                yield descriptor

    @cached_property
    def _kept(self) -> int:
        descriptor = os.open(self.absolute, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    @contextmanager
    def text(self, encoding: str) -> Iterator[TextIO]:
        """Open the file as text, decompressing .gz. Line ends are not translated."""
        codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
        opener = gzip.open if is_gzip(self.path) else open
        with self.reading(), opener(self.absolute, "rt", encoding=codec, newline="") as file:
            try:
                yield file
            except UnicodeError as error:
                raise DataError(
                    f"it is not {encoding} text; name its encoding, as in encoding 'cp1252' or encoding 'utf-16'"
                ) from error


def each_source(sources: Sequence[Source], read: Callable[[Source], _Contents], run: Run) -> list[_Contents]:
    """Call `read` on each file in turn, and report progress."""
    found = []
    for source in sources:
        with source.reading():
            found.append(read(source))
        if len(sources) > 1:
            run.report("Opening", len(found), len(sources))
    return found


def _identity(status: os.stat_result) -> tuple[int, ...]:
    is_file = stat.S_ISREG(status.st_mode)
    return (status.st_ino, status.st_size, status.st_mtime_ns) if is_file else (status.st_ino,)
