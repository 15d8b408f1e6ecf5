"""INSERT, which writes cells where their coordinates or labels say, and appending."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from arraydb_operators.cells.fitted_chunks import occupied_by_box, occupied_by_rows
from arraydb_operators.cells.joined import Expanded, Joined
from arraydb_operators.cells.lookup import Link
from arraydb_operators.cells.rows import positioned
from arraydb_operators.chunked import replaced
from arraydb_operators.run import Run
from arraydb_operators.scalar.casts import exactly
from arraydb_operators.scalar.expressions import Constant, Expression, null_of
from arraydb_operators.scalar.ranges import regular
from arraydb_storage import ConflictError, DataError, Dimension, QueryError, Schema, Writer
from arraydb_storage.grid import Box

from ..engine import Engine
from ..formats.units import check_units
from ..planner.coordinates import as_value_of, cell_text, finder, grown, matched, meaning, value_text
from ..planner.derived import Derived, Renamed, transposed
from ..planner.operands import find_mode
from ..planner.plans import Plan
from ..planner.scans import Scan
from ..planner.sql.projection import project
from ..planner.sql.scope import Scope
from ..planner.table_metadata import check_column_units
from ..planner.tables import Relation, TablePlan
from ..planner.to_array import by_name, columns_for, columns_of, find_column, into_schema
from .change import Change
from .create import crossed, in_order_of, write_plan
from .rechunk import rechunking


def insert(target: Scan, source: Relation, columns: Sequence[str], engine: Engine) -> Change:
    """The source's columns are the target's `columns`, by default all. An array may leave its dimensions unsaid."""
    scope, schema = Scope.of(source), target.schema
    given = [each.expression for each in scope.fields if each.shown]
    if isinstance(source, Plan) and not columns and not set(source.columns) & set(source.schema.dims):
        ordered = [each.name for each in in_order_of(source, schema.dims).schema.dimensions]
        meanings = {each.name: meaning(each, mode) for mode, each in enumerate(source.schema.dimensions)}
        given = [*map(meanings.__getitem__, ordered), *given] if len(given) == len(schema.attributes) else given
    numbers = [find_column(name, target.columns, target.name) for name in columns] or range(len(target.columns))
    if len(given) != len(numbers) or len(set(numbers)) < len(numbers):
        wanted = ", ".join(target.columns[number] for number in numbers)
        raise QueryError(f"INSERT needs one value for each of {wanted}, and was given {len(given)}")
    values = dict(zip(numbers, given, strict=True))
    if missing := [name for mode, name in enumerate(schema.dims) if mode not in values]:
        raise QueryError(f"INSERT needs a value for the dimension '{missing[0]}'")
    for number, each in enumerate(schema.attributes, len(schema.dims)):
        values.setdefault(number, null_of(each.type) if each.default is None else Constant(each.type, each.default))
    return _write(target, schema, scope, [values[number] for number in sorted(values)], engine)


def _write(
    target: Scan,
    schema: Schema,
    scope: Scope,
    columns: Sequence[Expression],
    engine: Engine,
    combine: str | None = None,
    *,
    fresh: bool = False,
) -> Change:
    """If the cells are to be `fresh`, one that exists is an error."""
    order, empty = len(schema.dims), not target.outline.population
    typed = zip(columns[order:], schema.attributes, strict=True)
    columns = [
        *columns[:order],
        *(x if combine else exactly(x, each.type, f", as '{each.name}' needs") for x, each in typed),
    ]
    if isinstance(source := scope.source, Plan) and not source.outline.sparse and len(source.shape) == order:
        array = project(scope, target.columns, columns)
        with suppress(DataError, QueryError):  # The positions at fault may have no cell, which only the rows can tell.
            if array.schema.dims == schema.dims and (placed := _region(schema, array)):
                return Change(placed[0], [array], partial(_write_region, target, array, placed[1]))
    table = scope.rows(target.columns, columns, ordered=False)
    cells = into_schema(table, columns_of(table), schema, combine, engine, empty=empty)

    def write(writer: Writer, run: Run) -> None:
        if fresh:
            _refuse_overlap(cells, target, run)
        with cells.rows.open(run) as rows:
            added = 0 if empty else cells.outline.population  # An empty array's chunks have just been chosen.
            with rechunking(target, added, occupied_by_rows(rows, run), writer, run):
                write_plan(cells, writer, run)

    return Change(replace(cells.schema, attributes=schema.attributes), [cells], write, clears=empty)


def _write_region(target: Scan, array: Plan, region: Box, writer: Writer, run: Run) -> None:
    with rechunking(target, array.outline.population, occupied_by_box(region), writer, run):
        write_plan(array, writer, run, region)


def _region(schema: Schema, array: Plan) -> tuple[Schema, Box] | None:
    """The schema once it has grown, and where the array lies in it, unless its positions are scattered there."""
    dimensions, region = [], []
    for ours, theirs in zip(schema.dimensions, array.schema.dimensions, strict=True):
        if theirs.length and not (ours.labels or theirs.own_labels):  # Plain coordinates need only their two ends.
            dimensions.append(grown(ours, np.array([theirs.start, theirs.start + theirs.length - 1])))
            region.append(range(theirs.start - ours.start, theirs.start - ours.start + theirs.length))
            continue
        values = as_value_of(ours, meaning(theirs, 0)).along(theirs.length).values
        dimensions.append(each := grown(ours, values, theirs.labels))
        places = finder(own.values, each.name)(values) if (own := each.own_labels) else values - each.start
        if (np.diff(places) <= 0).any() or not isinstance(span := regular(places), range):
            return None
        region.append(span)
    return replace(schema, dimensions=tuple(dimensions)), tuple(region)


def _refuse_overlap(cells: Plan, target: Scan, run: Run) -> None:
    order = len(cells.shape)
    with cells.cells(run) as array:
        both = Joined(array, target.outline, list(map(Link, range(order))), outer=False, covered=False)
        for rows in positioned(both).batches(range(order), run):
            cell = cell_text(cells.schema, [rows.vectors[mode].values[0] for mode in range(order)])
            raise ConflictError(f"{target.name} already has the cell {cell}; use INSERT to overwrite it")


def check_same_units(target: Scan, source: Plan) -> None:
    check_units({f"the array {target.name}": target, source.name: source}, "convert it in a SELECT, and append that")


def append(target: Scan, source: Relation, along: str | int | None, combine: str | None, engine: Engine) -> Change:
    """New cells only. An array goes at the end of one dimension, and must match the target in the others."""
    schema = target.schema
    if isinstance(source, TablePlan):
        check_column_units(target, source)
        return _write(
            target, schema, Scope.of(source), columns_for(source, schema, combine), engine, combine, fresh=True
        )
    check_same_units(target, source)
    growing = (
        [mode for mode, each in enumerate(schema.dimensions) if each.unbounded]
        if along is None
        else [find_mode(target, along)]
    )
    if len(source.shape) == len(schema.shape) - 1 and len(growing) == 1:
        source = _with_mode(source, growing[0], schema.dims[growing[0]])
    source = in_order_of(source, schema.dims)
    if len(source.shape) != len(schema.shape) or crossed(source.schema.dims, schema.dims):
        raise QueryError(f"{source.name} is {source.schema}, which does not fit {target.name} {schema}")
    pairs = list(zip(schema.dimensions, source.schema.dimensions, strict=True))
    differing = [mode for mode, pair in enumerate(pairs) if not _agree(*pair)]
    choices = growing if len(growing) == 1 else differing
    if len(choices) != 1:
        raise QueryError(f"say which dimension of {target.name} to append along, with the option along")
    (mode,), dimensions = choices, []
    if wrong := [schema.dims[each] for each in differing if each != mode]:
        raise DataError(f"{source.name} is on another grid than {target.name}: they differ in '{wrong[0]}'")
    for ours, theirs in pairs:
        labels = theirs.labels if ours.own_labels and theirs.own_labels else ours.labels
        dimensions.append(
            Dimension(ours.name, theirs.length, ours.start, labels=labels if theirs.length == ours.length else ())
        )
    ours, theirs = pairs[mode]
    if bool(ours.own_labels) != bool(theirs.own_labels):
        raise DataError(f"'{ours.name}' has labels in only one of {target.name} and {source.name}")
    if not ours.own_labels and theirs.start not in (0, ours.start, end := ours.start + ours.length):
        raise DataError(
            f"'{ours.name}' starts at {theirs.start} in {source.name}, but {target.name} goes on at {end}; "
            "use INSERT to keep its coordinates"
        )
    if ours.own_labels and (new := theirs.own_labels) and (old := matched(new, ours.own_labels, ours.name) >= 0).any():
        raise ConflictError(
            f"{target.name} already has {ours.name}={value_text(new.values[old], new.type)}; use INSERT to overwrite it"
        )
    dimensions[mode] = Dimension(ours.name, theirs.length, ours.start + ours.length, labels=theirs.labels)
    moved = Renamed(source, replace(source.schema, dimensions=tuple(dimensions)))
    growable = replace(schema, dimensions=replaced(schema.dimensions, mode, replace(ours, unbounded=True)))
    scope = Scope.of(moved)
    columns = by_name(moved.columns, [each.expression for each in scope.fields], schema, source.name)
    return _write(target, growable, scope, columns, engine)


def _with_mode(source: Plan, mode: int, name: str) -> Plan:
    """One slice, with a dimension of length 1 at `mode`."""
    order, dimensions = len(source.shape), source.schema.dimensions
    dimensions += (Dimension(name + "_" * (name in source.schema.dims), 1),)
    longer = Derived(
        "Add a dimension", [source], dimensions, source.schema.attributes, lambda array: Expanded(array, (1,))
    )
    return transposed(longer, (*range(mode), order, *range(mode, order)))


def _agree(ours: Dimension, theirs: Dimension) -> bool:
    own, other = ours.own_labels, theirs.own_labels
    if ours.length != theirs.length or not (own and other):
        return ours.length == theirs.length and bool(own or other or theirs.start in (0, ours.start))
    return own == other or bool((matched(other, own, ours.name) >= 0).all())
