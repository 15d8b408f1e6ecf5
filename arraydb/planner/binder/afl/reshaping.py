"""The AFL operators that keep every cell and move it: `transpose`, `repart`, `reshape` and `sort`."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from arraydb_operators.expressions.casts import exactly
from arraydb_operators.expressions.functions import call
from arraydb_operators.expressions.nodes import Along, Constant, Expression
from arraydb_operators.relational.reshaping.reshaped import partners
from arraydb_operators.relational.tables.keys import SortKey
from arraydb_storage import Dimension, QueryError, Schema

from ....language import syntax
from ....runtime.engine import Engine
from ....schemas import plan_schema
from ...logical.cells import FromRows
from ...logical.plans import Plan, TablePlan
from ...logical.reshaping import Reshape, transposed
from ...logical.rows import Sort
from ...logical.scans import Renamed
from ..sql.aligning import columns_in, is_sparse, named_apart, relisted
from ..sql.formulas import Formulas
from ..sql.scope import Scope
from ..stages import open_stage
from ..to_array import columns_of
from .arguments import Arguments, with_attributes, written


@written(
    "transpose(array [, dimension, ...])",
    "The dimensions reversed, or in the order given.",
    "transpose(x, time, i, j);",
)
def transpose(arguments: Arguments) -> Plan:
    scope = arguments.scope()
    order = len(scope.array.shape)
    modes = arguments.modes(scope, arguments.nodes[1:]) or range(order)[::-1]
    if len(modes) != order:
        raise arguments.wrong(f"it needs all {order} dimensions of {scope.array.name}, or none")
    return transposed(scope.array, tuple(modes))


@written(
    "repart(array, schema)",
    "The same cells, to be stored in other chunks.",
    "repart(a, <v: double> [i=0:3:0:1; j=0:3:0:4]);",
)
def repart(arguments: Arguments) -> Plan:
    arguments.expect(2, 2)
    source, schema = arguments.array(), arguments.schema(1)
    pairs = list(zip(source.schema.dimensions, schema.dimensions, strict=False))
    if len(schema.shape) != len(source.shape) or not all(
        ours.start == theirs.start and (theirs.unbounded or ours.length == theirs.length) for ours, theirs in pairs
    ):
        raise QueryError(
            f"{source.name} is {source.schema}, and only its chunks may change; use reshape or redimension"
        )
    dimensions = [replace(ours, name=theirs.name, unbounded=theirs.unbounded) for ours, theirs in pairs]
    chosen = schema.automatic and isinstance(arguments.nodes[1], syntax.SchemaLiteral)
    return conformed(source, replace(schema, automatic=chosen), dimensions)


@written(
    "reshape(array, schema)",
    "The cells in the same row-major order, in another shape.",
    "reshape(a, <v: double> [p=0:1; q=0:7]);",
)
def reshape(arguments: Arguments) -> Plan:
    arguments.expect(2, 2)
    source, schema = arguments.array(), arguments.schema(1)
    if schema.cells != source.schema.cells:
        raise QueryError(
            f"{source.name} has {source.schema.cells:,} cells, but the schema has {schema.cells:,}; "
            "give each dimension an upper bound, so that the numbers agree"
        )
    dimensions = list(schema.dimensions)
    for old, new in partners(source.shape, schema.shape):
        ours = [each for each in source.schema.dimensions[old] if each.length > 1]
        theirs = [mode for mode in range(new.start, new.stop) if schema.shape[mode] > 1]
        if len(ours) == len(theirs) == 1 and ours[0].labels and source.schema.cells:
            dimensions[theirs[0]] = replace(dimensions[theirs[0]], labels=ours[0].labels, spans=ours[0].spans)
    plain = named_apart([Dimension(each.name, each.length) for each in dimensions], source.schema.attributes)
    return conformed(reshaped(source, plain), schema, dimensions)


def reshaped(source: Plan, dimensions: Sequence[Dimension]) -> Plan:
    shape = tuple(each.length for each in dimensions)
    if is_sparse(source) and shape:
        number: Expression = Constant("int64", 0)
        for mode, length in enumerate(source.shape):
            number = call("+", [call("*", [number, Constant("int64", length)]), Along("int64", mode)])
        positions = [
            call("%", [call("//", [number, Constant("int64", prod(shape[mode + 1 :]))]), Constant("int64", length)])
            for mode, length in enumerate(shape)
        ]
        return relisted(source, positions, dimensions)
    return Reshape(source, shape, dimensions=dimensions)


def conformed(source: Plan, schema: Schema, dimensions: Sequence[Dimension]) -> Plan:
    """Give the source the chunks of `schema`, and its attributes by position.

    An attribute without a default in `schema` keeps the source's.
    """
    scope, own = Scope.of(source), source.schema.attributes
    if len(own) != len(schema.attributes):
        raise QueryError(f"{source.name} has {len(own)} attribute(s), but the schema has {len(schema.attributes)}")
    outputs = [
        exactly(x, each.type, f", as '{each.name}' needs")
        for x, each in zip(scope.attributes, schema.attributes, strict=True)
    ]
    plan = source if outputs == scope.attributes else with_attributes(scope, [each.name for each in own], outputs)
    attributes = tuple(
        replace(typed, name=each.name, type=each.type, default=typed.default if each.default is None else each.default)
        for each, typed in zip(schema.attributes, plan.schema.attributes, strict=True)
    )
    chunks = plan.schema.chunks if schema.automatic else schema.chunks
    schema = Schema(named_apart(dimensions, attributes), attributes, chunks, schema.automatic)
    return Renamed(plan, schema, new_metadata=source.metadata)


@written(
    "sort(array, attribute [ASC | DESC], ... [, chunk length])",
    "The cells in order, along one dimension.",
    "sort(a, v DESC);",
)
def sort(arguments: Arguments) -> Plan:
    scope, nodes, chunk = arguments.scope(), arguments.nodes[1:], None
    if nodes and isinstance(nodes[-1], syntax.Literal | syntax.Parameter):
        nodes, chunk = nodes[:-1], arguments.whole(nodes[-1], "the chunk length", 1)
    source, columns, keys = scope.array, scope.attributes, []
    for order in (each if isinstance(each, syntax.Order) else syntax.Order(each) for each in nodes):
        if isinstance(key := Formulas(arguments.binder, scope, "sort").bind(order.expression), Constant):
            raise arguments.wrong("a constant cannot be sorted by")
        columns += [] if key in columns else [key]
        nulls_first = order.nulls_first if order.places_nulls else not order.descending
        keys.append(SortKey(columns.index(key), order.descending, nulls_first))
    keys, names = keys or [SortKey(0, nulls_first=True)], [f"column{n}" for n in range(len(columns))]
    rows: TablePlan = Sort(scope.rows(names, columns), keys)
    attributes, count = source.schema.attributes, _count(source, arguments.binder.engine)
    schema = plan_schema(named_apart([Dimension("n", count)], attributes), attributes)
    rows = Scope.of(rows).rows(columns_in(schema), [Along("int64", 0), *columns_of(rows)[: len(attributes)]])
    schema = schema if chunk is None else replace(schema, chunks=(chunk,), automatic=False)
    return FromRows(rows, schema, count, source.outline.nullable, full=True, metadata=source.metadata)


def _count(source: Plan, engine: Engine) -> int:
    """Count the cells that are present, in a stage, since their number is the result's length."""
    if source.outline.full:
        return source.schema.cells
    counts: list[int] = []
    with open_stage("the number of cells to sort", source, engine) as (array, run):
        array.scan(run, [], lambda block: block.count, counts.append, stage="Counting")
    return sum(counts)
