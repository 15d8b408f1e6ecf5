"""The catalog and the segments of a published database, as they were when it was opened."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from ..bucket.downloads import Downloads, RemoteFile
from ..bucket.services import service_of
from ..catalog.records import Transaction
from ..errors import CorruptionError, NotFoundError
from ..segments.segment import SegmentFolder, SegmentPath, SegmentReader
from .manifest import MANIFEST, PART_BYTES, Index, StoredSegment, array_url, decode_manifest, decoded

T = TypeVar("T")
_IDENTITY = slice(1, 33)
"""The part of a record's key that names its array."""


class RemoteSegment(SegmentPath):
    is_remote = True
    file: RemoteFile
    header: bytes

    @contextmanager
    def open(self) -> Iterator[SegmentReader]:
        yield SegmentReader(self, self.file, self.header)

    def copy_to(self, path: str) -> None:
        with open(path, "wb") as file:
            self.file.save(file)


class RemoteSegments(SegmentFolder):
    is_remote = True
    downloads: Downloads
    stored: Mapping[str, StoredSegment]
    known: dict[str, RemoteSegment]

    def segment(self, name: str) -> RemoteSegment:
        if name not in self.known:
            if (stored := self.stored.get(name)) is None:
                raise CorruptionError(f"the index of {self} lacks the segment {name[:40]!r}")
            segment = RemoteSegment(url := f"{self}/{stored.name}")
            segment.file = self.downloads.file(url, stored.size, part_bytes=PART_BYTES)
            segment.header = bytes.fromhex(stored.header)
            self.known.setdefault(name, segment)
        return self.known[name]


class PublishedCatalog:
    """It implements `Records`, and is its own `Tree`. An array's index is downloaded when it is first needed."""

    def __init__(self, url: str, options: Mapping[str, Any] | None, folder: Path | None, memory: int) -> None:
        self._service, self.url = service_of(url, options)
        self._downloads = Downloads(self._service, folder, memory, disk=1 << 62)
        if (manifest := self._download(f"{self.url}/{MANIFEST}")) is None:
            raise NotFoundError(f"there is no database at {self.url}; arraydb backup DATABASE URL publishes one")
        entries = decode_manifest(manifest, f"{self.url}/{MANIFEST}")
        self._indexes = {each.head.identity: each.contents for each in entries.values()}
        names = Transaction(self)
        for name, entry in entries.items():
            names.set_head(name, entry.head)
        self._tables = {b"": sorted((key, value) for key, value in names.changes.items() if value)}

    def run(self, work: Callable[[Transaction], T]) -> T:
        return work(Transaction(self))

    def folder(self, identity: str) -> RemoteSegments:
        folder = RemoteSegments(array_url(self.url, identity))
        folder.downloads, folder.stored, folder.known = self._downloads, self._index(identity).segments, {}
        return folder

    def get(self, key: bytes) -> bytes | None:
        found, value = next(self.scan(key), (None, None))
        return value if found == key else None

    def has(self, key: bytes) -> bool:
        return self.get(key) is not None

    def scan(self, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        """It ends with the names, or with the records of the array that `start` belongs to."""
        identity = b"" if start.startswith(b"N") else start[_IDENTITY]
        if identity not in self._tables:
            records = self._index(identity.decode()).records
            self._tables[identity] = sorted((bytes.fromhex(key), value.encode()) for key, value in records.items())
        table = self._tables[identity]
        return map(table.__getitem__, range(bisect_left(table, (start,)), len(table)))

    def verify(self) -> None:
        """Everything was verified when it was downloaded."""

    def _index(self, identity: str) -> Index:
        if isinstance(index := self._indexes[identity], str):
            if (data := self._download(url := f"{array_url(self.url, identity)}/{index}")) is None:
                raise CorruptionError(f"{url} is missing")
            index = self._indexes[identity] = Index.from_json(decoded(data, url))
        return index

    def _download(self, url: str) -> bytes | None:
        return self._service.call(self._service.get_if_present(url), "read", url)
