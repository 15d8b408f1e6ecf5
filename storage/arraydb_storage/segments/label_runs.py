"""Storing labels in segments.

A set of labels is a list of runs, and a new version shares the runs that it did not change.

Appended labels make a new run, which swallows those before it that are less than twice as long. So a set that grows one
label at a time has few runs, and each label is rewritten only a logarithmic number of times. Labels with several axes
are stored in row-major order.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from ..errors import DataError
from ..schema.definition import Schema
from ..schema.label_placement import PlacedLabels, attached, placed_labels
from ..schema.labels import Labels
from ..schema.types import DTYPES
from ..schema.values import Values
from ..system.recent_cache import RecentCache
from .segment import SegmentFolder, SegmentWriter
from .stream import StreamPage, StreamWriter
from .version import LabelRun, StoredLabels, Version

_RUN_LABELS = 1 << 15
_CACHED_LABELS = 1 << 23
_NO_VALUES = np.empty(0)


def write_labels(
    parts: Mapping[str, Schema], previous: Version | None, segment: SegmentWriter, *, compressing: bool
) -> tuple[StoredLabels, ...]:
    """Store all labels, as far as `previous` does not have them."""
    known = {}
    if previous is not None:
        earlier = {_key(blank): labels for blank, labels in _all_labels(previous.parts)}
        known = {_key(stored): (stored, earlier[_key(stored)]) for stored in previous.labels}
    found = []
    for blank, labels in _all_labels(parts):
        stored, old = known.get(_key(blank)) or (blank, labels)
        runs, kept = _revised(stored.runs, _flat(old), _flat(labels), segment, compressing)
        null_runs, kept_nulls = _revised(stored.null_runs, _mask(old), _mask(labels), segment, compressing)
        continues = stored is not blank and kept and kept_nulls and bool(null_runs) == bool(stored.null_runs)
        lineage = stored.lineage if continues else new_lineage()
        found.append(blank._replace(lineage=lineage, runs=runs, null_runs=null_runs))
    return tuple(found)


def new_lineage() -> str:
    return os.urandom(12).hex()


def _key(stored: StoredLabels) -> str:
    """Return the key by which a set of labels is recognised from one version to the next."""
    place = [list(stored.details.get(name, ())) for name in ("modes", "attributes")]
    return repr((*stored[:4], place, stored.details.get("repeat", 0)))


def _all_labels(parts: Mapping[str, Schema]) -> list[tuple[StoredLabels, Labels]]:
    """Each set of labels, with its record as yet without runs.

    A model has a part for each dimension, so labels can span several parts. Modes and attributes are therefore
    numbered through all the parts.
    """
    owners = [(part, axis) for part, schema in parts.items() for axis in range(len(schema.dimensions))]
    dimensions = [each for schema in parts.values() for each in schema.dimensions]
    attributes = [each for schema in parts.values() for each in schema.attributes]
    found: dict[str, tuple[StoredLabels, Labels]] = {}
    for placed in _with_repeated_spans(placed_labels(dimensions, attributes), parts):
        labels = placed.labels
        details: dict[str, Any] = {"metadata": dict(labels.metadata)} if labels.metadata else {}
        details |= {} if labels.is_coordinate else {"is_coordinate": False}
        if not placed.is_plain:
            details |= {"shape": labels.values.shape, "extra_axes": labels.extra_axes}
            details |= {"modes": placed.modes, "attributes": placed.attributes}
        part, axis = owners[placed.modes[0]] if placed.is_plain else ("", -1)
        blank = StoredLabels(part, axis, labels.name, labels.type, "", (), (), details)
        while _key(blank) in found:
            details["repeat"] = details.get("repeat", 0) + 1
        found[_key(blank)] = blank, labels
    return list(found.values())


def _with_repeated_spans(placed: list[PlacedLabels], parts: Mapping[str, Schema]) -> list[PlacedLabels]:
    """Several parts of a model may each have all the dimensions of some labels, but `placed` has only the first."""
    listed, first = {(each.labels.name, each.modes) for each in placed}, 0
    for schema in parts.values():
        for own in placed_labels(schema.dimensions) if first else ():
            modes = tuple(first + mode for mode in own.modes)
            if (own.labels.name, modes) not in listed:
                placed.append(own._replace(modes=modes))
        first += len(schema.dimensions)
    return placed


def _flat(labels: Labels) -> Values:
    return np.ascontiguousarray(labels.values, DTYPES[labels.type]).reshape(-1)


def _mask(labels: Labels) -> Values:
    return _NO_VALUES if labels.null is None else np.ascontiguousarray(labels.null).reshape(-1)


def _revised(
    stored: Sequence[LabelRun], old: Values, new: Values, segment: SegmentWriter, compressing: bool
) -> tuple[tuple[LabelRun, ...], bool]:
    """Return the runs of `new`, reusing the unchanged runs of `old`, and whether `old` is a prefix of `new`."""

    def write(values: Values) -> LabelRun:
        data = _to_numbers(values)
        writer = StreamWriter(segment, data.dtype, compressing=compressing)
        writer.append(data, last=True)
        return LabelRun(segment.name, len(values), writer.finish())

    runs, done, continues = [], 0, True
    shares_memory = old.ctypes.data == new.ctypes.data
    for run in stored:
        span = slice(done, done + run.length)
        if span.stop > len(new):
            continues = False
            break
        same = shares_memory or _same(old[span], new[span])
        continues = continues and same
        runs.append(run if same else write(new[span]))
        done = span.stop
    while runs and runs[-1].length < 2 * (len(new) - done) and runs[-1].length + len(new) - done <= _RUN_LABELS:
        done -= runs.pop().length
    runs += [write(new[at : at + _RUN_LABELS]) for at in range(done, len(new), _RUN_LABELS)]
    return tuple(runs), continues


def _same(old: Values, new: Values) -> bool:
    """Compare two arrays.

    Comparing bytes first is a shortcut for text too, since equal texts usually have equal pointers.
    """
    return old.tobytes() == new.tobytes() or (old.dtype == object and old.tolist() == new.tolist())


def _to_numbers(values: Values) -> Values:
    if values.dtype != object:
        return values.view(np.int64) if values.dtype.kind in "Mm" else values
    texts = values.tolist()
    if wrong := [text for text in texts if not isinstance(text, str)]:
        raise DataError(f"text labels must all be text, but one is {wrong[0]!r}")
    return np.frombuffer(json.dumps(texts, ensure_ascii=False).encode(errors="surrogatepass"), np.uint8)


def _read_runs(runs: Sequence[LabelRun], type: str, folder: SegmentFolder, known: Values | None = None) -> Values:
    """All the values of some runs, of which the first are already `known`."""
    pieces, end = [np.empty(0, DTYPES[type]) if known is None else known], 0
    for run in runs:
        end += run.length
        if (missing := end - len(pieces[0])) > 0:
            pieces.append(_read_run(run, type, folder)[-missing:])
    values = np.concatenate(pieces)
    values.flags.writeable = False
    return values


def _page(run: LabelRun, folder: SegmentFolder) -> StreamPage:
    return StreamPage(folder.segment(run.segment), run.stream, 0, run.stream.length)


def _read_run(run: LabelRun, type: str, folder: SegmentFolder) -> Values:
    _page(run, folder).load(data := np.empty(run.stream.length, np.uint8))
    if type == "text":
        return np.array(json.loads(data.tobytes().decode(errors="surrogatepass")), object)
    return data.view(DTYPES[type])


class LabelCache:
    """The longest set of each lineage that was used recently. Earlier versions get views of it."""

    def __init__(self) -> None:
        self._longest: RecentCache[Labels] = RecentCache(_CACHED_LABELS)

    def attach(self, version: Version, folder: SegmentFolder) -> Version:
        """A version from the catalog, with its labels."""
        if not version.labels:
            return version
        for stored in version.labels if folder.is_remote else ():  # So that they are downloaded at once.
            for run in stored.runs if self._longest.get(stored.lineage) is None else ():
                _page(run, folder).prefetch()
        parts = version.parts
        owners = [(part, axis) for part, schema in parts.items() for axis in range(len(schema.dimensions))]
        placed = [
            PlacedLabels(
                self._load(stored, folder),
                tuple(stored.details["modes"]) if stored.axis < 0 else (owners.index((stored.part, stored.axis)),),
                tuple(stored.details.get("attributes", ())),
            )
            for stored in version.labels
        ]
        all_dimensions, all_attributes = attached(
            placed,
            [each for schema in parts.values() for each in schema.dimensions],
            [each for schema in parts.values() for each in schema.attributes],
        )
        dimensions, attributes = iter(all_dimensions), iter(all_attributes)
        labelled = {
            part: replace(
                schema,
                dimensions=tuple(islice(dimensions, len(schema.dimensions))),
                attributes=tuple(islice(attributes, len(schema.attributes))),
            )
            for part, schema in parts.items()
        }
        return replace(version, parts=labelled)

    def remember(self, version: Version) -> None:
        """Keep the labels that were just committed."""
        written = {_key(blank): labels for blank, labels in _all_labels(version.parts)}
        for stored in version.labels:
            known, labels = self._longest.get(stored.lineage), written[_key(stored)]
            if known is None or known.values.size < labels.values.size:
                self._keep(stored, labels.frozen())

    def _load(self, stored: StoredLabels, folder: SegmentFolder) -> Labels:
        details, count = stored.details, sum(run.length for run in stored.runs)
        shape = tuple(details.get("shape", (count,)))
        extra_axes = tuple(details.get("extra_axes", ()))
        description = details.get("metadata", {}), extra_axes, details.get("is_coordinate", True)
        known = self._longest.get(stored.lineage)
        same_shape = known is not None and known.values.shape == shape
        if known and same_shape and (known.metadata, known.extra_axes, known.is_coordinate) == description:
            return known  # It brings along what it has cached.
        if known is not None and known.values.size >= prod(shape):
            values = known.values.reshape(-1)[:count]
        else:
            values = _read_runs(stored.runs, stored.type, folder, known.values.reshape(-1) if known else None)
        null = _read_runs(stored.null_runs, "bool", folder).reshape(shape) if stored.null_runs else None
        labels = Labels(stored.name, stored.type, values.reshape(shape), null, *description)
        return labels if known is not None and known.values.size > count else self._keep(stored, labels)

    def _keep(self, stored: StoredLabels, labels: Labels) -> Labels:
        return self._longest.put(stored.lineage, labels, labels.values.size + 100)
