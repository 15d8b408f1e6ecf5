"""Keeping a dimension of times or numbers sorted when data for earlier labels is appended."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from arraydb_storage import Dimension
from arraydb_storage.schema.values import Values

from ...labels.matching import value_text
from ...planner.binder.afl.combining import overlaid
from ...planner.binder.afl.reshaping import conformed
from ...planner.binder.slicing import take
from ...planner.binder.sql.aligning import Places, moved
from ...planner.logical.cells import FromRows
from ...planner.logical.scans import Scan
from .change import Change
from .create import write_plan
from .insert import NewCells


def in_label_order(target: Scan, cells: NewCells, source: str, key: str) -> Change:
    """Write new cells, and move old ones where the new labels belong before them.

    `key` names further labels that give the order, in place of a dimension's own.
    """
    schema = cells.schema
    orders = [_order(old, new, key) for old, new in zip(target.schema.dimensions, schema.dimensions, strict=True)]
    orders = [None if _are_identifiers(target, cells, mode) else order for mode, order in enumerate(orders)]
    if all(each is None for each in orders) or not target.outline.population:
        return cells.change(target)
    dimensions, old_places, new_places, tail = [], list[Places](), list[Places](), []
    for mode, (dimension, order) in enumerate(zip(schema.dimensions, orders, strict=True)):
        span = cells.region[mode] if cells.region else range(dimension.length)
        if order is None:
            dimensions.append(dimension)
            old_places.append(0)
            new_places.append(span.start if span.step == 1 else np.asarray(span))
            tail.append(range(dimension.length))
            continue
        dimensions.append(replace(dimension.take(order), start=dimension.start, unbounded=dimension.unbounded))
        ranks, first = np.argsort(order), int(np.flatnonzero(order != np.arange(len(order)))[0])
        old_places.append(ranks[: target.shape[mode]])
        new_places.append(ranks[np.asarray(span)])
        tail.append(range(first, dimension.length))
        _give_notice(source, dimensions[-1], key, first)
    result = replace(schema, dimensions=tuple(dimensions))
    bare = [Dimension(each.name, each.length) for each in dimensions]
    new = moved(cells.plan, new_places, bare)
    plan = overlaid(
        [moved(target, old_places, bare), conformed(new, replace(new.schema, attributes=schema.attributes), bare)]
    )
    is_exact = cells.region is None or cells.plan.outline.full
    fills = is_exact and target.outline.population + cells.plan.outline.population == schema.cells
    if fills and sum(old != new for old, new in zip(target.shape, schema.shape, strict=True)) == 1:
        part = take(plan, tail)  # No cell is empty, so the part that moves can simply be overwritten.
        return Change(result, [part], partial(write_plan, part, region=tuple(tail)))
    return Change(result, [plan], partial(write_plan, plan), clears=True)


def _are_identifiers(target: Scan, cells: NewCells, mode: int) -> bool:
    """Rows that mix known whole numbers with new ones are a log of things such as users, whose order means nothing."""
    labels = cells.schema.dimensions[mode].own_labels
    if not (isinstance(cells.plan, FromRows) and labels and labels.values.dtype.kind in "iu"):
        return False
    return cells.region is None and cells.plan.labels_used[mode] > cells.schema.shape[mode] - target.shape[mode]


def _order(old: Dimension, grown: Dimension, key: str) -> Values | None:
    """Return the positions of a grown dimension in sorted order.

    Return `None` if they are sorted already, or were not sorted before.
    """
    named = {each.name: each for each in grown.labels}
    labels = named.get(key) or named.get("")
    if labels is None or labels.type in ("text", "bool") or not 0 < old.length < grown.length:
        return None
    values = labels.values
    guide = values[: old.length] if old.length > 1 else values[old.length :]
    rises, falls = (guide[1:] > guide[:-1]).all(), (guide[1:] < guide[:-1]).all()
    if (old.length > 1 and not (rises or falls)) or labels.null is not None or (values != values).any():
        return None
    step = -1 if falls and not rises else 1
    recent = values[old.length - 1 :][::step]
    return None if (recent[1:] >= recent[:-1]).all() else np.argsort(values, kind="stable")[::step]


def _give_notice(source: str, dimension: Dimension, key: str, first: int) -> None:
    labels = next((each for each in dimension.labels if each.name == key), dimension.meaning)
    logging.getLogger("arraydb").warning(
        "The labels of %s come before the last of '%s', so they take their places in order, from %s. "
        "Later positions have moved.",
        *(source, dimension.name, value_text(labels.values[first:], labels.type)),
    )
