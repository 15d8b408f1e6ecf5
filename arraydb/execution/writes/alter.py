"""Changes of names and metadata, which rewrite no chunk."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from arraydb_storage import Labels, QueryError
from arraydb_storage.errors import suggest
from arraydb_storage.schema.label_placement import attached

from ...labels.reshaping import named_labels
from ...metadata import updated
from ...modes import matching
from ...planner.logical.scans import Scan
from .change import Change


def rename_column(target: Scan, column: str, to: str) -> Change:
    schema = target.schema
    placed = named_labels(schema.dimensions, schema.attributes)
    known = [*target.columns, *(each.labels.name for each in placed if each.labels.name)]
    if not (found := matching(column, known)):
        raise QueryError(f"{target.name} has no dimension, labels or attribute '{column}'{suggest(column, known)}")
    is_loose = any(each.labels.name == found[0] and not each.is_plain for each in placed)
    if is_loose and matching(to, [name for name in known if name != found[0]]):
        raise QueryError(f"dimensions, labels and attributes need distinct names, and {target.name} has '{to}' already")

    def renamed(item: Any) -> Any:
        return replace(item, name=to) if item.name == found[0] else item

    def relabelled(labels: Labels) -> Labels:
        is_reference = labels.metadata.get("bounds") == found[0]
        return replace(labels, metadata={**labels.metadata, "bounds": to}) if is_reference else labels

    dimensions, attributes = attached(
        [each._replace(labels=relabelled(renamed(each.labels))) for each in placed],
        list(map(renamed, schema.dimensions)),
        list(map(renamed, schema.attributes)),
    )
    return Change(replace(schema, dimensions=dimensions, attributes=attributes))


def set_metadata(target: Scan, entries: Mapping[str, Any]) -> Change:
    """Plan new metadata entries. A value of `None` removes its entry."""
    from ...formats.schema_json import plain  # Deferred for start-up time.

    schema, metadata = updated(target.schema, target.metadata, plain(entries))
    return Change(schema, metadata=metadata)
