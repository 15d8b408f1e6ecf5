"""Reading one version. Nothing that a writer does afterwards, even DROP or VACUUM, changes what a snapshot sees."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from ..catalog.records import Records
from ..errors import NotFoundError, suggest
from ..grid import Key
from ..schema.definition import Schema
from ..segments.index_entry import Chunk
from ..segments.segment import SegmentFolder
from ..segments.version import Version
from ..system.files import FileLock
from .chunk_index import ChunkIndex
from .column import Column
from .part_reader import Part

Lease = AbstractContextManager[object]
"""It keeps a version from being deleted until it is exited or dropped."""
KnownChunks = dict[str, dict[Key, Chunk]]


def lease_path(folder: Path, number: int) -> Path:
    """A reader of a version holds a shared lock on this empty file."""
    return folder / f"{number}.lease"


def read_only_lease(folder: Path, number: int) -> FileLock:
    """Take a lease without creating its file. If that is missing, a lock on the folder keeps all the versions."""
    try:
        return FileLock(lease_path(folder, number), shared=True)
    except FileNotFoundError:
        return FileLock(folder, shared=True)


class LoadedVersion:
    """The cached indexes of a version, which its snapshots share. It holds no lease."""

    def __init__(
        self, catalog: Records, folder: SegmentFolder, version: Version, known: KnownChunks | None = None
    ) -> None:
        """The chunks of an uncommitted version are `known`, since the catalog lacks them."""
        self.version, self.folder, self._catalog, self._known = version, folder, catalog, known
        self.indexes = {
            part: ChunkIndex(catalog, folder, version, part, known[part] if known else None) for part in version.parts
        }
        self.plain: Column | None = None
        """The array's only attribute, for fast reads, if its own type can represent its empty cells and NULLs."""
        if version.kind == "array" and "" in version.parts:
            part = Part(self.indexes[""], None)
            first, *others = part.schema.attributes
            blanks_fit = part.full or first.default is not None or first.dtype.kind == "f"
            if part.holds_numbers and blanks_fit and not others and not part.nullable[0]:
                self.plain = Column(part, 0)

    def renamed(self, name: str) -> "LoadedVersion":
        return LoadedVersion(self._catalog, self.folder, replace(self.version, name=name), self._known)


@dataclass(frozen=True)
class Snapshot:
    """A version, and a lease that keeps its data on disk for as long as this object, or a part or column, lives."""

    loaded: LoadedVersion
    lease: Lease

    @property
    def version(self) -> Version:
        return self.loaded.version

    @property
    def folder(self) -> Path:
        return Path(self.loaded.folder)

    @property
    def schema(self) -> Schema:
        return self.version.parts[""]

    def cells(self, part: str = "") -> Part:
        """The cells that exist, with all their attributes."""
        return Part(self.loaded.indexes[part], self.lease)

    def column(self, attribute: str | None = None, *, part: str = "") -> Column:
        """One attribute's values; by default the first's."""
        names = [field.name for field in self.version.parts[part].attributes]
        if attribute is not None and attribute not in names:
            raise NotFoundError(f"{self.version.name} has no attribute '{attribute}'{suggest(attribute, names)}")
        return Column(self.cells(part), 0 if attribute is None else names.index(attribute))

    def presence(self, part: str = "") -> Column:
        """True where a cell is not empty."""
        return Column(self.cells(part), None)
