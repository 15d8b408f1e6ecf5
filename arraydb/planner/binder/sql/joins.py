"""Joins on dimensions. Each side is repeated along the dimensions that only the other has."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from arraydb_operators.expressions.functions import call
from arraydb_operators.expressions.logic import compare, conjuncts, connect, is_null, negate
from arraydb_operators.expressions.nodes import Along, Column, Constant, Expression, Random, Spanning, Strict
from arraydb_operators.relational.aggregates.functions import aggregate
from arraydb_operators.relational.joins.lookup import Link
from arraydb_operators.relational.tables.table import MemoryTable
from arraydb_storage import Attribute, Dimension
from arraydb_storage.schema.values import Values

from ....labels.reshaping import with_labels_of
from ....runtime.engine import Engine
from ....runtime.settings import Settings
from ....schemas import Names, plan_schema
from ...logical.cells import FromRows, JoinCells, Kept, Project
from ...logical.plans import Plan, TablePlan
from ...logical.reshaping import transposed
from ...logical.rows import AggregateRows, FilterRows, Limit
from ...logical.scans import GivenTable
from ..stages import stage_rows
from ..to_array import MISSING, CellOptions, to_array
from .join_partners import MAX_SCANNED, Pair, can_look_up, has_partner, link, partnered, report_unmatched
from .routing import NeedsDuckDbError
from .scope import Change, Scope, following

_FIRST_ROWS = 1 << 14
Conditions = Callable[[Scope], tuple[Sequence[Expression], Sequence[Expression]]]
"""Binds, on both sides together, the join's own conditions and those of WHERE, which may help."""


def _moved(modes: int, columns: int) -> Change:
    def change(each: Expression) -> Expression | None:
        if isinstance(each, Along):
            return replace(each, mode=each.mode + modes)
        return replace(each, number=each.number + columns) if isinstance(each, Column) else None

    return change


def _order(scope: Scope) -> int:
    return len(scope.source.shape) if isinstance(scope.source, Plan) else 0


def _split(left: Scope, right: Scope, conditions: Conditions) -> tuple[list[Pair], Sequence[Expression]]:
    """Split the conditions into the equalities that can pair the sides' positions, and the join's other conditions."""
    modes, columns = _order(left), len(left.attributes)
    together = replace(left, fields=left.fields + right.changed(right.source, _moved(modes, columns)).fields)

    def side(each: Expression) -> int | None:
        if each.only_mode is not None:
            return int(each.only_mode >= modes)
        of_table = isinstance(each, Column) and isinstance((left, right)[each.number >= columns].source, TablePlan)
        return int(each.number >= columns) if of_table and isinstance(each, Column) else None

    (own, helping), pairs, rest = conditions(together), [], []
    linked: set[object] = set()
    for each in (part for condition in (*own, *helping) for part in conjuncts(condition)):
        sides = {side(part): part for part in each.operands} if isinstance(each, Strict) and each.name == "=" else {}
        ends = {part if part.only_mode is None else part.only_mode for part in sides.values()}
        if set(sides) == {0, 1} and not ends & linked:
            pairs.append((sides[0], sides[1].substitute(_moved(-modes, -columns))))
            linked |= ends
        elif isinstance(each, Constant) and each.value:
            continue
        elif any(each in conjuncts(condition) for condition in own):
            rest.append(each)
    return pairs, rest


def _as_cell(table: TablePlan, engine: Engine) -> Plan:
    """Plan a table of one row as an array without dimensions."""
    types, nullable = table.outline.types, [True] * len(table.columns)
    if (rows := stage_rows("the one row of a joined table", Limit(table, 2), engine)) is not None:
        if rows.shape != (1,):
            raise NeedsDuckDbError(
                f"{table.name} is a table, which joins on equal columns unless it has exactly one row"
            )
        nullable = [rows.vectors[number].null is not None for number in range(len(types))]
        table = GivenTable(table.name, table.columns, MemoryTable(types, rows))
    return FromRows(table, plan_schema([], list(map(Attribute, table.columns, types)), 1), 1, nullable, full=True)


