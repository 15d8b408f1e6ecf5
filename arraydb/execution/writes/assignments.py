"""Binding the SET and WHERE clauses of UPDATE, DELETE and ON CONFLICT."""

from collections.abc import Callable, Sequence

from arraydb_operators.expressions.nodes import Expression
from arraydb_storage import QueryError

from ...language import syntax
from ...planner.binder.binder_protocol import BinderProtocol
from ...planner.binder.sql.formulas import Formulas
from ...planner.binder.sql.routing import NeedsDuckDbError
from ...planner.binder.sql.scope import Scope
from ...planner.binder.to_array import find_column
from ...planner.logical.plans import Relation
from .correlated import computed_on_duckdb

Assignments = tuple[dict[int, Expression], Expression | None]
"""The new values, by the number of the attribute or of the table's column, and the condition."""


def bind_update(binder: BinderProtocol, statement: syntax.Update, target: Relation) -> Assignments:
    """Formulas that our operators cannot compute go to DuckDB, together with the condition."""
    name = statement.alias.text if statement.alias else target.name
    formulas, errors = Formulas(binder, Scope.of(target, name), "UPDATE or DELETE"), list[QueryError]()

    def if_possible(bind: Callable[[syntax.Expression], Expression], formula: syntax.Expression) -> Expression | None:
        try:
            return bind(formula)
        except QueryError as error:
            if error.is_final or not (isinstance(error, NeedsDuckDbError) or _has_subquery(formula)):
                raise
            errors.append(error)
            return None

    columns = _assigned(statement.assignments, target)
    values = [if_possible(formulas.bind, each.expression) for each in statement.assignments]
    where = if_possible(formulas.condition, statement.where) if statement.where else None
    left, computed = [number for number, value in enumerate(values) if value is None], list[Expression]()
    if errors:
        try:
            computed, where = computed_on_duckdb(binder, statement, target, left)
        except QueryError as error:
            raise (error if isinstance(errors[0], NeedsDuckDbError) or error.is_final else errors[0]) from None
    return {column: value or computed.pop(0) for column, value in zip(columns, values, strict=True)}, where


def _has_subquery(node: object) -> bool:
    return isinstance(node, syntax.Select | syntax.QueryText) or any(map(_has_subquery, syntax.children(node)))


def bind_assignments(
    formulas: Formulas, assignments: Sequence[syntax.Aliased], where: syntax.Expression | None, target: Relation
) -> Assignments:
    values = {
        n: formulas.bind(each.expression) for n, each in zip(_assigned(assignments, target), assignments, strict=True)
    }
    return values, formulas.condition(where) if where else None


def _assigned(assignments: Sequence[syntax.Aliased], target: Relation) -> list[int]:
    """The number of each attribute or column that is set."""
    numbers, dimensions = [], len(target.columns) - len(target.outline.types)
    for each in assignments:
        number = find_column(each.name.text, target.columns, target.name) - dimensions
        if number < 0 or number in numbers:
            raise QueryError(
                f"UPDATE cannot set '{each.name.text}' {'twice' if number >= 0 else 'as it is a dimension'}"
            )
        numbers.append(number)
    return numbers
