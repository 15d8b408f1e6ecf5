"""Bringing the dimensions of two arrays into line: by label where both have labels, and otherwise by coordinate."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.expressions.chunk_skipping import regular
from arraydb_operators.expressions.nodes import Along, Expression
from arraydb_operators.relational.joins.lookup import Link
from arraydb_storage import Attribute, DataError, Dimension, Labels, QueryError, Schema
from arraydb_storage.schema.values import Values

from ....labels.matching import as_type, finder, matched, report_near_misses, type_for_both
from ....labels.reshaping import with_labels_of
from ....schemas import Names, plan_schema
from ...logical.cells import FromRows
from ...logical.coordinates import grown, positions_of
from ...logical.plans import Plan
from ...logical.reshaping import Embed, Reorder
from ...logical.scans import Renamed
from ..slicing import take
from .scope import Scope

Places = int | Values
"""The new position for each old position, or one offset to add to them all."""


def reschemed(source: Plan, **changes: Any) -> Plan:
    return Renamed(source, replace(source.schema, **changes))


def is_sparse(plan: Plan) -> bool:
    return plan.outline.sparse and bool(plan.shape)


def relisted(source: Plan, positions: Sequence[Expression], dimensions: Sequence[Dimension]) -> Plan:
    """Move each cell to the position that the formulas give it, by way of rows."""
    like, scope = source.outline, Scope.of(source)
    schema = plan_schema(dimensions, source.schema.attributes, like.population)
    rows = scope.rows(columns_in(schema), [*positions, *scope.attributes], ordered=False)
    full = like.full and schema.cells == like.cells
    return FromRows(rows, schema, like.population, like.nullable, full, metadata=source.metadata)


def columns_in(schema: Schema) -> list[str]:
    return [*schema.dims, *(each.name for each in schema.attributes)]


def moved(source: Plan, places: Sequence[Places], dimensions: Sequence[Dimension]) -> Plan:
    """Move the cells into other dimensions, which have a place for each of them."""
    shape, places = tuple(each.length for each in dimensions), list(map(_offset_if_possible, places))
    if len(offsets := [each for each in places if isinstance(each, int)]) == len(places):
        if shape == source.shape:
            return reschemed(source, dimensions=tuple(dimensions))
        return Embed(source, offsets, shape, dimensions=dimensions)
    if is_sparse(source) or source.outline.population * 256 < prod(shape):
        positions = [
            Along("int64", mode, each) if isinstance(each, int) else Along("int64", mode, 0, Labels("", "int64", each))
            for mode, each in enumerate(places)
        ]
        return relisted(source, positions, dimensions)
    links = [Link(mode, _inverse(*pair)) for mode, pair in enumerate(zip(places, shape, strict=True))]
    return Reorder(source, links, shape, dimensions=dimensions)


def _offset_if_possible(places: Places) -> Places:
    if isinstance(places, int) or (np.diff(places) != 1).any():
        return places
    return int(places[0]) if len(places) else 0


def _inverse(places: Places, length: int) -> Places:
    if isinstance(places, int):
        return -places
    inverse = np.full(length, -1)
    inverse[places] = np.arange(len(places))
    return inverse


def shared(
    left: Plan, right: Plan, pairs: Sequence[tuple[int, int]], *, whole: bool = False
) -> tuple[Plan, Plan, list[Dimension]]:
    """Cut two arrays down to the positions that both have in each pair of modes, in the left array's order.

    Also return the left array's dimensions, with the labels of both.

    If they must share the `whole` of each, coordinates are counted from each one's start.
    """
    ours: list[range | Values] = list(map(range, left.shape))
    theirs: list[range | Values] = list(map(range, right.shape))
    places: list[Places] = [0] * len(right.shape)
    for mode, other in pairs:
        first, second = left.schema.dimensions[mode], right.schema.dimensions[other]
        if whole and first.length != second.length:
            raise QueryError(f"{first} of {left.name} and {second} of {right.name} must have the same length")
        if first.own_labels and second.own_labels and first.own_labels != second.own_labels:
            finder(first.own_labels.values, first.name)  # It refuses labels that repeat.
            found = matched(first.own_labels, second.own_labels, second.name)
            if not whole:
                report_near_misses(first.own_labels, second.own_labels, first.name)
            if whole and (found < 0).any():
                raise DataError(f"'{first.name}' of {left.name} and '{second.name}' of {right.name} differ in labels")
            ours[mode], found = regular(np.flatnonzero(found >= 0)), found[found >= 0]
            theirs[other], places[other] = regular(np.sort(found)), np.argsort(found)
        elif not (whole or (first.own_labels and second.own_labels)):
            ours[mode], theirs[other] = _overlap(first, second), _overlap(second, first)
    left, right = take(left, ours), take(right, theirs)
    reordered = [
        each if isinstance(order, int) else each.take(np.argsort(order))
        for each, order in zip(right.schema.dimensions, places, strict=True)
    ]
    dimensions = list(left.schema.dimensions)
    for mode, other in pairs:
        dimensions[mode] = with_labels_of(dimensions[mode], reordered[other])
    return left, moved(right, places, reordered), dimensions


def _overlap(ours: Dimension, theirs: Dimension) -> range:
    start = theirs.start - ours.start
    return range(ours.length)[max(0, start) : max(0, start + theirs.length)] or range(0)


def extended(ours: Dimension, theirs: Dimension) -> tuple[Dimension, Values]:
    """Return the union of two labelled dimensions, with new labels last, and the places of the second's positions."""
    offered, labels = {each.name: each for each in theirs.labels}, []
    for each in ours.labels:
        if other := offered.get(each.name):
            labels.append(as_type(each, type_for_both(each.type, other.type, ours.name)))
    first, new = replace(ours, labels=tuple(labels)), theirs.meaning
    finder(new.values, theirs.name)  # It refuses labels that repeat.
    old = matched(new, ours.meaning, ours.name)
    values = as_type(new, first.meaning.type).values.copy()
    values[old >= 0] = first.meaning.values[old[old >= 0]]
    both = grown(first, values, theirs.labels)
    return replace(both, unbounded=ours.unbounded), positions_of(both, values)


def united(ours: Dimension, theirs: Dimension) -> tuple[Dimension, Places, Places]:
    """Return the union of two dimensions, and where the positions of each lie in it."""
    if ours.own_labels and ours.own_labels == theirs.own_labels:
        return with_labels_of(ours, theirs), 0, 0
    if ours.own_labels and theirs.own_labels:
        report_near_misses(ours.own_labels, theirs.own_labels, ours.name)
        both, places = extended(ours, theirs)
        return both, 0, places
    start = min(ours.start, theirs.start)
    both = Dimension(ours.name, max(each.start + each.length for each in (ours, theirs)) - start, start, ours.unbounded)
    for each in (ours, theirs):
        if each.length == both.length:
            both = with_labels_of(both, each)
        elif each.own_labels:
            raise DataError(f"only one side has labels for '{ours.name}', and they do not cover all of {both}")
    return both, ours.start - start, theirs.start - start


def named_apart(dimensions: Sequence[Dimension], attributes: Sequence[Attribute]) -> tuple[Dimension, ...]:
    """Return the dimensions, with an underscore after any name that an attribute or an earlier dimension has."""
    names = Names()
    for attribute in attributes:
        names.free(attribute.name)
    return tuple(map(names.labelled, [replace(each, name=names.free(each.name)) for each in dimensions]))
