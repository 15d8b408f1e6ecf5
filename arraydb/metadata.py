"""The metadata of an array and of its attributes, and how the two are shown as one mapping.

Each attribute has metadata of its own, such as `units`, which follows it through a query. The array's metadata holds
the rest, such as a file's global attributes. Users see the two as one mapping: a lone attribute's entries are among
the array's, and each of several attributes has an entry under its name.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from arraydb_storage import Attribute, Labels, Schema

Metadata = Mapping[str, Any]
PACKED = "arraydb_packing"
"""The entry that says how a file had packed an attribute into integers. Only exports read it, so it is not shown."""
_KEPT_WITH_UNITS = ("units", "grid_mapping")


def combined(schema: Schema, metadata: Metadata) -> dict[str, Any]:
    """Return the single mapping that users see."""
    own = {each.name: shown_entries(each) for each in schema.attributes}
    if len(own) == 1:
        (lone,) = own.values()
        return {**lone, **{key: value for key, value in metadata.items() if key not in lone}}
    return {**metadata, **{name: entries for name, entries in own.items() if entries}}


def shown_entries(attribute: Attribute) -> dict[str, Any]:
    return {key: value for key, value in (attribute.metadata or {}).items() if key != PACKED}


def separated(schema: Schema, metadata: Metadata) -> tuple[Schema, Metadata]:
    """Give each attribute its share of a combined mapping, as format 1 and the storage engine's own users write it.

    Attributes that have been given metadata already, even none, are left as they are.
    """
    if not metadata or any(each.metadata is not None for each in schema.attributes):
        return schema, metadata
    first, *others = schema.attributes
    if not others:
        return replace(schema, attributes=(replace(first, metadata=metadata),)), {}
    own = {each.name: metadata[each.name] for each in schema.attributes if isinstance(metadata.get(each.name), Mapping)}
    attributes = tuple(replace(each, metadata=own.get(each.name, {})) for each in schema.attributes)
    return replace(schema, attributes=attributes), {key: value for key, value in metadata.items() if key not in own}


def marked_separate(schema: Schema, metadata: Metadata) -> Schema:
    """Return the schema to write beside the array's own metadata, marked so that `separated` leaves that metadata
    alone.
    """
    if not metadata or any(each.metadata is not None for each in schema.attributes):
        return schema
    return replace(schema, attributes=tuple(replace(each, metadata={}) for each in schema.attributes))


def updated(schema: Schema, metadata: Metadata, entries: Metadata) -> tuple[Schema, Metadata]:
    """Set some entries of the combined mapping, or remove those whose value is `None`.

    Return the new schema and metadata.
    """
    shared, own = dict(metadata), {each.name: dict(each.metadata or {}) for each in schema.attributes}
    for key, value in entries.items():
        was_shared = key in shared
        shared.pop(key, None)
        if len(own) == 1:
            (lone,) = own.values()
            if value is None:
                lone.pop(key, None)
            elif was_shared and key not in lone:
                shared[key] = value
            else:
                lone[key] = value
        elif key in own and (value is None or isinstance(value, Mapping)):
            own[key] = dict(value or {})
        elif value is not None:
            shared[key] = value
    attributes = tuple(replace(each, metadata=own[each.name]) for each in schema.attributes)
    return replace(schema, attributes=attributes), shared


def in_units_of(source: Attribute | Labels) -> Metadata:
    """Return the metadata that also holds for derived values in the same units, such as means or residuals."""
    return {key: value for key, value in (source.metadata or {}).items() if key in _KEPT_WITH_UNITS}


def report_other_metadata(kept: Metadata, others: Mapping[str, Metadata]) -> None:
    """Name in a notice the entries of some arrays that are lost when they join one that keeps its own."""
    lost = {
        key: where
        for where, entries in reversed(list(others.items()))
        for key, value in entries.items()
        if key not in ("units", PACKED) and repr(kept.get(key)) != repr(value)
    }
    if lost:
        logging.getLogger("arraydb").warning(
            "The array keeps the metadata that it began with. These entries differ, as in %s, and are left out: %s.",
            *(next(iter(lost.values())), ", ".join(sorted(lost))),
        )


def shared_entries(mappings: Sequence[Metadata | None]) -> Metadata:
    """Return the entries on which all the mappings agree."""
    first, *others = (each or {} for each in mappings)
    return {key: value for key, value in first.items() if all(each.get(key) == value for each in others)}


def shared_labels(attributes: Sequence[Attribute]) -> tuple[Labels, ...]:
    """Return the scalar labels that apply to a value computed from these attributes: those that no attribute
    contradicts.
    """
    found: dict[str, set[Labels]] = {}
    for labels in (labels for each in attributes for labels in each.labels):
        found.setdefault(labels.name, set()).add(labels)
    return tuple(alike.pop() for alike in found.values() if len(alike) == 1)
