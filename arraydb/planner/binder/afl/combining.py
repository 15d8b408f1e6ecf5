"""The AFL operators that combine arrays: `join`, `cross_join`, `merge` and `concat`."""

from collections.abc import Sequence
from dataclasses import replace

from arraydb_operators.expressions.logic import compare
from arraydb_operators.expressions.nodes import Along
from arraydb_storage import Attribute, DataError, Dimension, QueryError

from ....labels.concatenation import with_joined_labels
from ....labels.matching import value_text
from ....labels.units import check_units
from ....metadata import shared_entries
from ....schemas import Names, plan_schema
from ...logical.cells import FromRows
from ...logical.plans import Plan
from ...logical.reshaping import Concatenate, Merge
from ...logical.rows import ListPositions
from ..sql import joins
from ..sql.aligning import columns_in, extended, is_sparse, moved, named_apart, reschemed, shared, united
from ..sql.scope import Scope, ScopeField
from .arguments import Arguments, Origin, with_attributes, written
from .redimension import first_rows


@written("join(left, right)", "The cells that both arrays have, with the attributes of both.", "join(a, transpose(a));")
def join(arguments: Arguments) -> Plan:
    arguments.expect(2, 2)
    left, right = arguments.scope(0), arguments.scope(1)
    order = _same_order(left.array, right.array, "; use cross_join")
    return _joined(arguments, left, right, [(mode, mode) for mode in range(order)])


@written(
    "cross_join(left [AS a], right [AS b], a.dimension, b.dimension, ...)",
    "Join on the named pairs of dimensions, in every combination of the others.",
    "cross_join(a, aggregate(a, avg(v), i) AS means, a.i, means.i);",
)
def cross_join(arguments: Arguments) -> Plan:
    left, right, nodes = arguments.scope(0), arguments.scope(1), arguments.nodes[2:]
    if len(nodes) % 2:
        raise arguments.wrong("dimensions come in pairs, the left array's first")
    pairs = zip(arguments.modes(left, nodes[::2]), arguments.modes(right, nodes[1::2]), strict=True)
    return _joined(arguments, left, right, list(pairs))


def _joined(arguments: Arguments, left: Scope, right: Scope, pairs: list[tuple[int, int]]) -> Plan:
    """Join two arrays on pairs of modes. A name that the left array already has gains an underscore."""
    first, second, dimensions = shared(left.array, right.array, pairs)
    order, partners = len(dimensions), {theirs: ours for ours, theirs in pairs}
    equal = [compare("=", Along("int64", ours), Along("int64", order + theirs)) for ours, theirs in pairs]
    scope = joins.join(
        _attributes(first, left), _attributes(second, right), lambda _: (equal, []), False, arguments.binder.engine
    )
    taken, renamed = Names(), {}
    dimensions = [replace(each, name=taken.free(each.name), unbounded=False) for each in dimensions]
    names = [taken.free(each.name) for each in first.schema.attributes]
    dimensions = list(map(taken.labelled, dimensions))
    for mode, each in enumerate(second.schema.dimensions):
        if mode not in partners:
            dimensions.append(taken.labelled(replace(each, name=taken.free(each.name), unbounded=False)))
        renamed[each.name] = dimensions[partners.get(mode, -1)].name
    for attribute in second.schema.attributes:
        names.append(renamed.setdefault(attribute.name, taken.free(attribute.name)))
    current = {each.expression: renamed[each.name] for each in right.fields if each.shown}
    arguments.origins += [
        Origin(each.table, each.name, current[each.expression])
        for each in right.fields
        if each.table and each.expression in current
    ]
    outputs = [each.expression for each in scope.fields]
    arguments.filled = frozenset(n for n, each in enumerate(outputs) if each.columns <= scope.filled)
    plan = with_attributes(scope, names, outputs)
    attributes = tuple(replace(each, name=name) for each, name in zip(plan.schema.attributes, names, strict=True))
    return reschemed(plan, dimensions=tuple(dimensions), attributes=attributes)


def _attributes(plan: Plan, before: Scope) -> Scope:
    scope = Scope.of(plan)
    fields = tuple(ScopeField("", None, each) for each in scope.attributes)
    return replace(scope, fields=fields, filled=before.filled)


@written(
    "merge(first, second, ...)", "Each cell from the first array that has it.", "merge(filter(a, v > 20), build(a, 0));"
)
def merge(arguments: Arguments) -> Plan:
    arguments.expect(2, None)
    return _merged_in_halves(list(map(arguments.array, range(len(arguments.nodes)))))


