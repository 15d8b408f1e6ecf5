"""Each segment's copy of the catalog entries that its commit made, from which a lost catalog can be rebuilt.

record = the `Version`, then the key and the `Chunk` of each index entry; each after its length, of 8 bytes
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from .index_entry import Chunk
from .version import Version


class Commit(NamedTuple):
    version: Version
    entries: Mapping[bytes, bytes]

    def encode(self) -> bytes:
        fields = [self.version.encode(), *chain.from_iterable(self.entries.items())]
        return b"".join(len(field).to_bytes(8, "little") + field for field in fields)

    @classmethod
    def decode(cls, record: bytes) -> "Commit":
        fields, end = [], 0
        while end < len(record):
            start = end + 8
            end = start + int.from_bytes(record[end:start], "little")
            fields.append(record[start:end])
        return cls(Version.decode(fields[0]), dict(zip(fields[1::2], fields[2::2], strict=True)))


def squashed(commits: Sequence[Commit]) -> Commit:
    """Merge consecutive commits into the last one, with the entries of all its chunks.

    The first commit must list all of its chunks.
    """
    version = commits[-1].version
    entries = {
        key: entry for each in commits if each.version.base == version.base for key, entry in each.entries.items()
    }
    return Commit(version, {key: entry for key, entry in entries.items() if Chunk.decode(entry).population})
