"""What a file holds, on its way in or out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from arraydb_operators.cells.array import CellArray
from arraydb_operators.tables.table import Table
from arraydb_storage import Schema


@dataclass(frozen=True)
class Gridded:
    schema: Schema
    array: CellArray
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LongForm:
    """Rows. An array's are its cells that are not empty: each dimension's label or coordinate, then the values."""

    names: tuple[str, ...]
    table: Table
    schema: Schema | None = None
    """The array that the rows are the cells of, if that is known. Its names are among `names`."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
