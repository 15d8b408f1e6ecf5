"""Converting between a dimension's coordinates or labels and its positions, which count from 0."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from arraydb_operators.expressions.casts import exactly, refusing, strict
from arraydb_operators.expressions.nodes import Along, Expression
from arraydb_storage import Block, DataError, Dimension, Labels, Schema, Vector
from arraydb_storage.schema.types import NUMBERS, TIMES
from arraydb_storage.schema.values import Values

from ...labels.matching import as_type, converted, finder, matched, positions_among, value_text
from ...labels.rounding import is_blurred_by_float32


def meaning(dimension: Dimension, mode: int) -> Along:
    """What the dimension's name stands for in a formula."""
    labels = dimension.own_labels
    return Along(labels.type, mode, 0, labels) if labels else Along("int64", mode, dimension.start)


def cell_text(schema: Schema, positions: Sequence[int]) -> str:
    block = Block((1,), {}, None, tuple(np.array([at]) for at in positions))
    meanings = [meaning(each, mode) for mode, each in enumerate(schema.dimensions)]
    texts = (value_text(each.evaluate(block, None).values, each.type) for each in meanings)
    return f"({', '.join(f'{name}={text}' for name, text in zip(schema.dims, texts, strict=True))})"


def as_value_of(dimension: Dimension, value: Expression) -> Expression:
    type, purpose = meaning(dimension, 0).type, f", as the dimension '{dimension.name}' needs"
    if value.type != type and value.type in TIMES and type in TIMES:
        source = value.type
        value = refusing(
            value, lambda times: converted(converted(times, source, type), type, source) != times, type, purpose
        )
    if (own := dimension.own_labels) and (type, value.type) == ("float32", "float64"):
        value = refusing(value, lambda values: is_blurred_by_float32(values, own.values), type, purpose)
    return exactly(value, type, purpose)


def position_in(dimension: Dimension, value: Expression) -> Expression:
    """The position of each value, all of which the dimension is known to have."""
    labels = dimension.own_labels
    find = finder(labels.values, dimension.name) if labels else lambda values: values - dimension.start
    return strict("position", "int64", find, value)


def positions_of(dimension: Dimension, values: Values) -> Values:
    """The position of each of some values, which have the dimension's type."""
    labels = dimension.own_labels
    return positions_among(labels, values, dimension.name) if labels else values - dimension.start


def as_labels_of(dimension: Dimension, given: Labels) -> Values:
    """Distinct labels as values of a dimension's type. One that differs from a label only by rounding becomes that."""
    if (own := dimension.own_labels) and own.type.startswith("float") and given.type in NUMBERS:
        places = matched(given, own, dimension.name)
        values = np.where(places < 0, given.values, np.append(own.values, np.nan)[places])
        given = replace(given, type="float64", values=values)
    return as_value_of(dimension, Along(given.type, 0, 0, given)).along(len(given.values)).values


def grown(dimension: Dimension, values: Values, further: Sequence[Labels] = ()) -> Dimension:
    """The dimension with room for distinct `values` of its type. New labels go at the end, in the order given.

    `further` are labels of other names that go with `values`. Any others are NULL at the new positions.
    """
    own, name = dimension.own_labels, dimension.name
    if own:
        new = positions_among(own, values, name) < 0
        length = dimension.length + int(new.sum())
    else:
        end = dimension.start + dimension.length
        if len(outside := values[(values < dimension.start) | ((values >= end) & (not dimension.unbounded))]):
            raise DataError(f"{outside[0]} is outside the dimension {dimension}")
        new, length = values >= end, int(values.max(initial=end - 1)) + 1 - dimension.start
    if (added := length - dimension.length) == 0:
        return dimension
    offered, labels = {each.name: each for each in further if new.sum() == added}, []
    for each in dimension.labels:
        if not each.name:
            more = Vector(values[new])
        elif each.name in offered:
            more = as_type(offered[each.name].take(np.flatnonzero(new)), each.type).vector
        else:
            more = each.take(np.full(added, -1)).vector
        labels.append(each.extended(more))
    spans = tuple(each.take(np.append(np.arange(dimension.length), np.full(added, -1))) for each in dimension.spans)
    return replace(dimension, length=length, unbounded=True, labels=tuple(labels), spans=spans)
