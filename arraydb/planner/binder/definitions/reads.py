"""The stored versions that a definition read, and whether they are still the latest."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from arraydb_storage import Store, Version

from ....modes import matching

KEY = "definition"
"""The entry of a model's record that holds its definition."""
Latest = Callable[[str], Version | None]


class Read(NamedTuple):
    name: str
    identity: str
    pinned: int | None
    """The version's number, if the query gave it."""
    stamp: str

    @classmethod
    def of(cls, version: Version, *, pinned: bool = False) -> "Read":
        return cls(version.name, version.identity, version.number if pinned else None, version.stamp or version.segment)

    def is_lost(self, now: Version | None) -> bool:
        """Whether the name is gone or, for a pinned version, has come to mean another array."""
        return now is None or (self.pinned is not None and now.identity != self.identity)

    def is_outdated(self, now: Version | None) -> bool:
        return now is not None and self.pinned is None and Read.of(now)[1:] != self[1:]


def latest_in(store: Store) -> Latest:
    """A function that finds each name's latest version once, from the catalog alone."""
    known: dict[str, Version | None] = {}

    def latest(name: str) -> Version | None:
        if name not in known:
            known[name] = store.latest(name) or next(map(store.latest, matching(name, store.names(name))), None)
        return known[name]

    return latest


def reads_of(record: Mapping[str, Any]) -> list[Read]:
    """The list is empty unless the record holds a definition that can be bound again."""
    definition = record.get(KEY)
    reads = definition.get("reads") if isinstance(definition, dict) and "obstacle" not in definition else None
    is_sound = isinstance(reads, list) and all(
        isinstance(each, list) and len(each) == len(Read._fields) and isinstance(each[0], str) for each in reads
    )
    return [Read(*each) for each in reads or ()] if is_sound else []


def is_behind(record: Mapping[str, Any], latest: Latest) -> bool | None:
    """Whether a model's source has changed since the fit. `None` if the database does not have that source."""
    reads = reads_of(record)
    if any(each.is_outdated(latest(each.name)) for each in reads):
        return True
    return None if not reads or any(each.is_lost(latest(each.name)) for each in reads) else False


def for_database(record: Mapping[str, Any], store: Store) -> Mapping[str, Any]:
    """The record of a model that comes from outside. Its definition holds only if it read this database's arrays.

    Otherwise an array that merely has the same name would be taken for the source.
    """
    latest = latest_in(store)
    for each in reads_of(record):
        if (now := latest(each.name)) is None or now.identity != each.identity:
            obstacle = f"'{each.name}' of another database, or one that had been dropped before the model was stored"
            return {**record, KEY: {"obstacle": obstacle}}
    return record
