"""COPY ... FROM into an array that exists."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from arraydb_storage import ConflictError, DataError, Dimension, QueryError, Schema
from arraydb_storage.schema.types import CALENDARS, NUMBERS, Type, zone_of

from ...formats.options import ReadOptions
from ...labels.reshaping import named_labels
from ...options import flag, option, read_options
from ...planner.binder.sources import read_file
from ...planner.binder.sql.scope import as_table
from ...planner.binder.to_array import MISSING, columns_for, into_schema
from ...planner.logical.cells import FromRows
from ...planner.logical.plans import Plan, Relation, TablePlan
from ...planner.logical.scans import Renamed, Scan
from ...runtime.engine import Engine
from .append import append, check_same_units
from .change import Change
from .create import ArrayOptions, arranged, crossed, in_order_of, same_names, write_plan
from .stored_types import as_stored


@dataclass(frozen=True)
class ImportOptions(ArrayOptions):
    append: bool = option(flag, "add to an array that already has data", False)
    replace: bool = option(flag, "write a new version of an array that already has data", False)


def read_as_declared(
    path: str,
    given: Mapping[str, Any],
    types: Mapping[str, Type],
    options: ImportOptions,
    engine: Engine,
    dims: Sequence[str] = (),
) -> Relation:
    """Read a file for columns of these types. A text file's own guess would turn the text 1.50 into 1.5."""
    source = read_file(path, given, engine, dims)
    if not isinstance(source, TablePlan):
        return source
    from_text = ("text",) if options.replace or "dateformat" in given else ("text", *CALENDARS)
    declared = {name.casefold(): type for name, type in types.items() if type in from_text}
    found = zip(source.columns, source.outline.types, strict=True)
    if misread := [
        str.__str__(name) for name, type in found if type not in ("text", declared.get(name.casefold(), type))
    ]:
        chosen = read_options(ReadOptions, given).text_columns
        with suppress(QueryError):  # A format that records its types refuses the option.
            return read_file(path, {**given, "text_columns": [*chosen, *misread]}, engine, dims)
    return source


def import_into(target: Scan, source: Relation, options: ImportOptions, along: str | None, engine: Engine) -> Change:
    """Plan a COPY into an existing array.

    An array that is still empty keeps its declared schema, and so does a replaced one if the file fits it.
    """
    filled, schema = target.outline.population > 0, target.schema
    if options.units and not (options.replace and filled):
        raise QueryError(f"{target.name} exists, and keeps its own units; leave out units")
    listed = isinstance(source, FromRows)
    if options.dims and not options.replace and same_names(options.dims, schema.dims):
        source = arranged(source, ArrayOptions(options.dims), engine) if isinstance(source, Plan) else source
        options = replace(options, dims=None)
    if options.append and (filled or (isinstance(source, Plan) and len(source.shape) < len(schema.shape))):
        default = schema.attributes[0].default
        if (
            options.dims
            or options.chunks not in (None, schema.chunks)
            or options.default not in (None, MISSING if default is None else default)
        ):
            raise QueryError(f"append keeps the dims, chunks and default of {target.name} {schema}")
        if listed and isinstance(source, Plan) and along is None and _says_where(source, schema):
            check_same_units(target, source)
            source = as_table(source, ordered=False)
        return append(target, source, along, options.aggregate, engine)
    if filled and not options.replace:
        raise ConflictError(
            f"the array '{target.name}' already has data; add the option append or replace, or choose another name"
        )
    if isinstance(source, Plan):
        source = in_order_of(source, schema.dims)
        theirs, ours = ([each.name for each in whose.attributes] for whose in (source.schema, schema))
        misnamed = crossed(source.schema.dims, schema.dims) or (crossed(theirs, ours) and not same_names(theirs, ours))
        if (plan := None if misnamed else fitted(source, target, filled)) or options.replace:
            return replacement(target, arranged(plan or source, options, engine))
        if not listed or len(source.shape) != len(schema.shape) or misnamed:
            raise QueryError(f"{source.name} is {source.schema}, which does not fit {target.name} {schema}")
        options = replace(options, default=_first(options.default, source.schema.attributes[0].default))
        source = _rows_for(source, schema)
    if not filled:
        cells = _cells(source, schema, options.aggregate, engine)
        plan = Renamed(cells, replace(cells.schema, attributes=schema.attributes))
        return replacement(target, arranged(plan, replace(options, aggregate=None, dims=None), engine))
    gaps = not target.outline.full
    default = _first(options.default, schema.attributes[0].default, MISSING if gaps else None)
    declared = not any(each.labels for each in schema.dimensions) and not all(d.unbounded for d in schema.dimensions)
    if gaps and declared and options.dims in (None, schema.dims) and same_names(source.columns, target.columns):
        # The rows of an array with gaps do not show its bounds.
        dimensions = tuple(replace(each, length=0) if each.unbounded else each for each in schema.dimensions)
        with suppress(DataError):
            plan = _cells(source, replace(schema, dimensions=dimensions), options.aggregate, engine)
            return replacement(target, arranged(plan, replace(options, aggregate=None), engine))
    return replacement(
        target, arranged(source, replace(options, dims=options.dims or schema.dims, default=default), engine)
    )


