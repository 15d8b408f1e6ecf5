"""Binding the FROM clause, which is one source or a tree of joins."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from arraydb_operators.expressions.logic import compare, is_null, negate
from arraydb_operators.expressions.nodes import Along, Expression
from arraydb_storage import Error

from ....language import syntax
from ....language.query_text import default_alias
from ..binder_protocol import BinderProtocol
from .formulas import Formulas
from .full_joins import cells_of_either
from .joins import join
from .routing import NeedsDuckDbError
from .scope import Scope, ScopeField

Keys = Sequence[tuple[int, int]]
"""For each name in USING, the number of its field on the left and on the right."""


def bind_source(binder: BinderProtocol, node: syntax.Expression, where: syntax.Expression | None = None) -> Scope:
    """Equalities in `where` may serve as an inner join's conditions."""
    if isinstance(node, syntax.Aliased):
        return Scope.of(binder.source(node.expression), node.name.text, node.columns)
    if isinstance(node, syntax.Join):
        return _bind_join(binder, node, where if node.kind == "inner" else None)
    return Scope.of(binder.source(node), default_alias(node))


def _bind_join(binder: BinderProtocol, node: syntax.Join, where: syntax.Expression | None) -> Scope:
    """A RIGHT JOIN is a LEFT JOIN with its sides swapped."""
    left, right, swapped = bind_source(binder, node.left, where), bind_source(binder, node.right), node.kind == "right"
    shared = [syntax.Name(each.name) for each in left.fields if each.shown]
    using = [name for name in shared if (found := right.find(name)) and found.shown] if node.natural else node.using
    keys = [(left.fields.index(left.need(name)), right.fields.index(right.need(name))) for name in using]

    if node.kind == "full":
        return _full_join(binder, left, right, keys if node.on is None else [])

    def sides(scope: Scope) -> tuple[list[ScopeField], list[ScopeField]]:
        fields, count = list(scope.fields), len((right if swapped else left).fields)
        return (fields[count:], fields[:count]) if swapped else (fields[:count], fields[count:])

    def conditions(scope: Scope) -> tuple[list[Expression], list[Expression]]:
        formulas, (ours, theirs) = Formulas(binder, scope, "a join's condition"), sides(scope)
        own = [compare("=", ours[first].expression, theirs[second].expression) for first, second in keys]
        return own + ([formulas.condition(node.on)] if node.on else []), _equalities(formulas, where)

    first, second = (right, left) if swapped else (left, right)
    scope = join(first, second, conditions, node.kind != "inner", binder.engine)
    if node.kind in ("semi", "anti"):
        return _tested(scope, *sides(scope), keeps_matches=node.kind == "semi")
    return replace(scope, fields=_merged(*sides(scope), keys, swapped))


def _tested(scope: Scope, ours: list[ScopeField], theirs: list[ScopeField], *, keeps_matches: bool) -> Scope:
    """A SEMI or ANTI JOIN is a LEFT JOIN, in which the right side's coordinates are NULL where it has no cell."""
    if not (coordinate := next((each.index for each in theirs if each.index), None)):
        raise NeedsDuckDbError("a SEMI or ANTI JOIN with a table runs only on DuckDB")
    return replace(scope, fields=tuple(ours)).where(
        negate(is_null(coordinate)) if keeps_matches else is_null(coordinate)
    )


def _full_join(binder: BinderProtocol, left: Scope, right: Scope, keys: Keys) -> Scope:
    """The dimensions of USING are shown once, and each side's own are NULL where that side has no cell."""
    either, modes = cells_of_either(left, right, [(left.fields[ours], right.fields[theirs]) for ours, theirs in keys])
    places = {each.index.mode: each for each in Scope.of(either).fields if isinstance(each.index, Along)}
    scope = replace(Scope.of(either), fields=tuple(places[mode] for mode in modes))
    for at, side in enumerate((left, right)):
        numbers = [len(scope.fields) + pair[at] for pair in keys]

        def equal(both: Scope, numbers: Sequence[int] = numbers) -> tuple[list[Expression], list[Expression]]:
            return [
                compare("=", both.fields[key].expression, both.fields[n].expression) for key, n in enumerate(numbers)
            ], []

        scope = join(scope, side, equal, True, binder.engine)
    count = len(keys) + len(left.fields)
    shown, ours, theirs = (
        scope.fields[: len(keys)],
        [[x] for x in scope.fields[len(keys) : count]],
        list(scope.fields[count:]),
    )
    for standing, (first, second) in zip(shown, keys, strict=True):
        ours[first] = [replace(standing, name=ours[first][0].name), replace(ours[first][0], shown=False, merged=True)]
        theirs[second] = replace(theirs[second], shown=False, merged=True)
    return replace(scope, fields=(*(each for place in ours for each in place), *theirs))


def _equalities(formulas: Formulas, where: syntax.Expression | None) -> list[Expression]:
    """Bind the equalities in WHERE that are between two columns of this join."""
    found = []
    for each in where.arguments if isinstance(where, syntax.Call) and where.name == "and" else [where]:
        match each:
            case syntax.Call("=", (syntax.Reference(), syntax.Reference())):
                with suppress(Error):
                    found.append(formulas.bind(each))
    return found


def _merged(ours: list[ScopeField], theirs: list[ScopeField], keys: Keys, swapped: bool) -> tuple[ScopeField, ...]:
    """Show the two columns of a name in USING as one, in the left one's place.

    It has the values of the side that keeps all its rows.
    """
    places = [[each] for each in ours]
    for first, second in keys:
        theirs[second] = replace(theirs[second], shown=False, merged=True)
        if swapped:
            standing = replace(theirs[second], shown=True, table=None)
            places[first] = [standing, replace(ours[first], shown=False, merged=True)]
    return (*(each for place in places for each in place), *theirs)
