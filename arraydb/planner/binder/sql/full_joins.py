"""The positions of a FULL JOIN of two arrays. The join itself is then two LEFT JOINs from those positions."""

from collections.abc import Sequence

from arraydb_operators.expressions.nodes import Constant, Expression
from arraydb_storage import Attribute, DataError

from ....schemas import plan_schema
from ...logical.cells import FromRows, Project
from ...logical.coordinates import meaning
from ...logical.plans import Plan
from ...logical.reshaping import Merge, transposed
from ...logical.rows import AggregateRows, ListPositions
from .aligning import columns_in, is_sparse, moved, united
from .routing import NeedsDuckDbError
from .scope import Scope, ScopeField

_PRESENT = [Attribute("is on either side", "bool")]


def cells_of_either(left: Scope, right: Scope, keys: Sequence[tuple[ScopeField, ScopeField]]) -> tuple[Plan, list[int]]:
    """Return an array with a cell wherever a side has one, and its mode for each key."""
    ours, theirs = (_modes(side, [pair[at] for pair in keys]) for at, side in enumerate((left, right)))
    first = _presence(left.array)
    second = transposed(_presence(right.array), tuple(theirs[ours.index(mode)] for mode in range(len(keys))))
    pairs = list(zip(first.schema.dimensions, second.schema.dimensions, strict=True))
    if any(bool(one.own_labels) != bool(other.own_labels) for one, other in pairs):
        raise NeedsDuckDbError("only one side of the FULL JOIN has labels")
    try:
        found = [united(one, other) for one, other in pairs]
    except DataError as error:
        raise NeedsDuckDbError(str(error)) from None
    dimensions = [each[0] for each in found]
    sides = (
        moved(first, [each[1] for each in found], dimensions),
        moved(second, [each[2] for each in found], dimensions),
    )
    plan = Merge(*sides)
    if not all(map(is_sparse, sides)):
        return plan, ours
    names, like = columns_in(plan.schema), plan.outline
    rows = AggregateRows(ListPositions(sides[0], names, sides[1]), names, len(names), [])
    return FromRows(rows, plan_schema(dimensions, _PRESENT, like.population), like.population, [False]), ours


def _modes(side: Scope, keys: Sequence[ScopeField]) -> list[int]:
    dimensions = side.source.schema.dimensions if isinstance(side.source, Plan) else ()
    meanings: list[Expression] = [meaning(each, mode) for mode, each in enumerate(dimensions)]
    given = [each.expression for each in keys]
    if not keys or side.unshrunk or len(given) != len(meanings) or any(each not in given for each in meanings):
        raise NeedsDuckDbError("a FULL JOIN of arrays needs USING with all the dimensions of both")
    return list(map(meanings.index, given))


def _presence(source: Plan) -> Plan:
    return Project(source, [Constant("bool", True)], attributes=_PRESENT)
