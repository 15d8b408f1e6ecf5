"""Plans for a part of an array: a slice in brackets, or any ascending positions of each dimension."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from arraydb_operators.expressions.chunk_skipping import listed
from arraydb_storage import Dimension, Labels
from arraydb_storage.schema.values import Values

from ..logical.plans import Plan
from ..logical.reshaping import Take
from ..logical.scans import Renamed, Slice
from ..rules.rewriter import rewritten
from .operands import select


def sliced(source: Plan, key: Any) -> Plan:
    """Plan `source[key]`, with NumPy's meaning."""
    selection = select(source.schema, key)
    return source.sliced_elsewhere(selection) or rewritten(Slice(source, selection))


def take(source: Plan, choices: Sequence[range | Values]) -> Plan:
    """Plan some ascending positions of each dimension. Unlike a slice's, they keep their coordinates."""
    if tuple(map(len, choices)) == source.shape:
        return source
    pairs = zip(source.schema.dimensions, choices, strict=True)
    dimensions = tuple(each if len(choice) == each.length else _narrowed(each, choice) for each, choice in pairs)
    if len(spans := tuple(each for each in choices if isinstance(each, range))) < len(choices):
        return Take(source, choices, dimensions=dimensions)
    part = rewritten(Slice(source, spans))
    return Renamed(part, replace(part.schema, dimensions=dimensions))


def _narrowed(dimension: Dimension, positions: range | Values) -> Dimension:
    """Coordinates with gaps between them become labels."""
    taken = dimension.take(positions)
    if isinstance(positions, range) and (positions.step == 1 or len(positions) < 2):
        return replace(taken, start=dimension.start + positions.start)
    if dimension.own_labels:
        return taken
    coordinates = listed(positions) + dimension.start if dimension.start else listed(positions)
    return replace(taken, labels=(Labels("", "int64", coordinates), *taken.labels))
