"""A change to an existing array, planned against the version that it will follow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from arraydb_operators.runtime.run import Run
from arraydb_storage import QueryError, Schema, Snapshot, Store, Writer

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
