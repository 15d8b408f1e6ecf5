"""The layout of a published database.

    manifest                                  the names, and for each its head and its index, or the index's name
    arrays/<identity>/<checksum>.index        a large index
    arrays/<identity>/<segment>-<size>.<n>    the nth 8 MiB of a segment; `-<checksum>` follows if it is compacted

An index has an array's records from the catalog, and the name, size and header of each segment. The manifest and the
indexes are JSON, compressed with zlib and sealed. Only the manifest is ever replaced, and it is written last. Nothing
is deleted, so a reader keeps the copy that it opened.
"""

import json
import re
import zlib
from typing import Any, NamedTuple

from ..catalog.folder import FORMAT_VERSION
from ..catalog.folder_paths import ARRAYS
from ..catalog.records import Head
from ..errors import CorruptionError, DataError
from ..system.checksummed_files import seal, unseal

MANIFEST = "manifest"
PART_BYTES = 1 << 23
"""Segments are cut into parts, so that a publisher that was stopped goes on where it was."""
_KEY = b"arraydb published"


class StoredSegment(NamedTuple):
    name: str
    """The name of its objects, without their numbers."""
    size: int
    header: str
    """In hexadecimal."""

    def parts(self, folder: str) -> dict[str, int]:
        """The URL of each part, and its offset."""
        return {f"{folder}/{self.name}.{n}": offset for n, offset in enumerate(range(0, self.size, PART_BYTES))}


class Index(NamedTuple):
    records: dict[str, str]
    """The keys are in hexadecimal."""
    segments: dict[str, StoredSegment]

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Index":
        return cls(fields[0], {_checked(name): StoredSegment(*each) for name, each in fields[1].items()})


class Entry(NamedTuple):
    head: Head
    contents: Index | str
    """The index, or the name of its object."""


def _checked(name: str) -> str:
    """A restore makes files of these names, so they must not be paths."""
    if not re.fullmatch("[0-9a-f]{32}", name):
        raise CorruptionError(f"the published database has {name[:40]!r} as the name of a file")
    return name


def array_url(database: str, identity: str) -> str:
    return f"{database}/{ARRAYS}/{identity}"


def encoded(value: Any) -> bytes:
    return seal(_KEY, zlib.compress(json.dumps(value, separators=(",", ":")).encode()))


def decoded(data: bytes, url: str) -> Any:
    if (value := unseal(_KEY, data)) is None:
        raise CorruptionError(f"{url} fails its checksum")
    return json.loads(zlib.decompress(value))


def encode_manifest(entries: dict[str, Entry]) -> bytes:
    return encoded({"format": FORMAT_VERSION, "arrays": entries})


def decode_manifest(data: bytes, url: str) -> dict[str, Entry]:
    fields = decoded(data, url)
    if (number := fields["format"]) > FORMAT_VERSION:
        raise DataError(f"{url} has format {number}, but this arraydb reads up to {FORMAT_VERSION}")
    return {
        name: Entry(Head(_checked(head[0]), *head[1:]), index if isinstance(index, str) else Index.from_json(index))
        for name, (head, index) in fields["arrays"].items()
    }
