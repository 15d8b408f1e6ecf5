"""The metadata of a file of rows, as its columns become dimensions and attributes.

A table's metadata holds the file's own entries and, under a column's name, a dictionary of that column's.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from arraydb_storage import DataError, Dimension, Schema

from .operands import matching
from .plans import Plan
from .tables import TablePlan


def with_column_metadata(schema: Schema, table: TablePlan) -> Schema:
    """The schema, in which each dimension's labels have the entries of the column that they come from."""

    def described(dimension: Dimension) -> Dimension:
        if not (entries := _column_entries(table, dimension.name)):
            return dimension
        labels = (each if each.name else replace(each, metadata=entries) for each in dimension.labels)
        return replace(dimension, labels=tuple(labels))

    return replace(schema, dimensions=tuple(map(described, schema.dimensions)))


def array_metadata(schema: Schema, table: TablePlan) -> dict[str, Any]:
    """What the labels do not hold. The entries of a lone attribute's column become the array's own."""
    metadata = dict(table.metadata)
    moved = [each.name for each in schema.dimensions if each.own_labels]
    lone = schema.attributes[0].name if len(schema.attributes) == 1 else ""
    entries = _column_entries(table, lone)
    if any(metadata.get(key, value) != value for key, value in entries.items() if key != lone):
        entries = {}  # They stay under the column's name, so that neither replaces the other.
    for name in [*moved, lone] if entries else moved:
        if _column_entries(table, name):
            del metadata[matching(name, table.columns)[0]]
    return metadata | dict(entries)


def check_column_units(target: Plan, table: TablePlan) -> None:
    """Refuse rows whose columns state other units than the array that they are added to."""
    schema = target.schema
    stated = {each.name: each.own_labels.metadata for each in schema.dimensions if each.own_labels}
    for each in schema.attributes:
        own = target.metadata if len(schema.attributes) == 1 else target.metadata.get(each.name)
        stated[each.name] = own if isinstance(own, Mapping) else {}
    for name, entries in stated.items():
        ours, theirs = entries.get("units"), _column_entries(table, name).get("units")
        if ours is not None and theirs is not None and ours != theirs:
            raise DataError(
                f"'{name}' is in units of '{theirs}' in {table.name}, but '{ours}' in the array {target.name}; "
                "convert it in a SELECT, and append that"
            )


def _column_entries(table: TablePlan, name: str) -> Mapping[str, Any]:
    found = matching(name, table.columns) if table.metadata else []
    entries = table.metadata.get(found[0]) if found else None
    return entries if isinstance(entries, Mapping) else {}