def _as_array(scope: Scope, keys: Sequence[Expression], engine: Engine, *, whole: bool) -> Scope:
    """A table joins as an array whose dimensions are the columns that it is joined on. Unless it is to stay `whole`,
    it loses the rows that a NULL key keeps from matching."""
    if isinstance(table := scope.source, Plan):
        return scope
    dims = tuple(table.columns[key.number] for key in keys if isinstance(key, Column))
    if dims:
        rows = scope if whole else scope.filtered(connect(False, *(negate(is_null(key)) for key in keys)))[0]
        _check_keys_differ(rows, keys, engine)
        options = CellOptions(dims, MISSING)
        names, outputs = (
            list(map(Names().free, (*table.columns, "present"))),
            [*scope.attributes, Constant("bool", True)],
        )
        count = max(len(table.columns), len(dims) + 1)  # An array needs an attribute.
        array: Plan = to_array(rows.rows(names[:count], outputs[:count]), options, engine)
    else:
        array = _as_cell(table, engine)
    fields = {each.name: each for each in Scope.of(array).fields}
    others = iter(Scope.of(array).attributes)
    columns = [fields[name].expression if name in dims else next(others) for name in table.columns]
    return scope.changed(array, lambda each: columns[each.number] if isinstance(each, Column) else None)


def _check_keys_differ(table: Scope, keys: Sequence[Expression], engine: Engine) -> None:
    """The first rows are tried alone, since a long log of events usually repeats a key among them."""
    names = [f"key{number}" for number in range(len(keys) + 1)]
    listed, counted = table.rows(names[:-1], keys), [aggregate("count", [Constant("bool", True)])]
    for rows in (listed,) if listed.quick else (Limit(listed, _FIRST_ROWS), listed):
        groups = AggregateRows(rows, names, len(keys), counted)
        repeated = FilterRows(groups, compare(">", Column("int64", len(keys)), Constant("int64", 1)))
        found = stage_rows("whether the keys of a join repeat", Limit(repeated, 1), engine)
        if found is not None and found.shape[0]:
            raise NeedsDuckDbError(f"the keys of {listed.name} repeat, so it cannot join as an array")


def _with_nullable_scalars(scope: Scope) -> Scope:
    """On the optional side of an outer join, labels of no dimension become attributes, so that they can be NULL."""
    scalars = list(dict.fromkeys(each.expression for each in scope.fields if isinstance(each.expression, Constant)))
    if not scalars:
        return scope
    source, outputs, taken = scope.array, [*scope.attributes, *scalars], Names()
    for name in (*source.schema.dims, *(each.name for each in scope.fields), *source.columns):
        taken.free(name)
    attributes = [*source.schema.attributes, *(Attribute(taken.free("label"), each.type) for each in scalars)]
    plan = Project(source, outputs, attributes=attributes)
    columns = dict(zip(outputs, Scope.of(plan).attributes, strict=True))
    fields = tuple(replace(each, expression=columns.get(each.expression, each.expression)) for each in scope.fields)
    return replace(scope, source=plan, fields=fields)


def join(left: Scope, right: Scope, conditions: Conditions, outer: bool, engine: Engine) -> Scope:
    """Plan a join, with the left side's fields and then the right's.

    Only an inner join shrinks a dimension to the positions that both sides have.
    """
    pairs, rest = _split(left, right, conditions)
    if isinstance(left.source, TablePlan) or isinstance(right.source, TablePlan):
        left = _as_array(left, [pair[0] for pair in pairs], engine, whole=outer)
        right = _as_array(right, [pair[1] for pair in pairs], engine, whole=False)
        pairs, rest = _split(left, right, conditions)
    if outer:
        right = _with_nullable_scalars(right)
    if outer and (rest or len(pairs) < _order(right)):
        raise NeedsDuckDbError(
            "an outer join must equate each dimension of its optional side, and can have no other condition"
        )
    for pair in pairs:
        report_unmatched(left.array, pair)
    if outer:
        return _looked_up(left, right, pairs, engine.settings, outer=True)[0]
    scope, change = _inner(left, right, pairs, engine.settings)

    def moved(each: Expression) -> Expression | None:
        return scope.drawing(each) if isinstance(each, Random) else change(each)

    return scope.filtered(connect(False, *rest).substitute(moved), shown=())[0] if rest else scope


