"""`redimension`, in which attributes become dimensions, and dimensions attributes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from arraydb_operators.expressions.functions import call
from arraydb_operators.expressions.logic import compare, connect, is_null, negate
from arraydb_operators.expressions.nodes import Along, Constant, Expression, may_be_null
from arraydb_operators.relational.aggregates.folds import Count
from arraydb_operators.relational.aggregates.functions import Aggregate
from arraydb_operators.relational.tables.keys import SortKey
from arraydb_storage import Dimension, QueryError, Schema
from arraydb_storage.errors import suggest

from ....language import syntax
from ....modes import matching
from ....options import shown
from ....runtime.engine import Engine
from ...logical.plans import Plan, TablePlan
from ...logical.reshaping import transposed
from ...logical.rows import RunningTotals, Sort
from ..sql.aligning import moved, named_apart
from ..sql.grouping import grouped_rows
from ..sql.scope import Scope, ScopeField
from ..to_array import columns_of, into_schema
from .aggregating import by_dimensions
from .arguments import Arguments, with_attributes, written
from .reshaping import conformed

_DUPLICATE_MESSAGE = (
    "redimension: two cells go to {}; add an aggregate, a new dimension to number them, or the argument false to keep "
    "the first"
)


@written(
    "redimension(array, schema [, isStrict] [, aggregate(attribute) AS name, ...])",
    "Turn attributes into dimensions and the reverse, by name.",
    "redimension(apply(a, k, i + j), <n: double> [k=0:6], sum(v) AS n);",
)
def redimension(arguments: Arguments) -> Plan:
    arguments.expect(2, None)
    scope, schema, nodes, strict = arguments.scope(tables=True), arguments.schema(1), arguments.nodes[2:], True
    if nodes and isinstance(nodes[0], syntax.Literal | syntax.Parameter):
        if not isinstance(flag := arguments.binder.scalar(nodes[0]), bool):
            raise arguments.wrong(f"isStrict is true or false, not {shown(flag)}")
        nodes, strict = nodes[1:], flag
    fields = _fields(scope, schema)
    totals = _totals(arguments.aggregates(scope, nodes), schema) if nodes else {}
    values = [] if totals else [scope.need(syntax.Name(each.name)).expression for each in schema.attributes]
    new = [name for name, each in zip(schema.dims, fields, strict=True) if each is None]
    if len(new) > (0 if totals else 1):
        hint = suggest(new[-1], [each.name for each in scope.fields])
        raise QueryError(f"{scope.source.name} has no dimension or attribute '{new[-1]}'{hint}")
    if (modes := _kept_modes(scope, schema, fields)) is not None and (totals or len(modes) == len(scope.array.shape)):
        if totals:
            plan = by_dimensions(scope, modes, totals, arguments.binder.engine.settings)
        else:
            plan = transposed(with_attributes(scope, [each.name for each in schema.attributes], values), tuple(modes))
        dimensions = list(map(_covering, schema.dimensions, plan.schema.dimensions))
        offsets = [ours.start - each.start for ours, each in zip(plan.schema.dimensions, dimensions, strict=True)]
        return conformed(moved(plan, offsets, named_apart(dimensions, plan.schema.attributes)), schema, dimensions)
    if not schema.dimensions:
        raise arguments.wrong("the schema needs a dimension")
    return _from_rows(scope, schema, totals or values, strict, arguments.binder.engine)


def _totals(given: Mapping[str, Aggregate], schema: Schema) -> dict[str, Aggregate]:
    """Return the aggregates in the order of the schema's attributes."""
    names = [each.name for each in schema.attributes]
    if unused := [name for name in given if not matching(name, names)]:
        raise QueryError(
            f"the schema has no attribute '{unused[0]}'; name the aggregate with AS{suggest(unused[0], names)}"
        )
    if missing := [name for name in names if not matching(name, given)]:
        raise QueryError(
            f"the attribute '{missing[0]}' needs an aggregate too, such as min({missing[0]}) AS {missing[0]}"
        )
    return {name: given[matching(name, given)[0]] for name in names}


def _fields(scope: Scope, schema: Schema) -> list[ScopeField | None]:
    """For each dimension of the schema, find the source's dimension or attribute of the same name."""
    return [scope.find(syntax.Name(name)) for name in schema.dims]


def _own(scope: Scope, field: ScopeField | None) -> Dimension | None:
    """Return the source's dimension, if the field is a dimension."""
    return scope.array.schema.dimensions[field.index.mode] if field and isinstance(field.index, Along) else None


