"""A Zarr store at a URL, which is read ahead, and which notices when its objects change while it is open.

A small store in a bucket is listed when it is opened, and each object must then keep its tag. Any other object must
have been written before the store was opened, by the server's own clock.
"""

import asyncio
import re
import struct
import threading
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from itertools import product
from math import prod
from typing import Any, NamedTuple, NoReturn, cast
from urllib.parse import unquote

import numpy as np
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from arraydb_storage import AccessError, Box, DataError, InputOutputError, Page
from arraydb_storage.bucket.downloads import Download, RemoteFile, is_usable
from arraydb_storage.bucket.service import ChangedError, Status
from arraydb_storage.grid import Key, chunks_along
from arraydb_storage.schema.values import Values

from ..files.remote import RemoteFolder
from ..files.source import Source

_MOST_LISTED, _MOST_REQUESTED = 2000, 1 << 14
_METADATA = "zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"
_METADATA_BYTES = 1 << 16


class RemoteStore(Store):
    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, source: Source) -> None:
        super().__init__(read_only=True)
        self._place = cast(RemoteFolder, source).place
        self._url, self._downloads = source.path, self._place.downloads
        self._service, self._lock = self._downloads.service, threading.Lock()
        self._requested: dict[str, Future[Download]] = {}
        self._most_requested = _MOST_REQUESTED
        self._shards: dict[str, RemoteFile | None] = {}
        self._seen: dict[str, Status] = {}
        self._first: tuple[str, Status] | None = None
        """The first object that was found, which is the root's metadata."""
        self._listing: dict[str, Status] | None = None
        with suppress(AccessError):  # A public bucket may allow reading alone.
            self._listing = self._service.call(self._service.listing(self._url, _MOST_LISTED), "list", self._url)
        self._place.confirm(self._url, self._listing)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def request(self, key: str, nbytes: int) -> Future[Download] | None:
        """Start to download an object, unless that has been done. Return `None` if it is known not to exist."""
        known = (self._listing or self._seen).get(url := self._url_of(key))
        if known is None and self._listing is not None:
            return None
        with self._lock:
            if len(self._requested) > self._most_requested:
                self._requested = {name: each for name, each in self._requested.items() if is_usable(each)}
                self._most_requested = max(_MOST_REQUESTED, 2 * len(self._requested))
            future = self._requested.get(key)
            if future is None or not (is_usable(future) or _is_missing(future)):
                tag, nbytes = (known.tag, known.size or nbytes) if known else ("", nbytes)
                future = self._requested[key] = self._downloads.start(url, None, tag, nbytes)
        return future

    def shard(self, key: str) -> RemoteFile | None:
        """An object that is read by ranges, or `None` if it does not exist."""
        if key not in self._shards:
            url = self._url_of(key)
            status = self._status(url) if self._listing is None else self._listing.get(url)
            if status is None:
                self._check_missing(url)
            elif status.size is None:
                raise InputOutputError(f"cannot read '{url}': the server does not send parts of a file")
            else:
                self._check(url, status)
            self._shards.setdefault(key, status and RemoteFile(self._downloads, url, status.size or 0, status.tag))
        return self._shards[key]

    async def read(self, key: str, part: ByteRequest | None) -> Values | None:
        if part or key in self._shards:
            return await asyncio.to_thread(self._read_shard, key, part)
        with self._service.failures("read", url := self._url_of(key)):
            try:
                while future := self.request(key, _METADATA_BYTES):
                    download = await asyncio.shield(asyncio.wrap_future(future))
                    self._check(url, download.status)
                    if download.copy((data := np.empty(download.length, np.uint8)).data):
                        return data
            except FileNotFoundError:
                await asyncio.to_thread(self._check_missing, url)
        return None

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        data = await self.read(key, byte_range)
        return None if data is None else prototype.buffer.from_array_like(cast(Any, data))

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await self.read(key, None) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = self._url_of(prefix).rstrip("/")
        if self._listing is None:
            with self._service.failures("list", folder):
                names = set(await asyncio.wrap_future(self._service.start(self._service.children(folder))))
        else:
            names = {url[len(folder) + 1 :].partition("/")[0] for url in self._listing if url.startswith(f"{folder}/")}
        for name in sorted(names):
            yield name

    def _unused(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError("reading a Zarr store does not need this")

    set = delete = list = list_prefix = _unused  # type: ignore[assignment]

    def _url_of(self, key: str) -> str:
        """The names come from the store's metadata, and must not lead out of the store."""
        if ".." in re.split(r"[/\\;?#]", unquote(key)):
            raise DataError(f"it names the object '{key}', which lies outside it")
        return f"{self._url}/{key}"

    def _status(self, url: str) -> Status | None:
        return self._service.call(self._service.status(url), "read", url)

    def _read_shard(self, key: str, part: ByteRequest | None) -> Values | None:
        if (file := self.shard(key)) is None:
            return None
        start = getattr(part, "start", getattr(part, "offset", file.size - getattr(part, "suffix", file.size)))
        return np.frombuffer(file.read(getattr(part, "end", file.size) - start, max(0, start)), np.uint8)

    def _check(self, url: str, status: Status) -> None:
        self._first = self._first or (url, status)
        opened = self._place.versions.setdefault(f"{self._url}/", status.now)
        is_newer = self._listing is None and opened and status.modified and status.modified > opened
        if is_newer or self._seen.setdefault(url, status).tag != status.tag:
            raise ChangedError.of(url)

    def _check_missing(self, url: str) -> None:
        """A chunk that is missing holds the fill value, unless that is because the store is being replaced."""
        if url in self._seen or url in (self._listing or ()):
            raise ChangedError.of(url)
        if self._listing is None and self._first and not url.endswith(_METADATA):
            root, status = self._first
            if (now := self._status(root)) is None or (now.size is not None and now.tag != status.tag):
                raise ChangedError.of(self._url)


def _is_missing(future: Future[Download]) -> bool:
    return not future.cancelled() and isinstance(future.exception(), FileNotFoundError)


class _Chunk(NamedTuple):
    """A chunk as a `Page` that can be declared and read ahead. Zarr itself reads it."""

    array: "ChunkRanges"
    key: Key
    nbytes: int

    def load(self, frame: Values) -> int:
        raise NotImplementedError

    def prefetch(self) -> None:
        self.array.prefetch(self.key, self.nbytes)


class ChunkRanges:
    """Finds the objects that hold a box of an array."""

    def __init__(self, store: RemoteStore, array: Any) -> None:
        self._store, self._array = store, array
        self._nbytes = prod(array.chunks) * np.dtype(array.dtype).itemsize
        self._in_shard = array.shards and [a // b for a, b in zip(array.shards, array.chunks, strict=True)]

    def downloads(self, box: Box) -> Iterable[Page]:
        keys = product(*chunks_along(box, self._array.shape, self._array.chunks))
        return [_Chunk(self, key, self._nbytes) for key in keys]

    def prefetch(self, key: Key, nbytes: int) -> None:
        if not self._in_shard:
            self._store.request(self._name(key), nbytes)
            return
        shard, inner = zip(*map(divmod, key, self._in_shard), strict=True)
        codec = self._array.metadata.codecs[0]
        if hasattr(codec, "index_codecs") and (file := self._store.shard(self._name(shard))):
            # The index has an offset and a length for each chunk, and then perhaps a checksum of 4 bytes.
            size = 16 * prod(self._in_shard) + 4 * (len(codec.index_codecs) - 1)
            index = file.read(size, max(0, file.size - size) if codec.index_location.value == "end" else 0)
            if len(index) == size:
                offset, length = struct.unpack_from("<QQ", index, 16 * int(np.ravel_multi_index(inner, self._in_shard)))
                file.prefetch(offset, offset + length)

    def _name(self, key: Key) -> str:
        return f"{self._array.path}/{self._array.metadata.encode_chunk_key(key)}".lstrip("/")
