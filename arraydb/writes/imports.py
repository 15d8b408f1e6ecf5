"""COPY ... FROM into an array that exists."""

from dataclasses import dataclass, replace

from arraydb_storage import ConflictError, Dimension, QueryError

from ..engine import Engine
from ..options import flag, option
from ..planner.derived import Renamed
from ..planner.plans import Plan, Scan, shape_text
from ..planner.tables import Relation, TablePlan
from ..planner.to_array import MISSING, columns_for, into_schema
from .change import Change
from .create import ArrayOptions, arranged, in_order_of, write_plan
from .insert import append


@dataclass(frozen=True)
class ImportOptions(ArrayOptions):
    append: bool = option(flag, "add to an array that already has data", False)
    replace: bool = option(flag, "write a new version of an array that already has data", False)


def import_into(target: Scan, source: Relation, options: ImportOptions, along: str | None, engine: Engine) -> Change:
    """An array that was declared but is still empty keeps its schema, and so does a replaced one that the file fits."""
    filled, schema = target.outline.population > 0, target.schema
    if filled and options.append:
        same = options.dims is None or list(map(str.casefold, options.dims)) == list(map(str.casefold, schema.dims))
        default = schema.attributes[0].default
        if (
            not same
            or options.chunks not in (None, schema.chunks)
            or options.default not in (None, MISSING if default is None else default)
        ):
            raise QueryError(f"append keeps the dims, chunks and default of {target.name} {schema}")
        return append(target, source, along, options.aggregate, engine)
    if filled and not options.replace:
        raise ConflictError(
            f"the array '{target.name}' already has data; add the option append or replace, or choose another name"
        )
    plan: Plan | None = None
    if isinstance(source, Plan):
        plan = fitted(in_order_of(source, schema.dims), target, filled)
        if plan is None and not options.replace:
            raise QueryError(f"{source.name} is {shape_text(source.shape)}, which does not fit {target.name} {schema}")
    elif not filled:
        cells = into_schema(source, columns_for(source, schema), schema, options.aggregate, engine, empty=True)
        plan, options = (
            Renamed(cells, replace(cells.schema, attributes=schema.attributes)),
            replace(options, aggregate=None, dims=None),
        )
    if isinstance(source, TablePlan) and filled:
        default = schema.attributes[0].default
        options = replace(
            options, dims=options.dims or schema.dims, default=default if options.default is None else options.default
        )
    return replacement(target, arranged(plan or source, options, engine))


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
    dimensions = tuple(
        Dimension(
            ours.name,
            theirs.length,
            ours.start,
            ours.unbounded,
            theirs.labels or (() if filled or ours.length != theirs.length else ours.labels),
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
        )
        for ours, theirs in zip(
            filter(None, declared) if all(declared) else schema.attributes, found.attributes, strict=True
        )
    )
    chunks = found.chunks if schema.automatic and source.outline.sparse else schema.chunks
    return Renamed(source, replace(schema, dimensions=dimensions, attributes=attributes, chunks=chunks))
