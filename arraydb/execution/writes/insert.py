"""INSERT, which writes cells where their coordinates or labels say."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from arraydb_operators.expressions.chunk_skipping import regular
from arraydb_operators.expressions.nodes import Along, Constant, Expression, null_of
from arraydb_operators.relational.cells.sparse_chunk_shape import occupied_by_box, occupied_by_rows
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, QueryError, Schema, Writer
from arraydb_storage.grid import Box

from ...labels.units import check_units
from ...planner.binder.sql.projection import project
from ...planner.binder.sql.scope import Scope
from ...planner.binder.sql.units import units_of
from ...planner.binder.to_array import columns_of, find_column, into_schema
from ...planner.logical.cells import FromRows
from ...planner.logical.coordinates import as_labels_of, grown, meaning, positions_of
from ...planner.logical.plans import Plan, Relation
from ...planner.logical.scans import Scan
from ...planner.physical.plans import physical
from ...runtime.engine import Engine
from .change import Change
from .create import in_order_of, write_plan
from .rechunk import rechunking
from .stored_types import as_stored


def insert(target: Scan, source: Relation, columns: Sequence[str], engine: Engine) -> "NewCells":
    """Plan an INSERT into the target's `columns`, by default all of them.

    A source that is an array need not list its dimensions.
    """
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
    return new_cells(target, schema, scope, [values[number] for number in sorted(values)], engine)


@dataclass(frozen=True)
class NewCells:
    """Cells to be written into an array."""

    schema: Schema
    """The array's schema, once it has grown to take the cells."""
    plan: Plan
    region: Box | None = None
    """Where the cells lie in the array, unless `plan` has the shape of the whole array."""
    resolved: Plan | None = None
    """What ON CONFLICT writes in place of `plan`. It has the same shape, and some of the same cells."""

    def change(self, target: Scan) -> Change:
        clears = self.region is None and not target.outline.population
        return Change(self.schema, [self.resolved or self.plan], partial(self._write, target), clears=clears)

    def _write(self, target: Scan, writer: Writer, run: Run) -> None:
        with ExitStack() as held:
            added = self.plan.outline.population
            if self.region is not None:
                held.enter_context(rechunking(target, added, occupied_by_box(self.region), writer, run))
            elif target.outline.population:  # An empty array's chunks have just been chosen.
                assert isinstance(self.plan, FromRows)
                rows = held.enter_context(physical(self.plan.rows).open(run))
                held.enter_context(rechunking(target, added, occupied_by_rows(rows, run), writer, run))
            write_plan(self.resolved or self.plan, writer, run, self.region)


def new_cells(
    target: Scan,
    schema: Schema,
    scope: Scope,
    columns: Sequence[Expression],
    engine: Engine,
    combine: str | None = None,
) -> NewCells:
    """`columns` gives each dimension and attribute of `schema`, which is the target's or one that it may grow to."""
    order = len(schema.dims)
    for dimension, column in zip(schema.dimensions, columns, strict=False):
        if dimension.own_labels and isinstance(column, Along) and column.labels:
            sides = {f"'{dimension.name}' of {target.name}": dimension.own_labels, "of the new cells": column.labels}
            check_units(sides, "convert the labels in a SELECT")
    for attribute, column in zip(schema.attributes, columns[order:], strict=True):
        if isinstance(scope.source, Plan) and not combine:
            given = replace(attribute, metadata=units_of(column, scope.source.schema.attributes))
            check_units({f"the array {target.name}": attribute, scope.source.name: given}, "convert it in a SELECT")
    typed = zip(columns[order:], schema.attributes, strict=True)
    columns = [
        *columns[:order],
        *(x if combine else as_stored(x, each.type, each.name) for x, each in typed),
    ]
    if isinstance(source := scope.source, Plan) and not source.outline.sparse and len(source.shape) == order:
        array = project(scope, target.columns, columns)
        with suppress(DataError, QueryError):  # The positions at fault may have no cell, which only the rows can tell.
            if array.schema.dims == schema.dims and (placed := _region(schema, array)):
                return NewCells(placed[0], array, placed[1])
    table = scope.rows(target.columns, columns, ordered=False)
    cells = into_schema(table, columns_of(table), schema, combine, engine, empty=not target.outline.population)
    return NewCells(replace(cells.schema, attributes=schema.attributes), cells)


def _region(schema: Schema, array: Plan) -> tuple[Schema, Box] | None:
    """Return the grown schema and the box that the source fills in it, unless the source's positions are scattered."""
    dimensions, region = [], []
    for ours, theirs in zip(schema.dimensions, array.schema.dimensions, strict=True):
        if theirs.length and not (ours.labels or theirs.own_labels):  # Plain coordinates need only their two ends.
            dimensions.append(grown(ours, np.array([theirs.start, theirs.start + theirs.length - 1])))
            region.append(range(theirs.start - ours.start, theirs.start - ours.start + theirs.length))
            continue
        values = as_labels_of(ours, theirs.meaning)
        dimensions.append(each := grown(ours, values, theirs.labels))
        places = positions_of(each, values)
        if (np.diff(places) <= 0).any() or not isinstance(span := regular(places), range):
            return None
        region.append(span)
    return replace(schema, dimensions=tuple(dimensions)), tuple(region)
