"""Changes of names, labels and metadata, which rewrite no chunk."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from arraydb_operators.chunked import replaced
from arraydb_storage import DataError, Labels, QueryError, Vector
from arraydb_storage.errors import suggest
from arraydb_storage.types import Type

from ..planner.coordinates import distinct
from ..planner.operands import find_mode, matching
from ..planner.scans import Scan
from .change import Change


def set_labels(target: Scan, dimension: str | int, name: str, given: tuple[Vector, Type] | None) -> Change:
    """An empty `name` means the dimension's own labels. `None` drops them. An unbounded dimension grows to fit."""
    mode, schema = find_mode(target, dimension), target.schema
    old = schema.dimensions[mode]
    name = "" if matching(name, [old.name]) else name
    labels = [each for each in old.labels if each.name.casefold() != name.casefold()]
    if given is None and len(labels) == len(old.labels):
        raise QueryError(
            f"'{old.name}' has no labels" + (name and f" '{name}'{suggest(name, [x.name for x in labels if x.name])}")
        )
    length = old.length
    if given is not None:
        vector, type = given
        if (null := vector.nulls()) is not None and null.any() and not (name and vector.null is None):
            raise DataError(f"the labels of '{old.name}' cannot be NULL")
        if not name and len(distinct(vector.values)) < len(vector.values):
            raise DataError(f"the labels of '{old.name}' repeat; give them a name of their own, as further labels")
        labels.insert(len(labels) if name else 0, Labels(name, type, vector.values.copy()))
        length = max(length, len(vector.values)) if old.unbounded else length
    new = replace(old, length=length, labels=tuple(labels))
    return Change(replace(schema, dimensions=replaced(schema.dimensions, mode, new)))


def rename_column(target: Scan, column: str, to: str) -> Change:
    schema = target.schema
    known = [*target.columns, *(labels.name for each in schema.dimensions for labels in each.labels if labels.name)]
    if not (found := matching(column, known)):
        raise QueryError(f"{target.name} has no dimension, labels or attribute '{column}'{suggest(column, known)}")

    def renamed(item: Any) -> Any:
        return replace(item, name=to) if item.name == found[0] else item

    dimensions = tuple(replace(renamed(each), labels=tuple(map(renamed, each.labels))) for each in schema.dimensions)
    return Change(replace(schema, dimensions=dimensions, attributes=tuple(map(renamed, schema.attributes))))


def set_metadata(target: Scan, entries: Mapping[str, Any]) -> Change:
    """`None` removes an entry."""
    from ..formats.description import plain

    merged = {**target.metadata, **plain(entries)}
    return Change(
        target.schema, metadata={key: value for key, value in merged.items() if entries.get(key, 0) is not None}
    )
