"""The small files ("notes") that are written beside the catalog after each commit, to detect its damage and to rebuild
it.

    catalog.seal            the transaction's number, and its `BTree.digest`
    arrays/<identity>/head  the latest version, the oldest, and the name, which is empty once the array is dropped

A note follows its commit, so after a crash it may be behind or absent, but it is never ahead.
"""

import struct
from pathlib import Path
from typing import NamedTuple

from ..system.checksummed_files import overwrite_sealed, read_sealed
from .folder_paths import CATALOG_NOTE

MAX_NAME_BYTES = 120
_CATALOG, _HEAD = struct.Struct("<Q8s"), struct.Struct(f"<QQ{MAX_NAME_BYTES}s")


class CatalogNote(NamedTuple):
    transaction: int = 0
    digest: bytes | None = None

    @classmethod
    def read(cls, database: Path) -> "CatalogNote":
        data = read_sealed(database / CATALOG_NOTE)
        return cls(*_CATALOG.unpack(data)) if data else cls()

    def write(self, database: Path) -> None:
        overwrite_sealed(database / CATALOG_NOTE, _CATALOG.pack(*self), durable=False)


class HeadNote(NamedTuple):
    latest: int
    oldest: int
    name: str

    @classmethod
    def read(cls, folder: Path) -> "HeadNote | None":
        if (data := read_sealed(folder / "head")) is None:
            return None
        latest, oldest, name = _HEAD.unpack(data)
        return cls(latest, oldest, name.rstrip(b"\0").decode())

    def write(self, folder: Path, *, durable: bool) -> None:
        overwrite_sealed(folder / "head", _HEAD.pack(self.latest, self.oldest, self.name.encode()), durable=durable)