def _first(*defaults: Any) -> Any:
    return next((each for each in defaults if each is not None), None)


def _cells(source: TablePlan, schema: Schema, combine: str | None, engine: Engine) -> Plan:
    columns = list(columns_for(source, schema, combine, declared=True))
    for number, each in enumerate(schema.attributes, len(schema.dims)):
        loses_zone = zone_of(columns[number].type) and not zone_of(each.type)  # The writer refuses that.
        if not (each.type in NUMBERS or combine or loses_zone):
            columns[number] = as_stored(columns[number], each.type, each.name)
    return into_schema(source, columns, schema, combine, engine, empty=True)


def _says_where(source: Plan, schema: Schema) -> bool:
    """Whether the source's rows are enough to place its cells.

    They are not if it has further labels, which rows lack.
    """
    further = any(x.labels.name for x in named_labels(schema.dimensions, schema.attributes))
    return same_names(source.schema.dims, schema.dims) and not further


def _rows_for(source: Plan, schema: Schema) -> TablePlan:
    """Return the source's rows.

    If a file does not name its dimensions, its coordinates count from the schema's starts.
    """
    dimensions = tuple(
        replace(theirs, name=ours.name, start=ours.start if theirs.name == f"d{mode}" else theirs.start)
        for mode, (ours, theirs) in enumerate(zip(schema.dimensions, source.schema.dimensions, strict=True))
    )
    return as_table(Renamed(source, replace(source.schema, dimensions=dimensions)), ordered=False)


def replacement(target: Scan, stored: Plan) -> Change:
    metadata = {**({} if target.outline.population else target.metadata), **stored.metadata}
    return Change(stored.schema, [stored], lambda writer, run: write_plan(stored, writer, run), metadata, clears=True)


def fitted(source: Plan, target: Scan, filled: bool) -> Plan | None:
    schema, found = target.schema, source.schema
    pairs = list(zip(schema.dimensions, found.dimensions, strict=False))
    if (len(schema.shape), len(schema.attributes)) != (len(found.shape), len(found.attributes)):
        return None
    if not all(ours.unbounded or ours.length == theirs.length for ours, theirs in pairs):
        return None
    if any(not theirs.own_labels and theirs.start not in (0, ours.start) for ours, theirs in pairs):
        return None
    dimensions = tuple(
        Dimension(
            ours.name,
            theirs.length,
            ours.start,
            ours.unbounded,
            theirs.labels or (() if filled or ours.length != theirs.length else ours.labels),
            theirs.spans,
        )
        for ours, theirs in pairs
    )
    named = {each.name.casefold(): each for each in schema.attributes}
    declared = [named.get(each.name.casefold()) for each in found.attributes]
    attributes = tuple(
        replace(
            ours,
            type=theirs.type if filled else ours.type,
            default=ours.default if theirs.default is None else theirs.default,
            metadata={**({} if filled else ours.metadata or {}), **(theirs.metadata or {})},
            labels=theirs.labels,
        )
        for ours, theirs in zip(
            filter(None, declared) if all(declared) else schema.attributes, found.attributes, strict=True
        )
    )
    chunks = found.chunks if schema.automatic and source.outline.sparse else schema.chunks
    return Renamed(source, replace(schema, dimensions=dimensions, attributes=attributes, chunks=chunks))
