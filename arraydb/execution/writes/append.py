"""Appending to an array. Only new cells may be added, and labels that are sorted stay sorted."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from arraydb_operators.arrays.chunked import replaced
from arraydb_operators.expressions.nodes import Along, Expression
from arraydb_operators.relational.cells.rows import positioned
from arraydb_operators.relational.joins.joined import Joined
from arraydb_operators.relational.joins.lookup import Link
from arraydb_operators.runtime.run import Run
from arraydb_storage import Attribute, ConflictError, DataError, Dimension, Labels, QueryError, Schema, Writer
from arraydb_storage.schema.types import TIMES, Type, zone_of

from ...labels.concatenation import with_joined_labels
from ...labels.matching import as_type, counts_from, is_comparable, matched, type_for_both, value_text
from ...labels.reshaping import scalar_label, with_dimension
from ...labels.rounding import is_blurred_by_float32
from ...labels.units import check_units
from ...metadata import combined, report_other_metadata
from ...modes import matching
from ...planner.binder.operands import find_mode
from ...planner.binder.sql.scope import Scope
from ...planner.binder.table_metadata import column_entries
from ...planner.binder.to_array import by_name, columns_for
from ...planner.logical.coordinates import cell_text
from ...planner.logical.plans import Plan, Relation
from ...planner.logical.reshaping import AddDimension, transposed
from ...planner.logical.scans import Renamed, Scan
from ...planner.physical.plans import physical
from ...runtime.engine import Engine
from .change import Change
from .create import crossed, in_order_of
from .insert import NewCells, new_cells
from .sorted_labels import in_label_order


def append(target: Scan, source: Relation, along: str | int | None, combine: str | None, engine: Engine) -> Change:
    """Plan an append.

    Rows go where their labels say. An array extends one dimension, and must match the target in the others.

    `along` names that dimension, or further labels of it, which then give the order.
    """
    check_same_units(target, source)
    if isinstance(source, Plan):
        mode, key = _mode_and_key(target, along)
        return in_label_order(target, _array_cells(target, source, mode, key, engine), source.name, key)
    cells = _widening_cells(target, target.schema, source, columns_for(source, target.schema, combine), engine, combine)
    change = in_label_order(target, cells, source.name, "")

    def write(writer: Writer, run: Run) -> None:
        _refuse_overlap(cells.plan, target, run)
        change.write(writer, run)

    return replace(change, write=write)


def check_same_units(target: Scan, source: Relation) -> None:
    """Refuse labels or attributes that state other units than the target's."""
    for dimension in target.schema.dimensions:
        if (ours := dimension.own_labels) and (theirs := _counterpart(dimension.name, ours, source)):
            sides = {f"'{dimension.name}' of {target.name}": ours, f"of {source.name}": theirs}
            check_units(sides, "convert its labels in a SELECT, and append that")
    for attribute in target.schema.attributes:
        if theirs := _counterpart(attribute.name, attribute, source):
            where = source.name if isinstance(source, Plan) else f"'{attribute.name}' of {source.name}"
            check_units(
                {f"the array {target.name}": attribute, where: theirs}, "convert it in a SELECT, and append that"
            )


def _counterpart(name: str, ours: Attribute | Labels, source: Relation) -> Attribute | Labels | None:
    """Return what the source has for an attribute of the target, or for the labels of the dimension `name`."""
    if not isinstance(source, Plan):
        return replace(ours, metadata=column_entries(source, name))
    if isinstance(ours, Attribute):
        return _partner(ours, source)
    return next((each.own_labels for each in source.schema.dimensions if matching(each.name, [name])), None)


def _partner(attribute: Attribute, source: Plan) -> Attribute | None:
    offered = source.schema.attributes
    return next((each for each in offered if len(offered) == 1 or matching(each.name, [attribute.name])), None)


def _with_units(attribute: Attribute, source: Plan) -> Attribute:
    """An attribute without units takes the first that are appended to it, so that later appends must agree."""
    if attribute.units or not (theirs := _partner(attribute, source)) or not theirs.units:
        return attribute
    return replace(attribute, metadata={**(attribute.metadata or {}), "units": theirs.units})


def _mode_and_key(target: Scan, along: str | int | None) -> tuple[int | None, str]:
    for mode, dimension in enumerate(target.schema.dimensions):
        if isinstance(along, str) and (found := matching(along, [each.name for each in dimension.labels])):
            return mode, found[0]
    return None if along is None else find_mode(target, along), ""