def _merged_in_halves(plans: list[Plan]) -> Plan:
    """Merge in a balanced tree, since a chain of merges would be as deep as there are arrays."""
    half = (len(plans) + 1) // 2
    return _merged(_merged_in_halves(plans[:half]), _merged_in_halves(plans[half:])) if plans[1:] else plans[0]


def _merged(first: Plan, second: Plan) -> Plan:
    _same_order(first, second)
    attributes = _common_attributes([first, second], first, second)
    found = list(map(united, first.schema.dimensions, second.schema.dimensions))
    dimensions = named_apart([each[0] for each in found], attributes)
    sides = [
        moved(reschemed(first, attributes=attributes), [each[1] for each in found], dimensions),
        moved(reschemed(second, attributes=attributes), [each[2] for each in found], dimensions),
    ]
    return overlaid(sides)


def overlaid(sides: Sequence[Plan]) -> Plan:
    """Take each cell from the first of two arrays that has it. They have the same dimensions and attributes."""
    dimensions, attributes = sides[0].schema.dimensions, sides[0].schema.attributes
    plan = Merge(sides[0], sides[1])
    if not all(map(is_sparse, sides)):
        return plan
    like, columns = plan.outline, columns_in(plan.schema)
    rows = ListPositions(sides[0], columns, sides[1])
    schema = plan_schema(dimensions, attributes, like.population)
    return FromRows(first_rows(rows, len(dimensions)), schema, like.population, like.nullable, metadata=plan.metadata)


@written("concat(first, second)", "Two arrays end to end along the first dimension.", "concat(a, a[0:1]);")
def concat(arguments: Arguments) -> Plan:
    arguments.expect(2, 2)
    first, second = arguments.array(0), arguments.array(1)
    if not (order := _same_order(first, second)):
        raise arguments.wrong("the arrays have no dimension to be joined along")
    attributes = _common_attributes([each for each in (first, second) if not each.outline.full], first, second)
    along = _end_to_end(first, second)
    *sides, dimensions = shared(first, second, [(mode, mode) for mode in range(1, order)], whole=True)
    parts = {
        f"the {which} array": (side.schema.dimensions, side.schema.attributes)
        for which, side in zip(("first", "second"), sides, strict=True)
    }
    joined, attributes = with_joined_labels([along, *dimensions[1:]], attributes, 0, parts)
    return Concatenate(sides[0], sides[1], dimensions=named_apart(joined, attributes), attributes=attributes)


def _end_to_end(first: Plan, second: Plan) -> Dimension:
    ours, theirs = first.schema.dimensions[0], second.schema.dimensions[0]
    if not (ours.length and theirs.length):
        return ours if ours.length else replace(theirs, name=ours.name, start=ours.start)
    if bool(ours.own_labels) != bool(theirs.own_labels):
        raise DataError(f"'{ours.name}' has labels in only one of {first.name} and {second.name}")
    if not (new := theirs.own_labels):
        return Dimension(ours.name, ours.length + theirs.length, ours.start, ours.unbounded)
    both, places = extended(ours, theirs)
    if (old := places < ours.length).any():
        raise DataError(f"both arrays have {ours.name}={value_text(new.values[old], new.type)}; use merge")
    return both


def _same_order(first: Plan, second: Plan, hint: str = "") -> int:
    if len(first.shape) != len(second.shape):
        raise QueryError(
            f"{first.name} has {len(first.shape)} dimension(s) and {second.name} has {len(second.shape)}, "
            f"but they need the same number{hint}"
        )
    return len(first.shape)


def _common_attributes(with_gaps: Sequence[Plan], first: Plan, second: Plan) -> tuple[Attribute, ...]:
    """Return the first array's attributes. One keeps a default only if all the arrays `with_gaps` agree on it."""
    ours, theirs = ([each.type for each in side.schema.attributes] for side in (first, second))
    if ours != theirs:
        raise QueryError(
            f"the attributes of {first.name} are {', '.join(ours)} but those of {second.name} are {', '.join(theirs)}; "
            "make them alike with apply and project"
        )
    pairs = list(zip(first.schema.attributes, second.schema.attributes, strict=True))
    for one, other in pairs:
        check_units({"the first array": one, "the second": other}, "convert one of them with apply")
    defaults = [{side.schema.attributes[n].default for side in with_gaps or (first, second)} for n in range(len(ours))]
    return tuple(
        replace(
            one,
            default=found.pop() if len(found) == 1 else None,
            metadata=shared_entries([one.metadata, other.metadata]),
            labels=tuple(each for each in one.labels if each in other.labels),
        )
        for (one, other), found in zip(pairs, defaults, strict=True)
    )
