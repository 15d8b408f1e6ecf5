"""`PublishedStore`, which reads a published database in place."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast

from ..buffer.pool import Reservation
from ..catalog.environment import Catalog
from ..catalog.records import Head
from ..grid import Box
from ..schema.definition import Schema
from ..schema.values import Values
from ..segments.label_runs import LabelCache
from ..segments.segment import SegmentFolder
from ..store import LOADED_VERSIONS, Store
from ..system.recent_cache import RecentCache
from ..versions.snapshot import Lease
from .catalog import PublishedCatalog


class PublishedStore(Store):
    """It never changes, and nothing of it is deleted, so it needs neither locks nor leases.

    What it downloads is kept in a temporary file in `folder`. Downloads under way take at most `memory` bytes.
    """

    def __init__(self, url: str, options: Mapping[str, Any] | None, folder: Path | None, memory: int) -> None:
        self._published = PublishedCatalog(url, options, folder, memory)
        self._catalog, self.spill_folder = cast(Catalog, self._published), None
        self.path, self.read_only = Path(self._published.url), True
        self._loaded, self._labels = RecentCache(LOADED_VERSIONS), LabelCache()

    def read(self, name: str, select: Callable[[Schema], Box | None], reservation: Reservation) -> Values | None:
        """The chunks of the box are downloaded at once."""
        column = (head := self._head(name)) and self._load(name, head, head.latest).plain
        if not column or (box := select(column.schema)) is None:
            return None
        with reservation.declare(column.pages(box, reservation.pool)):
            return column.read(reservation, box)

    def _lease(self, name: str, number: int | None = None) -> tuple[Head, Lease]:
        self._wanted(name, head := self._existing(name), number)
        return head, nullcontext()

    def _take_lease(self, identity: str, number: int) -> Lease:
        return nullcontext()

    def _folder(self, head: Head, *, catalog_checked: bool) -> SegmentFolder:
        return self._published.folder(head.identity)
