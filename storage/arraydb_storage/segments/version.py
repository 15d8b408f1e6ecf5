"""`Version`, the catalog's record of one version of an array or a model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import DataError
from ..schema.definition import Schema
from .stream import Stream


class LabelRun(NamedTuple):
    segment: str
    length: int
    stream: Stream


class StoredLabels(NamedTuple):
    """Where one set of labels lies."""

    part: str
    axis: int
    """-1 unless the labels lie along one dimension and have no other axis."""
    name: str
    type: str
    lineage: str
    """An identifier. If two sets of labels share it, the shorter is a prefix of the longer."""
    runs: tuple[LabelRun, ...]
    null_runs: tuple[LabelRun, ...]
    """A byte for each label that says whether it is NULL. Empty if none is."""
    details: Mapping[str, Any]
    """Their metadata, shape and place, as far as these differ from plain labels of one dimension."""


@dataclass(frozen=True)
class Version:
    """One state of an array, or of a model, whose parts are arrays."""

    name: str
    kind: str
    identity: str
    """Names the folder of its segments. A name that is dropped and created again has a new identity."""
    number: int
    base: int
    """The last version that replaced everything. Index entries from before it do not apply."""
    committed: float
    segment: str
    """The segment that holds the version's commit record."""
    parts: Mapping[str, Schema]
    present: Mapping[str, int]
    """For each part, how many cells are not empty."""
    chunks: Mapping[str, int]
    """For each part, how many chunks exist."""
    nulls: Mapping[str, Sequence[int]]
    """For each part and attribute, how many integers or booleans are NULL."""
    labels: tuple[StoredLabels, ...]
    metadata: Mapping[str, Any]
    stamp: str = ""
    """Differs after every write, also between the writes of a transaction, which share a number. Format 1 has none."""

    def label_runs(self) -> list[LabelRun]:
        return [run for labels in self.labels for run in (*labels.runs, *labels.null_runs)]

    def encode(self) -> bytes:
        parts = {name: schema.to_json() for name, schema in self.parts.items()}
        try:
            return json.dumps({**vars(self), "parts": parts}).encode()
        except (TypeError, ValueError) as error:
            raise DataError(f"the schema and metadata of '{self.name}' must be plain JSON values: {error}") from error

    @classmethod
    def decode(cls, data: bytes, name: str | None = None) -> "Version":
        """Decode a record, under the array's current `name` if that is given.

        The schemas lack their labels, which are in segments.
        """
        fields = json.loads(data)
        parts = {part: Schema.from_json(schema) for part, schema in fields["parts"].items()}
        labels = tuple(map(_stored_labels, fields["labels"]))
        return cls(**{**fields, "name": name or fields["name"], "parts": parts, "labels": labels})


def _stored_labels(record: list[Any]) -> StoredLabels:
    part, axis, name, type, lineage, runs, *rest = record
    null_runs, details = rest or ([], {})  # Format 1 has neither.
    return StoredLabels(part, axis, name, type, lineage, _runs(runs), _runs(null_runs), details)


def _runs(records: list[Any]) -> tuple[LabelRun, ...]:
    return tuple(LabelRun(segment, length, Stream(*stream)) for segment, length, stream in records)
