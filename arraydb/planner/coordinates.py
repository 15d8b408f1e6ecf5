"""Between the values that a dimension means and its positions."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from arraydb_operators.scalar.casts import cast, common_type, each_distinct, exactly, refusing, strict, to_text
from arraydb_operators.scalar.expressions import Along, Column, Expression
from arraydb_storage import Block, DataError, Dimension, Labels, QueryError, Schema, Vector
from arraydb_storage.types import NUMBERS, TIMES, Type
from arraydb_storage.values import Values


def meaning(dimension: Dimension, mode: int) -> Along:
    """What the dimension's name stands for in a formula."""
    labels = dimension.own_labels
    return Along(labels.type, mode, 0, labels) if labels else Along("int64", mode, dimension.start)


def value_text(values: Values, type: Type) -> str:
    """The first of some values, as a message quotes it."""
    text = str(to_text(values[:1], type)[0])
    return text if type in NUMBERS else repr(text)


def cell_text(schema: Schema, positions: Sequence[int]) -> str:
    block = Block((1,), {}, None, tuple(np.array([at]) for at in positions))
    meanings = [meaning(each, mode) for mode, each in enumerate(schema.dimensions)]
    texts = (value_text(each.evaluate(block, None).values, each.type) for each in meanings)
    return f"({', '.join(f'{name}={text}' for name, text in zip(schema.dims, texts, strict=True))})"


def converted(values: Values, source: Type, type: Type) -> Values:
    return cast(Column(source, 0), type).evaluate(Block(values.shape, {0: Vector(values)}), None).values


def distinct(values: Values) -> Values:
    """In order."""
    if values.dtype == object:
        return np.array(sorted(set(values.tolist())), object)
    ordered = np.sort(values)  # Several times as fast as np.unique, which hashes.
    return np.asarray(ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]])


def finder(labels: Values, name: str) -> Callable[[Values], Values]:
    """A function that gives the position of each value among `labels`, or -1."""
    if len(ordered := distinct(labels)) < len(labels):
        raise DataError(f"the labels of '{name}' repeat, so that they cannot be matched")
    if labels.dtype == object:
        places = {label: at for at, label in enumerate(labels.tolist())}
        return each_distinct(lambda text: places.get(text, -1), "int64")
    order = np.argsort(labels)

    def find(values: Values) -> Values:
        if not len(labels):
            return np.full(values.shape, -1)
        nearest = np.minimum(np.searchsorted(ordered, values), len(labels) - 1)
        return np.where(ordered[nearest] == values, order[nearest], -1)

    return find


def matched(ours: Labels, theirs: Labels, name: str) -> Values:
    """For each of our labels, the position of the equal one of theirs, or -1."""
    type = common_type(f"matching '{name}'", [Column(ours.type, 0), Column(theirs.type, 1)])
    values, labels = (converted(each.values, each.type, type) for each in (ours, theirs))
    return finder(labels, name)(values)


def as_value_of(dimension: Dimension, value: Expression) -> Expression:
    type, purpose = meaning(dimension, 0).type, f", as the dimension '{dimension.name}' needs"
    if value.type != type and value.type in TIMES and type in TIMES:
        source = value.type
        value = refusing(
            value, lambda times: converted(converted(times, source, type), type, source) != times, type, purpose
        )
    return exactly(value, type, purpose)


def position_in(dimension: Dimension, value: Expression, texts: Values | None = None) -> Expression:
    """The position of each value, all of which the dimension is known to have. They may be the numbers of `texts`."""
    labels = dimension.own_labels
    find = finder(labels.values, dimension.name) if labels else lambda values: values - dimension.start
    return strict("position", "int64", find if texts is None else find(texts).take, value)


def grown(dimension: Dimension, values: Values, further: Sequence[Labels] = ()) -> Dimension:
    """The dimension with room for distinct `values` of its type. New labels go at the end, in the order given.

    `further` are labels of other names that go with `values`.
    """
    own, name = dimension.own_labels, dimension.name
    if own:
        new = finder(own.values, name)(values) < 0
        length = dimension.length + int(new.sum())
    else:
        end = dimension.start + dimension.length
        if len(outside := values[(values < dimension.start) | ((values >= end) & (not dimension.unbounded))]):
            raise DataError(f"{outside[0]} is outside the dimension {dimension}")
        new, length = values >= end, int(values.max(initial=end - 1)) + 1 - dimension.start
    if length == dimension.length:
        return dimension
    offered, labels = {each.name: each for each in further}, []
    for each in dimension.labels:
        more = offered.get(each.name) if each.name else replace(each, values=values)
        if more is None or new.sum() != length - dimension.length:
            raise QueryError(
                f"'{name}' cannot grow, since its new positions have no labels '{each.name}'; drop those first"
            )
        labels.append(
            replace(each, values=np.concatenate([each.values, converted(more.values[new], more.type, each.type)]))
        )
    return replace(dimension, length=length, unbounded=True, labels=tuple(labels))
