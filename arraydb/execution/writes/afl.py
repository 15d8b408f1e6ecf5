"""AFL's `store` and `insert` into an array that exists. Dimensions go by position, whatever their names."""

from dataclasses import replace

import numpy as np

from arraydb_storage import DataError, Dimension, QueryError
from arraydb_storage.schema.types import NUMBERS

from ...planner.logical.plans import Plan, Relation
from ...planner.logical.scans import Renamed, Scan
from ...runtime.engine import Engine
from .change import Change
from .create import arranged
from .imports import ImportOptions, fitted, import_into, replacement
from .insert import insert


def store_into(target: Scan, source: Relation, engine: Engine) -> Change:
    """Plan AFL's `store`, which is like COPY with `replace`.

    However, a type that holds the new values stays, and an empty array keeps its whole schema.
    """
    options, filled = ImportOptions(replace=True), target.outline.population > 0
    if not isinstance(source, Plan):
        return import_into(target, source, options, None, engine)
    pairs = zip(target.schema.dimensions, source.schema.dimensions, strict=False)
    plan = fitted(source, target, filled) if all(ours.start == theirs.start for ours, theirs in pairs) else None
    if plan is None and not filled:
        raise QueryError(
            f"store: {source.name} is {source.schema}, which does not fit {target.name} {target.schema}; "
            "use redimension or insert, or remove the array first"
        )
    if plan is not None and filled:
        declared = {each.name: each for each in target.schema.attributes}
        attributes = tuple(
            replace(each, type=declared[each.name].type) if np.can_cast(each.dtype, declared[each.name].dtype) else each
            for each in plan.schema.attributes
        )
        plan = Renamed(plan, replace(plan.schema, attributes=attributes))
    return replacement(target, arranged(plan or source, options, engine))


def insert_into(target: Scan, source: Relation, engine: Engine) -> Change:
    if isinstance(source, Plan):
        ours, theirs = target.schema, source.schema
        if (len(ours.shape), len(ours.attributes)) != (len(theirs.shape), len(theirs.attributes)):
            raise QueryError(
                f"insert: {source.name} is {theirs}, but {target.name} {ours} has another number of dimensions or "
                "attributes; use redimension or project"
            )
        empty = not target.outline.population
        dimensions = (_comparable(*pair, empty) for pair in zip(ours.dimensions, theirs.dimensions, strict=True))
        source = Renamed(source, replace(theirs, dimensions=tuple(dimensions)))
    return insert(target, source, (), engine).change(target)


def _comparable(ours: Dimension, theirs: Dimension, empty: bool) -> Dimension:
    """Return the source's dimension, changed so that it is matched by coordinate unless both sides have labels."""
    if ours.own_labels and not theirs.own_labels:
        if not 0 <= (start := theirs.start - ours.start) <= ours.length - theirs.length:
            raise DataError(f"insert: {theirs} has no labels, and passes the end of those of {ours}")
        return replace(theirs, labels=(ours.take(range(start, start + theirs.length)).meaning,))
    adopted = empty and theirs.own_labels and theirs.own_labels.type not in NUMBERS
    return theirs if ours.own_labels or adopted else replace(theirs, labels=())
