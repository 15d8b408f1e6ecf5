"""UPDATE, DELETE, and assigning with NumPy's brackets."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.arrays.broadcast import Broadcast
from arraydb_operators.arrays.slicing import Selection, Sliced, ascending
from arraydb_operators.expressions.chunk_skipping import split_condition
from arraydb_operators.expressions.nodes import Expression
from arraydb_operators.kernels.cell_numbers import ravel
from arraydb_operators.relational.cells.dense import dense
from arraydb_operators.relational.cells.filter_and_project import Computed
from arraydb_operators.relational.cells.rows import attributes_of
from arraydb_operators.relational.cells.sparse_chunk_shape import occupied_by_box, occupied_by_rows
from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_operators.relational.cells.write_cells import store, store_rows
from arraydb_operators.relational.reshaping.selected import enclosing
from arraydb_operators.relational.tables.table import MemoryTable
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, DataError, QueryError, Schema, Vector, Writer
from arraydb_storage.grid import shape_of, whole
from arraydb_storage.schema.types import NUMBERS, Type
from arraydb_storage.schema.values import Values

from ...labels.matching import matched
from ...planner.binder.indexing import is_basic, positions_of
from ...planner.binder.operands import select
from ...planner.logical.plans import Plan
from ...planner.logical.scans import Scan
from ...planner.physical.plans import physical
from .change import Change
from .create import crossed
from .rechunk import rechunking
from .stored_types import as_stored


def update(target: Scan, values: Mapping[int, Expression], where: Expression | None) -> Change:
    """Plan an UPDATE or, without `values`, a DELETE. Only the chunks in which a cell changes are written."""
    outputs, attributes = attributes_of(target.outline), target.schema.attributes
    for number, value in values.items():
        outputs[number] = as_stored(value, attributes[number].type, attributes[number].name)
    if where is None and not values:
        return Change(target.schema, clears=True)
    array = Computed(target.outline, outputs, where)
    only = None if where is None else tuple(map(enclosing, split_condition(where, target.shape)[0]))
    return Change(target.schema, [target], lambda writer, run: store(array, writer, run, only=only, erase=not values))


def assign(target: Scan, key: Any, source: Plan) -> Change:
    first, *others = target.schema.attributes
    if others or first.type in NUMBERS:
        _ = target.attribute
        write = _assign_box if is_basic(key) else _assign_cells
    else:
        write = _assign_text_or_times
    return Change(target.schema, [source], lambda writer, run: write(target, writer, key, source, run))


def _check_fit(given: tuple[int, ...], shape: tuple[int, ...]) -> None:
    try:
        np.broadcast_to(np.broadcast_to(False, given), shape)
    except ValueError:
        raise QueryError(f"values of shape {given} do not fit a selection of shape {shape}") from None


def _check_labels(source: Plan, schema: Schema, selection: Selection) -> None:
    """Brackets assign by position, so names and labels that say otherwise are refused."""
    kept = [(each, span) for each, span in zip(schema.dimensions, selection, strict=True) if isinstance(span, range)]
    way_out = "use INSERT to match by name and label, or give a NumPy array to assign by position"
    if crossed(source.schema.dims[::-1], [each.name for each, _ in kept[::-1]]):
        raise QueryError(f"the values have their dimensions in another order; {way_out}")
    for theirs, (ours, span) in zip(source.schema.dimensions[::-1], kept[::-1], strict=False):
        if (own := ours.own_labels) and (other := theirs.own_labels) and theirs.length == len(span):
            chosen = own.take(np.asarray(span, np.int64))
            if chosen != other and not np.array_equal(matched(other, chosen, ours.name), np.arange(len(span))):
                raise DataError(f"the values have other labels of '{ours.name}' than the selection; {way_out}")


def _assign_box(target: Scan, writer: Writer, key: Any, source: Plan, run: Run) -> None:
    selection = select(writer.parts[""], key)
    region = tuple(map(ascending, selection))
    shape = tuple(len(span) for span in selection if isinstance(span, range))
    _check_fit(source.shape, shape)
    _check_labels(source, writer.parts[""], selection)
    # Back to the region's own order of cells and number of modes.
    lengths = iter((1,) * (len(shape) - len(source.shape)) + source.shape)
    placed = tuple(next(lengths) if isinstance(span, range) else 1 for span in selection)
    flips = zip(selection, shape_of(region), strict=True)
    directions = tuple(range(side)[:: -1 if isinstance(span, range) and span.step < 0 else 1] for span, side in flips)
    with physical(source).open(run) as array, rechunking(target, prod(shape), occupied_by_box(region), writer, run):
        store(Cells(Sliced(Broadcast(array, placed, shape_of(region)), directions)), writer, run, region=region)


def _assign_cells(target: Scan, writer: Writer, key: Any, source: Plan, run: Run) -> None:
    """Assign to single cells. If a cell is given two values, the last one counts, as in NumPy."""
    schema = writer.parts[""]
    positions = positions_of(schema, key)
    _check_fit(source.shape, positions[0].shape)
    with physical(source).values(run, "the values") as values:
        table, count = _last_values(schema, positions, Vector(values), values.dtype.name)
    _store_cells(target, writer, table, count, run)


def _assign_text_or_times(target: Scan, writer: Writer, key: Any, source: Plan, run: Run) -> None:
    schema, attribute = writer.parts[""], target.schema.attributes[0]
    if len(source.schema.attributes) > 1:
        raise QueryError(f"{source.name} has several attributes, and {target.name} has one; select one")
    positions = positions_of(schema, key)
    _check_fit(source.shape, positions[0].shape if positions else ())
    if is_basic(key):
        _check_labels(source, schema, select(schema, key))
    with physical(source).cells(run) as array:
        value = as_stored(attributes_of(array)[0], attribute.type, attribute.name)
        converted = Computed(array, [value], None)
        if not positions:  # An array without dimensions is its one cell.
            store(converted, writer, run)
            return
        block = dense(converted, whole(source.shape), [0], run)
        values, null = block.vectors[0]
        if block.present is not None:
            null = ~block.present if null is None else null | ~block.present
        table, count = _last_values(schema, positions, Vector(values, null), attribute.type)
    _store_cells(target, writer, table, count, run)


def _last_values(schema: Schema, positions: Sequence[Values], given: Vector, type: Type) -> tuple[MemoryTable, int]:
    """Return a row for each cell, with its positions and the last value that it is given, and the number of rows."""

    def backwards(values: Values) -> Values:
        return np.broadcast_to(values, positions[0].shape).ravel()[::-1]

    columns = list(map(backwards, positions))
    last = np.unique(ravel(columns, schema.shape), return_index=True)[1]
    null = None if given.null is None else backwards(given.null)[last]
    vectors = [*(Vector(each[last]) for each in columns), Vector(backwards(given.values)[last], null)]
    types = [*(each.dtype.name for each in columns), type]
    return MemoryTable(types, Block(last.shape, dict(enumerate(vectors)))), len(last)


def _store_cells(target: Scan, writer: Writer, table: MemoryTable, count: int, run: Run) -> None:
    with rechunking(target, count, occupied_by_rows(table, run), writer, run):
        store_rows(table, count, str, writer, run)
