"""The operators that make an array from a formula, a file or a table: `build`, `read` and `to_array`."""

from dataclasses import replace

from arraydb_operators.expressions.casts import exactly
from arraydb_operators.relational.cells.blank import Blank
from arraydb_storage import QueryError

from ....formats import ReadOptions
from ....options import read_options
from ...logical.cells import Build
from ...logical.plans import Plan, Relation
from ...logical.scans import GivenCells, Renamed
from ..sources import path_of, read_file
from ..sql.formulas import Formulas
from ..sql.scope import Scope, as_table
from ..to_array import CellOptions, to_array
from .arguments import Arguments, written


@written(
    "build(schema, formula)",
    "An array with a formula of the dimensions in every cell.",
    "build(<v: double> [i=0:2; j=0:2], iif(i = j, 1, 0));",
)
def build(arguments: Arguments) -> Plan:
    if len(arguments.nodes) != 2:
        raise QueryError("it takes a schema and a formula, such as build(<v: double> [i=0:9], i * i)")
    schema, binder = arguments.schema(0), arguments.binder
    if any(each.unbounded and not each.length for each in schema.dimensions):
        raise QueryError("every dimension needs an upper bound")
    if len(schema.attributes) != 1:
        raise QueryError(f"the schema needs one attribute, not {len(schema.attributes)}; add others with apply")
    scope = Scope.of(
        GivenCells(Blank(schema.shape), "build(...)", dimensions=schema.dimensions, attributes=schema.attributes)
    )
    scope = replace(scope, fields=tuple(each for each in scope.fields if not each.expression.columns))
    formula = exactly(Formulas(binder, scope, "build").bind(arguments.nodes[1]), schema.attributes[0].type)
    plan = Build(schema.shape, formula, dimensions=schema.dimensions, attributes=schema.attributes)
    return Renamed(plan, schema)


@written(
    "read(path, option => value, ...)",
    "A file as an array or a table, with the options of COPY.",
    "COPY a TO 'a.bin' (format npy);\nread('a.bin', format => 'npy');",
    ReadOptions,
)
def read(arguments: Arguments) -> Relation:
    binder, call = arguments.binder, arguments.call
    if len(call.arguments) != 1:
        raise QueryError("it takes a path and the options of COPY, such as read('air.nc', variable => 'air')")
    return read_file(path_of(binder.value(call.arguments[0])), binder.options(call.options), binder.engine)


@written(
    "to_array(table, dims => [...], option => value, ...)",
    "A table as an array, with some of its columns as dimensions.",
    "to_array((VALUES ('a', 1), ('b', 2)), dims => ['col0']);",
    CellOptions,
)
def table_to_array(arguments: Arguments) -> Plan:
    binder, call = arguments.binder, arguments.call
    if len(call.arguments) != 1:
        raise QueryError("it takes a table and options, such as to_array('log.csv', dims => ['i', 'j'], default => 0)")
    options = read_options(CellOptions, binder.options(call.options))
    return to_array(as_table(binder.relation(call.arguments[0]), ordered=False), options, binder.engine)
