"""What a file holds, on its way in or out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from arraydb_operators.relational.cells.cell_array import CellArray
from arraydb_operators.relational.tables.table import Table
from arraydb_storage import QueryError, Schema

from ..labels.reshaping import without_labels
from ..metadata import separated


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


def prepared(contents: Gridded | LongForm, unwanted: Sequence[str]) -> Gridded | LongForm:
    """What was read, with each attribute's metadata on that attribute, and without the `unwanted` labels."""
    if unwanted and not isinstance(contents, Gridded):
        raise QueryError("the option drop_labels does not apply to a file of rows")
    if contents.schema is None:
        return contents
    schema, metadata = separated(contents.schema, contents.metadata)
    return replace(contents, schema=without_labels(schema, unwanted) if unwanted else schema, metadata=metadata)
