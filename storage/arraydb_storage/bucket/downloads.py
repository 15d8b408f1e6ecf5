"""Downloading many ranges at once, ahead of their readers, and keeping them on disk so that none is fetched twice."""

import asyncio
import io
import os
import threading
from bisect import bisect_right
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ..schema.values import Values
from .ring_file import RingFile
from .service import ChangedError, Service, Status

_REQUESTS_AT_ONCE = 32
_SHORTEST_READ, _LONGEST_PIECE = 1 << 15, 1 << 23
_MOST_PIECES = 1 << 16
_in_this_process: WeakValueDictionary[tuple[int, bytes], "Downloads"] = WeakValueDictionary()


class Download(NamedTuple):
    """Bytes that have arrived."""

    ring: RingFile
    position: int
    length: int
    status: Status

    def copy(self, into: memoryview, skipped: int = 0) -> bool:
        """Return whether the bytes were still there."""
        return self.ring.read(into, self.position, skipped)


def is_usable(future: Future[Download]) -> bool:
    """Whether a download is under way, or has succeeded and is still in its ring file."""
    if not future.done():
        return True
    return not (future.cancelled() or future.exception()) and future.result().ring.holds(future.result().position)


class Downloads:
    """The downloads of one source. Those under way take at most `memory` bytes, or else go one at a time."""

    def __init__(self, service: Service, folder: Path | None, memory: int, disk: int, key: bytes = b"") -> None:
        self.service, self._memory, self._disk, self._key = service, memory, disk, key or os.urandom(16)
        self.piece_bytes = min(_LONGEST_PIECE, max(_SHORTEST_READ, memory // 8))
        self._ring, self._room = RingFile(folder, disk), asyncio.Condition()
        self._requests = self._bytes = 0
        self._files: dict[tuple[str, str], RemoteFile] = {}
        _in_this_process[os.getpid(), self._key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """The copies in another process share one cache there."""
        return _reopened, (self.service, self._memory, self._disk, self._key)

    def file(self, url: str, size: int, tag: str = "", part_bytes: int = 0) -> "RemoteFile":
        """The readers of one version of an object share what has been downloaded of it."""
        known = self._files.get((url, tag))
        return known or self._files.setdefault((url, tag), RemoteFile(self, url, size, tag, part_bytes))

    def start(self, url: str, span: range | None, tag: str, nbytes: int) -> Future[Download]:
        """`nbytes` is how large the reply is expected to be."""
        return self.service.start(self._fetch(url, span, tag, nbytes))

    async def _fetch(self, url: str, span: range | None, tag: str, nbytes: int) -> Download:
        def has_room() -> bool:
            return not self._requests or (self._requests < _REQUESTS_AT_ONCE and self._bytes + nbytes <= self._memory)

        async with self._room:
            await self._room.wait_for(has_room)
            self._requests, self._bytes = self._requests + 1, self._bytes + nbytes
        try:
            data, status = await self.service.get(url, span, tag)
            if span and len(data) != len(span):
                raise ChangedError.of(url)
            if len(data) > self._ring.most // 4:  # A large chunk of Zarr comes in one piece.
                self._ring = RingFile(self._ring.folder, 8 * len(data))
            return Download(self._ring, self._ring.append(data), len(data), status)
        finally:
            self._requests, self._bytes = self._requests - 1, self._bytes - nbytes
            async with self._room:
                self._room.notify_all()


def _reopened(service: Service, memory: int, disk: int, key: bytes) -> Downloads:
    return _in_this_process.get((os.getpid(), key)) or Downloads(service, None, memory, disk, key)


class _Piece(NamedTuple):
    start: int
    stop: int
    future: Future[Download]


class RemoteFile:
    """One version of an object, read by ranges. Without a `tag`, the object is one that never changes.

    With `part_bytes`, it is stored in objects of that size, whose URLs are `url`.0, `url`.1 and so on.
    """

    def __init__(self, downloads: Downloads, url: str, size: int, tag: str = "", part_bytes: int = 0) -> None:
        self.downloads, self.url, self.size, self._tag, self._part_bytes = downloads, url, size, tag, part_bytes
        self._pieces: list[_Piece] = []
        """What has been asked for, in order and without overlaps."""
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Downloads.file, (self.downloads, self.url, self.size, self._tag, self._part_bytes)

    def prefetch(self, start: int, stop: int) -> None:
        self._request(start, min(stop, self.size), 0)

    def read_into(self, into: memoryview, offset: int) -> bool:
        """Fill `into`. Return `False` if the object ends first."""
        if (end := offset + len(into)) > self.size:
            return False
        while offset < end:
            for piece in self._request(offset, end, _SHORTEST_READ):
                download = self.downloads.service.result(piece.future, "read", self.url)
                count = min(end, piece.stop) - offset
                if not download.copy(into[:count], offset - piece.start):
                    break
                into, offset = into[count:], offset + count
        return True

    def read(self, length: int, offset: int) -> bytes:
        """As `os.pread`."""
        data = bytearray(max(0, min(length, self.size - offset)))
        self.read_into(memoryview(data), offset)
        return bytes(data)

    def save(self, file: io.BufferedIOBase) -> None:
        """Write the whole object to a local file."""
        step = self.downloads.piece_bytes
        for start in range(0, self.size, step):
            self.prefetch(start, start + 8 * step)
            file.write(self.read(step, start))

    def _request(self, start: int, stop: int, shortest: int) -> list[_Piece]:
        """Return the pieces that cover a range, and start those that are missing. A short one is made longer."""
        downloads, pieces, found = self.downloads, self._pieces, []
        with self._lock:
            if len(pieces) > _MOST_PIECES and len(pieces) % _MOST_PIECES == 1:
                pieces[:] = [each for each in pieces if is_usable(each.future)]
            at = bisect_right(pieces, start, key=lambda piece: piece.stop)
            while start < stop:
                following = pieces[at].start if at < len(pieces) else self.size
                if following <= start and not is_usable(pieces[at].future):
                    del pieces[at]
                    continue
                if following > start:
                    end = min(max(stop, start + shortest), start + downloads.piece_bytes, following)
                    pieces.insert(at, self._start(start, end))
                found.append(pieces[at])
                start, at = pieces[at].stop, at + 1
        return found

    def _start(self, start: int, stop: int) -> _Piece:
        """Start to download a range, or as much of it as lies in one part."""
        url, offset = self.url, start
        if self._part_bytes:
            part, offset = divmod(start, self._part_bytes)
            url, stop = f"{url}.{part}", min(stop, start - offset + self._part_bytes)
        span = range(offset, offset + stop - start)
        return _Piece(start, stop, self.downloads.start(url, span, self._tag, len(span)))


class RemoteRange(NamedTuple):
    """A range that a reader will need. As a `Page`, it can be declared, and is then read ahead."""

    file: RemoteFile
    start: int
    nbytes: int

    def load(self, frame: Values) -> int:
        self.file.read_into(frame.data, self.start)
        return self.nbytes

    def prefetch(self) -> None:
        self.file.prefetch(self.start, self.start + self.nbytes)


class RemoteStream(io.RawIOBase):
    """A `RemoteFile` as a file object, for libraries that take one."""

    def __init__(self, file: RemoteFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._file.size - self._position)]
        self._file.read_into(view, self._position)
        self._position += len(view)
        return len(view)
