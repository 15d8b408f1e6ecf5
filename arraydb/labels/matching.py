"""Looking up labels among other labels by value, allowing for different types and for rounding."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import repeat

import numpy as np

from arraydb_operators.expressions.casts import cast, common_type, to_text
from arraydb_operators.expressions.nodes import Column
from arraydb_storage import Block, DataError, Dimension, Labels, QueryError, Schema, Vector
from arraydb_storage.schema.types import NUMBERS, Type
from arraydb_storage.schema.values import Values

from .rounding import near_misses, paired_by_rounding
from .units import check_units

_SEARCH_RATIO = 64
"""With this many labels for each value that is looked up, one scan of the labels is quicker than indexing them."""


def value_text(values: Values, type: Type) -> str:
    """Return the first of the values as text, quoted for an error message."""
    text = str(to_text(values[:1], type)[0])
    return text if type in NUMBERS else repr(text)


def converted(values: Values, source: Type, type: Type) -> Values:
    return cast(Column(source, 0), type).evaluate(Block(values.shape, {0: Vector(values)}), None).values


def as_type(labels: Labels, type: Type) -> Labels:
    if labels.type == type:
        return labels
    block = Block(labels.values.shape, {0: labels.vector})
    return labels.with_values(cast(Column(labels.type, 0, may_be_null=True), type).evaluate(block, None), type)


def type_for_both(ours: Type, theirs: Type, name: str) -> Type:
    return common_type(f"matching '{name}'", [Column(ours, 0), Column(theirs, 1)])


def is_comparable(ours: Labels, theirs: Labels) -> bool:
    """Return whether two sets of labels can be compared: both numbers, text, durations, or times of one calendar."""
    try:
        type_for_both(ours.type, theirs.type, ours.name)
    except QueryError:
        return False
    return True


def has_null_labels(schema: Schema) -> bool:
    """Whether some position has no label of its own, so that a row could not name it."""
    masks = (each.own_labels.vector.nulls() for each in schema.dimensions if each.own_labels)
    return any(mask is not None and mask.any() for mask in masks)


def counts_from(values: Values, start: int) -> bool:
    """Whether the values are whole numbers that go up in ones from `start`."""
    return values.dtype.kind in "iu" and np.array_equal(values, np.arange(start, start + len(values)))


def _narrow_span(values: Values, most: int) -> range:
    """The range of 64-bit integers or times, if it has at most `most` values. Otherwise it is empty."""
    if values.dtype.kind not in "iMm" or values.itemsize != 8 or not values.dtype.isnative or not values.size:
        return range(0)
    low, high = int(values.view(np.int64).min()), int(values.view(np.int64).max())
    return range(low, high + 1) if high - low < most else range(0)


def distinct(values: Values) -> Values:
    """Return the distinct values in ascending order."""
    if values.dtype == object:
        return np.array(sorted(set(values.tolist())), object)
    if span := _narrow_span(values, len(values)):
        is_used = np.zeros(len(span), bool)
        is_used[values.view(np.int64) - span.start] = True
        return np.asarray((np.flatnonzero(is_used) + span.start).view(values.dtype))
    ordered = np.sort(values)  # Several times as fast as np.unique, which hashes.
    return np.asarray(ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]])


def finder(labels: Values, name: str) -> Callable[[Values], Values]:
    """A function that gives the position of each value among `labels`, or -1."""
    repeated = DataError(f"the labels of '{name}' repeat, so that they cannot be matched")
    if labels.dtype == object:
        if len(places := dict(zip(labels.tolist(), range(len(labels)), strict=True))) < len(labels):
            raise repeated
        return lambda texts: np.fromiter(map(places.get, texts.flat, repeat(-1)), np.int64).reshape(texts.shape)
    ordered = labels[order := np.argsort(labels)]
    if (ordered[1:] == ordered[:-1]).any():
        raise repeated

    def find(values: Values) -> Values:
        if not len(labels):
            return np.full(values.shape, -1)
        if values.dtype == labels.dtype and (span := _narrow_span(values, values.size // 4)):
            places = search((np.arange(len(span)) + span.start).view(values.dtype))
            return np.asarray(places.take(values.view(np.int64) - span.start))
        return search(values)

    def search(values: Values) -> Values:
        nearest = np.minimum(np.searchsorted(ordered, values), len(labels) - 1)
        return np.where(ordered[nearest] == values, order[nearest], -1)

    return find


def has_repeats(values: Values) -> bool:
    if values.dtype == object:
        return len(set(values.tolist())) < len(values)
    return not (values[1:] > values[:-1]).all() and len(distinct(values)) < len(values)


def searched(labels: Labels, values: Values) -> Values:
    """Return the labels that `positions_among` searches for some values. Only these must not repeat."""
    return labels.values[labels.candidates(values)] if _are_few(values, labels) else labels.values


def _are_few(values: Values, labels: Labels) -> bool:
    return len(values) * _SEARCH_RATIO < len(labels.values)


def positions_among(labels: Labels, values: Values, name: str) -> Values:
    """The position of each value, which has the labels' type, or -1. A few values cost little among many labels."""
    if not _are_few(values, labels):
        return finder(labels.values, name)(values)
    candidates = labels.candidates(values)
    return np.asarray(np.append(candidates, -1)[finder(labels.values[candidates], name)(values)])


