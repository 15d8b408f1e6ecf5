"""The two forms in which data passes to and from a file: an array (`Gridded`) or rows (`LongForm`)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.tables.table import Table
from arraydb_storage import QueryError, Schema

from ..labels.reshaping import without_labels
from ..metadata import separated


@dataclass(frozen=True)
class Gridded:
    """An array, with its schema and metadata."""

    schema: Schema
    array: CellArray
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LongForm:
    """A table.

    For an array it has a row for each cell that is not empty: each dimension's label or coordinate, then the values.
    """

    names: tuple[str, ...]
    table: Table
    schema: Schema | None = None
    """The schema of the array whose cells the rows are, if that is known. All its names are in `names`."""
    metadata: Mapping[str, Any] = field(default_factory=dict)


class Matches(dict[str, tuple[str, Gridded | LongForm]]):
    """What a glob of variables finds in one file: for each label in order, the variable's path and its contents."""


def prepared(contents: Gridded | LongForm, unwanted: Sequence[str]) -> Gridded | LongForm:
    """Move each attribute's metadata to that attribute in what a reader returned, and drop the `unwanted` labels."""
    if unwanted and not isinstance(contents, Gridded):
        raise QueryError("the option drop_labels does not apply to a file of rows")
    if contents.schema is None:
        return contents
    schema, metadata = separated(contents.schema, contents.metadata)
    return replace(contents, schema=without_labels(schema, unwanted) if unwanted else schema, metadata=metadata)