def _kept_modes(scope: Scope, schema: Schema, fields: Sequence[ScopeField | None]) -> list[int] | None:
    """Return the source's mode for each dimension, if every position fits there, so that no rows are needed."""
    modes = []
    for field, theirs in zip(fields, schema.dimensions, strict=True):
        if (ours := _own(scope, field)) is None or (
            ours.own_labels and theirs.own_labels not in (None, ours.own_labels)
        ):
            return None
        if ours.start < theirs.start or not (
            theirs.unbounded or ours.start + ours.length <= theirs.start + theirs.length
        ):
            return None
        modes.append(scope.array.schema.dims.index(ours.name))
    return modes if isinstance(scope.source, Plan) else None


def _covering(declared: Dimension, own: Dimension) -> Dimension:
    length = max(declared.length, own.start + own.length - declared.start)
    return _labelled(Dimension(declared.name, length, declared.start, declared.unbounded), declared, own)


def _labelled(dimension: Dimension, *others: Dimension | None) -> Dimension:
    """Give a dimension the labels of the first of the others that has labels for all its coordinates."""
    for other in others:
        labelled = other is not None and (other.labels or other.spans)
        if other and labelled and 0 <= (start := dimension.start - other.start) <= other.length - dimension.length:
            part = other.take(range(start, start + dimension.length))
            return replace(dimension, labels=part.labels, spans=part.spans)
    return dimension


def _key(scope: Scope, field: ScopeField, dimension: Dimension) -> tuple[Expression, Dimension]:
    """Return the formula that places a cell along a dimension, and the dimension, without labels that go unused."""
    own = _own(scope, field)
    if dimension.own_labels and (own is None or own.own_labels):
        return field.expression, dimension
    return field.index or field.expression, replace(dimension, labels=(), spans=())


def _without_nulls(scope: Scope, keys: Sequence[Expression]) -> Scope:
    if not (known := [negate(is_null(each)) for each in keys if may_be_null(each)]):
        return scope
    condition = connect(False, *known)
    return scope.where(condition) if isinstance(scope.source, Plan) else scope.filtered(condition)[0]


def _from_rows(
    scope: Scope, schema: Schema, contents: Mapping[str, Aggregate] | list[Expression], strict: bool, engine: Engine
) -> Plan:
    """Redimension by way of rows. `contents` has an aggregate or a formula for each attribute."""
    fields, dimensions, keys = _fields(scope, schema), list(schema.dimensions), []
    for mode, field in enumerate(fields):
        if field:
            key, dimensions[mode] = _key(scope, field, dimensions[mode])
            keys.append(key)
    scope = _without_nulls(scope, keys)
    defaults: list[int | None] = [None] * len(contents)
    if isinstance(contents, Mapping):
        rows = grouped_rows(scope, keys, list(contents.values()))
        defaults = [0 if isinstance(each.method, Count) else None for each in contents.values()]
    else:
        names = [f"column{number}" for number in range(len(keys) + len(contents))]
        rows = scope.rows(names, [*keys, *contents], ordered=not strict or None in fields)
        rows = _numbered(rows, len(keys)) if None in fields else rows if strict else first_rows(rows, len(keys))
    columns = columns_of(rows)
    if None in fields:
        mode = fields.index(None)
        dimensions[mode] = new = replace(dimensions[mode], labels=(), spans=())
        columns.insert(mode, call("+", [columns.pop(), Constant("int64", new.start - 1)]))
    attributes = tuple(replace(each, default=x) for each, x in zip(schema.attributes, defaults, strict=True))
    target = replace(schema, dimensions=tuple(dimensions), attributes=attributes)
    cells = into_schema(rows, columns, target, None, engine, empty=True)
    plan = cells.changed(duplicate_message=_DUPLICATE_MESSAGE, metadata={})
    found = zip(plan.schema.dimensions, schema.dimensions, (_own(scope, each) for each in fields), strict=True)
    return conformed(plan, schema, [each if each.labels else _labelled(each, *others) for each, *others in found])


def _numbered(rows: TablePlan, count: int) -> TablePlan:
    """Add a last column that numbers, from 1, the rows that agree in the first `count` columns."""
    keys, names = range(count), [*rows.columns, "number"]
    rows = Scope.of(rows).rows(names, [*columns_of(rows), Constant("bool", True)])
    total = Aggregate("count", (Constant("bool", True),), Count())
    rows = Sort(rows, list(map(SortKey, keys))) if keys else rows
    rows = RunningTotals(rows, [*names, "count"], keys, [(total, len(names) - 1)])
    *columns, _, number = columns_of(rows)
    return Scope.of(rows).rows(names, [*columns, number])


def first_rows(rows: TablePlan, count: int) -> TablePlan:
    """Keep only the first of the rows that agree in the first `count` columns."""
    scope = Scope.of(_numbered(rows, count))
    *columns, number = scope.attributes
    return scope.filtered(compare("=", number, Constant("int64", 1)))[0].rows(rows.columns, columns)
