"""The node that reads a stored table, and the record of a table's columns in its version's metadata."""

from collections.abc import Mapping, Sequence
from typing import Any

from arraydb_operators.relational.tables.stored import StoredTable
from arraydb_storage import Snapshot, Version
from arraydb_storage.schema.types import Type

from .plans import TablePlan, node

_FEW_ROWS = 1 << 14


def table_record(columns: Mapping[str, Type], rows: int, metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {"names": list(columns), "types": list(columns.values()), "rows": rows, "metadata": dict(metadata)}


def column_types(version: Version) -> dict[str, Type]:
    return dict(zip(version.metadata["names"], version.metadata["types"], strict=True))


def row_count(version: Version) -> int:
    return int(version.metadata["rows"])


def own_metadata(version: Version) -> dict[str, Any]:
    return dict(version.metadata["metadata"])


@node
class ScanTable(TablePlan):
    """One version of a stored table."""

    snapshot: Snapshot

    def __post_init__(self) -> None:
        version = self.snapshot.version
        columns = column_types(version)
        self.derive(name=version.name, stored_as=f"{version.name}@{version.number}", columns=tuple(columns))
        self.derive(outline=self.table, metadata=own_metadata(version))

    @property
    def table(self) -> StoredTable:
        return StoredTable(self.snapshot, list(column_types(self.snapshot.version).values()))

    @property
    def folders(self) -> frozenset[str]:
        return frozenset([str(self.snapshot.folder)])

    @property
    def quick(self) -> bool:
        return row_count(self.snapshot.version) <= _FEW_ROWS

    def defining_values(self) -> Sequence[Any]:
        return [self.snapshot.version.identity, self.stored_as, self.snapshot.version.segment]