def _reads_left(left: Plan, right: Plan, pairs: Sequence[Pair], settings: Settings) -> bool:
    """Choose the side of an inner join that is read, while the other is looked up.

    It is the side that gives fewer cells, unless only that side can be looked up.
    """
    swapped = [(theirs, ours) for ours, theirs in pairs]

    def cells_read(read: Plan, other: Plan, pairs: Sequence[Pair]) -> int:
        linked = {theirs.only_mode for _, theirs in pairs}
        return read.outline.population * prod(length for mode, length in enumerate(other.shape) if mode not in linked)

    def can_read(read: Plan, other: Plan, pairs: Sequence[Pair]) -> bool:
        return all(can_look_up(read, other, pair, settings) for pair in pairs)

    if cells_read(left, right, pairs) <= 4 * cells_read(right, left, swapped):
        return can_read(left, right, pairs) or not can_read(right, left, swapped)
    return not can_read(right, left, swapped)


def _inner(left: Scope, right: Scope, pairs: list[Pair], settings: Settings) -> tuple[Scope, Change]:
    """Plan an inner join. Also return how a formula of both sides together changes."""
    if _reads_left(left.array, right.array, pairs, settings):
        return _looked_up(left, right, pairs, settings, outer=False)
    modes, columns = _order(left), len(left.attributes)
    scope, change = _looked_up(right, left, [(theirs, ours) for ours, theirs in pairs], settings, outer=False)
    # The dimensions go back into the order in which the query names the sides.
    partners = {ours.only_mode: theirs.only_mode for ours, theirs in pairs}
    extra = iter(range(_order(right), _order(scope)))
    first = [next(extra) if (partner := partners.get(mode)) is None else partner for mode in range(modes)]
    order = (*first, *(mode for mode in range(_order(right)) if mode not in first))

    def turned(each: Expression) -> Expression | None:
        return replace(each, mode=order.index(each.mode)) if isinstance(each, Along) else None

    def both(each: Expression) -> Expression | None:
        if not isinstance(each, Along | Column):
            return None
        theirs = each.mode >= modes if isinstance(each, Along) else each.number >= columns
        swapped = each.substitute(_moved(-modes, -columns) if theirs else _moved(_order(right), len(right.attributes)))
        return swapped.substitute(change).substitute(turned)

    count = len(right.fields)
    return replace(scope, fields=scope.fields[count:] + scope.fields[:count]).changed(
        transposed(scope.array, order), turned
    ), both


