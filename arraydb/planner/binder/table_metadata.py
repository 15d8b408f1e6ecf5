"""The metadata of a file of rows, as its columns become dimensions and attributes.

A table's metadata holds the file's own entries and, under a column's name, a dictionary of that column's.
"""

from collections.abc import Mapping
from dataclasses import replace

from arraydb_storage import Attribute, Dimension, Schema

from ...metadata import Metadata, separated
from ...modes import matching
from ..logical.plans import Plan, TablePlan


def with_table_metadata(schema: Schema, table: TablePlan) -> tuple[Schema, Metadata]:
    """Move the metadata of a table's columns to the schema's labels and attributes.

    Also return the entries that are left.
    """

    def labelled(dimension: Dimension) -> Dimension:
        if not (entries := column_entries(table, dimension.name)):
            return dimension
        labels = (each if each.name else replace(each, metadata=entries) for each in dimension.labels)
        return replace(dimension, labels=tuple(labels))

    def described(attribute: Attribute) -> Attribute:
        entries = column_entries(table, attribute.name)
        return replace(attribute, metadata={**(attribute.metadata or {}), **entries}) if entries else attribute

    dimensions, attributes = tuple(map(labelled, schema.dimensions)), tuple(map(described, schema.attributes))
    moved = [*(each.name for each in dimensions if each.own_labels), *(each.name for each in attributes)]
    rest = {key: x for key, x in table.metadata.items() if not (matching(key, moved) and isinstance(x, Mapping))}
    return separated(replace(schema, dimensions=dimensions, attributes=attributes), rest)


def as_table_metadata(source: Plan) -> Metadata:
    """Return an array's metadata in the form that a table of its rows has."""
    labels = {each.name: each.own_labels.metadata for each in source.schema.dimensions if each.own_labels}
    columns = labels | {each.name: each.metadata or {} for each in source.schema.attributes}
    return {
        **source.metadata,
        **{name: entries for name, entries in columns.items() if entries and name in source.columns},
    }


def column_entries(table: TablePlan, name: str) -> Metadata:
    found = matching(name, table.columns) if table.metadata else []
    entries = table.metadata.get(found[0]) if found else None
    return entries if isinstance(entries, Mapping) else {}