def matched(ours: Labels, theirs: Labels, name: str, *, exactly: bool = False) -> Values:
    """For each of our labels, the position of the one of theirs that means the same, or -1.

    Floats may differ by rounding, unless they are to match `exactly`.
    """
    check_units(
        {"the other side": ours, f"'{name}' of one side": theirs},
        "convert one side's labels with ALTER ARRAY ... SET LABELS",
    )
    type = type_for_both(ours.type, theirs.type, name)
    places = positions_among(as_type(theirs, type), as_type(ours, type).values, name)
    if type.startswith("float") and not exactly and (places < 0).any():
        places = np.where(places < 0, paired_by_rounding(ours.values, theirs.values), places)
    return places if ours.null is None else np.where(ours.null, -1, places)


def report_near_misses(ours: Labels, theirs: Labels, name: str) -> None:
    """Give a notice if a join leaves out labels that nearly match."""
    if not is_comparable(ours, theirs) or {ours.values.dtype.kind, theirs.values.dtype.kind} <= set("biu"):
        return
    ours, theirs = (replace(each, values=distinct(each.values), null=None) for each in (ours, theirs))
    first, second = near_misses(ours.values, theirs.values, matched(ours, theirs, name))
    if len(first):
        logging.getLogger("arraydb").warning(
            "In '%s' there is no partner for %s label(s) that nearly match one, such as %s and %s. "
            "If they are the same, round or trim the labels first.",
            name,
            f"{len(first):,}",
            value_text(ours.values[first], ours.type),
            value_text(theirs.values[second], theirs.type),
        )


def differences(ours: Labels, theirs: Labels) -> Values:
    """True where two comparable sets of labels of one shape differ by more than rounding. NULL equals NULL."""
    first, second = ours.values.reshape(-1), theirs.values.reshape(-1)
    differs = (first != second) & ((first == first) | (second == second))
    if ours.type in NUMBERS and differs.any():
        (ordered, places), others = np.unique(first, return_inverse=True), np.unique(second)
        differs &= np.append(others, np.nan)[paired_by_rounding(ordered, others)][places] != second
    masks = [np.zeros(len(first), bool) if each.null is None else each.null.reshape(-1) for each in (ours, theirs)]
    return np.asarray(differs | (masks[0] != masks[1]))


def rows_by_label(ours: Dimension, theirs: Dimension) -> Values | None:
    """For each of our positions, theirs or -1. Without labels of a kind, `None` unless the lengths are equal."""
    if (pair := counterparts(ours, theirs)) is None or pair[0] == pair[1]:
        return np.arange(ours.length) if ours.length == theirs.length else None
    return matched(*pair, ours.name) if is_comparable(*pair) else np.full(ours.length, -1)


def counterparts(ours: Dimension, theirs: Dimension) -> tuple[Labels, Labels] | None:
    """The dimensions' own labels, or else further ones of the same name.

    Plain coordinates meet labels that are the same numbers in any order.
    """
    if ours.own_labels and theirs.own_labels:
        return ours.own_labels, theirs.own_labels
    if (own := ours.own_labels or theirs.own_labels) and "int" in own.type:
        one, other = ours.meaning, theirs.meaning
        if np.array_equal(np.sort(one.values), np.sort(other.values)):
            return one, other
    named = {(each.name or theirs.name).casefold(): each for each in theirs.labels}
    pairs = ((each, named.get((each.name or ours.name).casefold())) for each in ours.labels)
    return next(((mine, found) for mine, found in pairs if found), None)