def _looked_up(
    left: Scope, right: Scope, pairs: list[Pair], settings: Settings, *, outer: bool
) -> tuple[Scope, Change]:
    """Plan a join that reads `left` and looks up `right`. Also return how a formula of both sides together changes."""
    other = right.array
    modes, columns = _order(left), len(left.attributes)
    narrow: Change = lambda each: None  # noqa: E731
    exact = set()
    if not outer:
        inside = {pair[0].only_mode: partnered(left.array, other, pair, settings) for pair in pairs}
        exact = {mode for mode, (_, is_exact) in inside.items() if is_exact}
        shape = left.array.shape
        left, narrow = left.taken([inside[m][0] if m in inside else range(length) for m, length in enumerate(shape)])
    source = left.array
    matches = {
        theirs.only_mode or 0: link(source, other, (ours.substitute(narrow), theirs), settings)
        for ours, theirs in pairs
    }
    links = dict(matches)
    extra = [mode for mode in range(len(other.shape)) if mode not in links]
    links |= {mode: Link(modes + at) for at, mode in enumerate(extra)}
    covered = all(
        (each.mode in exact and isinstance(each.places, Expression))
        or _covers(each, source.shape[each.mode], other.shape[mode])
        for mode, each in matches.items()
    )

    # In an outer join, the right side's dimensions can be NULL like its attributes, and so become attributes.
    carried = [
        part
        for each in right.fields
        for part in (*each.expression.walk(), each.index)
        if outer and isinstance(part, Along)
    ]
    outputs = [*right.attributes, *dict.fromkeys(carried)]
    taken = Names()
    dimensions = [*source.schema.dimensions, *(other.schema.dimensions[mode] for mode in extra)]
    for mode, each in matches.items() if not outer else ():
        dimensions[each.mode] = _with_labels(dimensions[each.mode], other.schema.dimensions[mode], each)
    dimensions = list(
        map(taken.labelled, [replace(each, name=taken.free(each.name), unbounded=False) for each in dimensions])
    )
    attributes = [
        *source.schema.attributes,
        *other.schema.attributes,
        *(Attribute("key", x.type) for x in outputs[len(right.attributes) :]),
    ]
    repeats = other.computed and len(links) < len(dimensions) and not isinstance(other, Kept)
    plan = JoinCells(
        source,
        Kept(other) if repeats else other,
        [links[mode] for mode in sorted(links)],
        outputs,
        outer,
        covered,
        dimensions=dimensions,
        attributes=[replace(each, name=taken.free(each.name)) for each in attributes],
    )
    nullable = plan.outline.nullable

    def from_right(each: Expression) -> Expression | None:
        if isinstance(each, Column) or (outer and isinstance(each, Along)):
            return Column(each.type, number := columns + outputs.index(each), may_be_null=nullable[number])
        if outer and isinstance(each, Spanning):
            return replace(each, operands=tuple(x.substitute(from_right) for x in each.operands), may_be_null=True)
        if not isinstance(each, Along):
            return None
        mode, places = links[each.mode]
        if isinstance(places, int) and (
            each.labels is None or (not places and len(each.labels.values) == plan.shape[mode])
        ):
            return replace(each, mode=mode, start=each.start + places)
        if isinstance(places, Expression):
            return _at_partner(each, places)
        return following(each, mode, _places(places, plan.shape[mode]))

    def change(each: Expression) -> Expression | None:
        if not isinstance(each, Along | Column):
            return None
        theirs = each.mode >= modes if isinstance(each, Along) else each.number >= columns
        return from_right(each.substitute(_moved(-modes, -columns))) if theirs else each.substitute(narrow)

    filled = left.filled | {columns + number for number in right.filled if covered}
    gaps = {gap.union(range(columns, len(attributes))) for gap in left.gaps if not source.outline.full}
    if not (outer or other.outline.full):
        gaps |= {frozenset(range(columns)) | {columns + number for number in gap} for gap in right.gaps}
    moved = right.changed(other, from_right)
    unshrunk = [
        has_partner(places)
        for mode, places in matches.values()
        if isinstance(places, Expression) and mode not in exact and source.shape[mode] <= MAX_SCANNED
    ]
    waiting = left.unshrunk if outer else (*left.unshrunk, *moved.unshrunk, *unshrunk)
    return Scope(plan, left.fields + moved.fields, filled, frozenset(gaps) or left.gaps, waiting), change


def _covers(link: Link, length: int, other_length: int) -> bool:
    """Whether each position is known to have a partner."""
    if isinstance(link.places, int):
        return not length or 0 <= link.places <= other_length - length
    return isinstance(link.places, np.ndarray) and bool((link.places >= 0).all())


def _at_partner(along: Along, partner: Expression) -> Expression:
    if (labels := along.labels) is None:
        return call("+", [partner, Constant("int64", along.start)])
    return Spanning(along.type, labels, operands=(partner,), may_be_null=along.may_be_null)


def _places(places: Values | int, length: int) -> Values:
    return np.arange(length) + places if isinstance(places, int) else places


def _with_labels(dimension: Dimension, partner: Dimension, link: Link) -> Dimension:
    """Give a dimension its partner's further labels, unless the dimension is too long to list."""
    if isinstance(places := link.places, Expression):
        return dimension
    further = replace(partner, labels=tuple(each for each in partner.labels if each.name))
    if not (further.labels or further.spans):
        return dimension
    return with_labels_of(dimension, further.take(_places(places, dimension.length)))