def _array_cells(target: Scan, source: Plan, mode: int | None, key: str, engine: Engine) -> NewCells:
    schema = target.schema
    source, mode = _lined_up(target, source, mode)
    ours, theirs = schema.dimensions[mode], _continuation(target, source, mode)
    dimensions = [
        replace(theirs if number == mode else other, name=own.name, start=own.start + own.length * (number == mode))
        for number, (own, other) in enumerate(zip(schema.dimensions, source.schema.dimensions, strict=True))
    ]
    offered = {each.name.casefold() for each in (*theirs.labels, *source.schema.attributes[0].labels)}
    if key and key.casefold() not in offered:
        raise QueryError(f"{source.name} has no labels '{key}' to order it by; append along '{ours.name}' instead")

    # The cells are placed by the dimensions' own labels alone, and the further labels are joined afterwards.
    placing = [_own_labels_only(new, old) for new, old in zip(dimensions, schema.dimensions, strict=True)]
    moved = Renamed(source, replace(source.schema, dimensions=tuple(placing)))
    bare = tuple(_own_labels_only(each, each) for each in schema.dimensions)
    growable = replace(schema, dimensions=replaced(bare, mode, replace(bare[mode], unbounded=True)))
    columns = by_name(moved.columns, [each.expression for each in Scope.of(moved).fields], schema, source.name)
    cells = _widening_cells(target, growable, moved, columns, engine)
    aligned = [
        _in_order_of(new, old) if number != mode else new
        for number, (new, old) in enumerate(zip(dimensions, schema.dimensions, strict=True))
    ]
    parts = {
        f"the array {target.name}": (schema.dimensions, schema.attributes),
        source.name: (aligned, source.schema.attributes),
    }
    joined, attributes = with_joined_labels(cells.schema.dimensions, schema.attributes, mode, parts, extending=True)
    attributes = tuple(_with_units(each, source) for each in attributes)
    kept = combined(replace(schema, attributes=attributes), target.metadata)
    report_other_metadata(kept, {source.name: combined(source.schema, source.metadata)})
    return replace(cells, schema=replace(cells.schema, dimensions=joined, attributes=attributes))


def _lined_up(target: Scan, source: Plan, mode: int | None) -> tuple[Plan, int]:
    """Return the source with the target's dimensions in their order, and the mode to append along."""
    schema = target.schema
    growing = [m for m, each in enumerate(schema.dimensions) if each.unbounded] if mode is None else [mode]
    if len(source.shape) == len(schema.shape) - 1:
        growing = growing or [m for m, name in enumerate(schema.dims) if scalar_label(source.schema, name)]
        source = _with_mode(source, growing[0], schema.dims[growing[0]]) if len(growing) == 1 else source
    source = in_order_of(source, schema.dims)
    if len(source.shape) != len(schema.shape) or crossed(source.schema.dims, schema.dims):
        raise QueryError(f"{source.name} is {source.schema}, which does not fit {target.name} {schema}")
    pairs = zip(schema.dimensions, source.schema.dimensions, strict=True)
    differing = [m for m, pair in enumerate(pairs) if not _agree(*pair)]
    if len(choices := growing if len(growing) == 1 else differing) != 1:
        raise QueryError(f"say which dimension of {target.name} to append along, with the option along")
    if wrong := [schema.dims[each] for each in differing if each != choices[0]]:
        raise DataError(f"{source.name} is on another grid than {target.name}: they differ in '{wrong[0]}'")
    return source, choices[0]


def _with_mode(source: Plan, mode: int, name: str) -> Plan:
    """Give a single slice a new dimension of length 1 at `mode`."""
    order = len(source.shape)
    taken = [*source.columns, *source.schema.dims, *(x.name for each in source.schema.dimensions for x in each.labels)]
    dimensions, attributes = with_dimension(source.schema, order, name + "_" * bool(matching(name, taken)))
    longer = AddDimension(source, dimensions=dimensions, attributes=attributes)
    return transposed(longer, (*range(mode), order, *range(mode, order)))


def _agree(ours: Dimension, theirs: Dimension) -> bool:
    own, other = ours.own_labels, theirs.own_labels
    if ours.length != theirs.length or not (own and other):
        return ours.length == theirs.length and bool(own or other or theirs.start in (0, ours.start))
    return own == other or bool((matched(other, own, ours.name) >= 0).all())


