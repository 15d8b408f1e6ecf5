"""Labels in segments. A set is a list of runs, and a version shares the runs that it did not change.

Appended labels make a new run, which swallows those before it that are less than twice as long. So a set that grows one
label at a time has few runs, and each label is rewritten only a logarithmic number of times.
"""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from .errors import DataError
from .labels import Labels
from .recent import Recent
from .schema import Schema
from .segment import SegmentWriter, segment_path
from .stream import StreamPage, StreamWriter
from .types import DTYPES
from .values import Values
from .version import LabelRun, StoredLabels, Version

_RUN_LABELS = 1 << 15
_CACHED_LABELS = 1 << 23


def write_labels(
    parts: Mapping[str, Schema], previous: Version | None, segment: SegmentWriter, *, compressing: bool
) -> tuple[StoredLabels, ...]:
    """Store the labels of all dimensions, as far as `previous` does not have them."""
    known = {}
    if previous is not None:
        for stored, (part, axis, labels) in zip(previous.labels, _all_labels(previous.parts), strict=True):
            known[part, axis, labels.name, labels.type] = stored, labels.values
    found = []
    for part, axis, labels in _all_labels(parts):
        key = part, axis, labels.name, labels.type
        stored, old = known.get(key) or (StoredLabels(*key, new_lineage(), ()), labels.values)
        found.append(_revised(stored, old, _typed(labels), segment, compressing))
    return tuple(found)


def new_lineage() -> str:
    return os.urandom(12).hex()


def _all_labels(parts: Mapping[str, Schema]) -> Iterator[tuple[str, int, Labels]]:
    for part, schema in parts.items():
        for axis, dimension in enumerate(schema.dimensions):
            for labels in dimension.labels:
                yield part, axis, labels


def _typed(labels: Labels) -> Values:
    return np.ascontiguousarray(labels.values, DTYPES[labels.type])


def _revised(stored: StoredLabels, old: Values, new: Values, segment: SegmentWriter, compressing: bool) -> StoredLabels:
    def write(values: Values) -> LabelRun:
        data = _to_numbers(values)
        writer = StreamWriter(segment, data.dtype, compressing=compressing)
        writer.append(data, last=True)
        return LabelRun(segment.name, len(values), writer.finish())

    runs, done, lineage = [], 0, stored.lineage
    for run in stored.runs:
        span = slice(done, done + run.length)
        same = old is new or _same(old[span], new[span])
        lineage = lineage if same else new_lineage()
        if span.stop > len(new):
            break
        runs.append(run if same else write(new[span]))
        done = span.stop
    while runs and runs[-1].length < 2 * (len(new) - done) and runs[-1].length + len(new) - done <= _RUN_LABELS:
        done -= runs.pop().length
    runs += [write(new[at : at + _RUN_LABELS]) for at in range(done, len(new), _RUN_LABELS)]
    return stored._replace(lineage=lineage, runs=tuple(runs))


def _same(old: Values, new: Values) -> bool:
    return bool(old.tolist() == new.tolist() if old.dtype == object else old.tobytes() == new.tobytes())


def _to_numbers(values: Values) -> Values:
    if values.dtype != object:
        return values.view(np.int64) if values.dtype.kind in "Mm" else values
    texts = values.tolist()
    if wrong := [text for text in texts if not isinstance(text, str)]:
        raise DataError(f"text labels must all be text, but one is {wrong[0]!r}")
    return np.frombuffer(json.dumps(texts, ensure_ascii=False).encode(errors="surrogatepass"), np.uint8)


def _read_run(run: LabelRun, type: str, folder: Path) -> Values:
    data = np.empty(run.stream.length, np.uint8)
    StreamPage(segment_path(folder, run.segment), run.stream, 0, data.size).load(data)
    if type == "text":
        return np.array(json.loads(data.tobytes().decode(errors="surrogatepass")), object)
    return data.view(DTYPES[type])


class LabelCache:
    """The longest set of each lineage that was used recently. Earlier versions get views of it."""

    def __init__(self) -> None:
        self._longest: Recent[Labels] = Recent(_CACHED_LABELS)

    def attach(self, version: Version, folder: Path) -> Version:
        """A version from the catalog, with its labels."""
        parts = dict(version.parts)
        for stored in version.labels:
            dimensions = list(parts[stored.part].dimensions)
            field = dimensions[stored.axis]
            dimensions[stored.axis] = replace(field, labels=(*field.labels, self._load(stored, field.length, folder)))
            parts[stored.part] = replace(parts[stored.part], dimensions=tuple(dimensions))
        return replace(version, parts=parts)

    def remember(self, version: Version) -> None:
        """Keep the labels that were just committed. They are copied, since their writer may change them."""
        for stored, (_, _, labels) in zip(version.labels, _all_labels(version.parts), strict=True):
            known = self._longest.get(stored.lineage)
            if known is None or len(known.values) < len(labels.values):
                self._keep(stored, _typed(labels).copy())

    def _load(self, stored: StoredLabels, length: int, folder: Path) -> Labels:
        known = self._longest.get(stored.lineage)
        if known is not None and len(known.values) >= length:
            return known if len(known.values) == length else replace(known, values=known.values[:length])
        pieces, end = [np.empty(0, DTYPES[stored.type]) if known is None else known.values], 0
        for run in stored.runs:
            end += run.length
            if (missing := end - len(pieces[0])) > 0:
                pieces.append(_read_run(run, stored.type, folder)[-missing:])
        return self._keep(stored, np.concatenate(pieces))

    def _keep(self, stored: StoredLabels, values: Values) -> Labels:
        values.flags.writeable = False
        return self._longest.put(stored.lineage, Labels(stored.name, stored.type, values), len(values) + 100)
