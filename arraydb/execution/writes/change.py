"""A change to an existing array, planned against the version that it will follow."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from arraydb_operators.runtime.run import Run
from arraydb_storage import Labels, QueryError, Schema, Snapshot, Store, Writer

from ...metadata import marked_separate
from ...planner.logical.plans import Step
from ...planner.logical.scans import Scan


@dataclass(frozen=True)
class Change:
    schema: Schema
    inputs: Sequence[Step] = ()
    write: Callable[[Writer, Run], None] = lambda writer, run: None
    metadata: Mapping[str, Any] | None = None
    clears: bool = False
    """Whether the new version keeps no cell of the previous one."""


def array_of(snapshot: Snapshot) -> Scan:
    if snapshot.version.kind != "array":
        raise QueryError(f"'{snapshot.version.name}' is a {snapshot.version.kind}, not an array")
    return Scan(snapshot)


def commit(store: Store, name: str, plan: Callable[[Scan], Change], run: Run) -> None:
    """Take the array's write lock, then plan the change and write it, so that no other writer's update is lost."""
    with store.update(name) as writer:
        assert writer.base is not None
        change = plan(target := array_of(writer.base))
        writer.metadata = dict(target.metadata if change.metadata is None else change.metadata)
        schema = marked_separate(change.schema, writer.metadata)
        if change.clears:
            writer.clear(schema)
        else:
            writer.alter(schema)
        change.write(writer, run)
    _report_unlabelled(target.schema, schema)


def _report_unlabelled(before: Schema, after: Schema) -> None:
    """Give a notice if a dimension has grown by positions whose further labels are NULL."""
    for old, new in zip(before.dimensions, after.dimensions, strict=False):
        if new.length <= old.length:
            continue
        nulls = {each.name: _null_count(each) for each in old.labels if each.name and each.is_coordinate}
        if lacking := [f"'{x.name}'" for x in new.labels if x.name in nulls and _null_count(x) > nulls[x.name]]:
            logging.getLogger("arraydb").warning(
                "The labels %s are NULL at new positions of '%s'; SET LABELS gives them values.",
                *(", ".join(lacking), new.name),
            )


def _null_count(labels: Labels) -> int:
    return 0 if (null := labels.vector.nulls()) is None else int(null.sum())