def _continuation(target: Scan, source: Plan, mode: int) -> Dimension:
    """Return the source's dimension, labelled like the target's.

    Labels that only count from 0 fit a side without labels.
    """
    ours, theirs = target.schema.dimensions[mode], source.schema.dimensions[mode]
    own, new, end = ours.own_labels, theirs.own_labels, ours.start + ours.length
    if own and new:
        if (old := matched(new, own, ours.name) >= 0).any():
            restarts = f", or drop_labels ['{ours.name}'] if each file counts from 0" * counts_from(new.values, 0)
            raise ConflictError(
                f"{target.name} already has {ours.name}={value_text(new.values[old], new.type)}; "
                f"use INSERT to overwrite it{restarts}"
            )
        return theirs
    if (lone := own or new) and not counts_from(lone.values, 0):
        raise DataError(f"'{ours.name}' has labels in only one of {target.name} and {source.name}")
    if not lone and theirs.start not in (0, ours.start, end):
        raise DataError(
            f"'{ours.name}' starts at {theirs.start} in {source.name}, but {target.name} goes on at {end}; "
            "use INSERT to keep its coordinates"
        )
    counted = [Labels("", "int64", np.arange(theirs.length) + ours.length)] if own else []
    return replace(theirs, labels=(*counted, *(each for each in theirs.labels if each.name)))


def _own_labels_only(new: Dimension, old: Dimension) -> Dimension:
    """Return `new` with only the labels by which its cells find their place in `old`."""
    own = (new.own_labels or old.own_labels) if old.own_labels else None
    return replace(new, labels=(own,) if own else (), spans=())


def _in_order_of(new: Dimension, old: Dimension) -> Dimension:
    if not (new.own_labels and old.own_labels) or new.own_labels == old.own_labels:
        return new
    return new.take(matched(old.own_labels, new.own_labels, old.name))


def _widening_cells(
    target: Scan,
    schema: Schema,
    source: Relation,
    columns: Sequence[Expression],
    engine: Engine,
    combine: str | None = None,
) -> NewCells:
    """The labels of a dimension get a wider type if new ones need it, as a time of day does among dates."""
    wider = tuple(_relabelled(old, _wider_type(old, x)) for old, x in zip(schema.dimensions, columns, strict=False))
    cells = new_cells(target, replace(schema, dimensions=wider), Scope.of(source), columns, engine, combine)
    narrower = tuple(map(_narrowed, cells.schema.dimensions, schema.dimensions))
    return replace(cells, schema=replace(cells.schema, dimensions=narrower))


def _wider_type(dimension: Dimension, column: Expression) -> Type | None:
    if (own := dimension.own_labels) is None or own.type == (new := column.type):
        return None
    if own.values.dtype.kind == "f":
        given = column.labels if isinstance(column, Along) and new == "float64" else None
        added = given.values[matched(given, own, dimension.name) < 0] if given else np.empty(0)
        return "float64" if is_blurred_by_float32(added, own.values).any() else None
    if own.type in TIMES and not zone_of(own.type) and zone_of(new) not in (None, "UTC", "+00:00"):
        raise DataError(
            f"the new labels of '{dimension.name}' are in the zone {zone_of(new)}, but the array's have no zone; "
            "cast them to timestamp in a SELECT, or give the array's a zone with SET LABELS"
        )
    if zone_of(new) != zone_of(own.type) or not is_comparable(own, replace(own, type=new)):
        return None
    return "float64" if new.startswith("float") else type_for_both(own.type, new, dimension.name)


def _relabelled(dimension: Dimension, type: Type | None) -> Dimension:
    if type is None:
        return dimension
    return replace(dimension, labels=tuple(each if each.name else as_type(each, type) for each in dimension.labels))


def _narrowed(grown: Dimension, old: Dimension) -> Dimension:
    """Give a grown dimension's labels their old type again, if that type holds the new labels too."""
    if (own := grown.own_labels) and old.own_labels and own.type != old.own_labels.type:
        with suppress(DataError):
            narrow = _relabelled(grown, old.own_labels.type)
            return narrow if as_type(narrow.meaning, own.type) == own else grown
    return grown


def _refuse_overlap(cells: Plan, target: Scan, run: Run) -> None:
    order = len(cells.shape)
    with physical(cells).cells(run) as array:
        both = Joined(array, target.outline, list(map(Link, range(order))), outer=False, covered=False)
        for rows in positioned(both).batches(range(order), run):
            cell = cell_text(cells.schema, [rows.vectors[mode].values[0] for mode in range(order)])
            raise ConflictError(f"{target.name} already has the cell {cell}; use INSERT to overwrite it")
