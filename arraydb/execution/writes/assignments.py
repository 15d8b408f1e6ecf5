"""Binding the SET and WHERE clauses of UPDATE, DELETE and ON CONFLICT."""

from collections.abc import Sequence

from arraydb_operators.expressions.nodes import Expression
from arraydb_storage import QueryError

from ...language import syntax
from ...planner.binder.binder_protocol import BinderProtocol
from ...planner.binder.sql.formulas import Formulas
from ...planner.binder.sql.scope import Scope
from ...planner.binder.to_array import find_column
from ...planner.logical.plans import Relation

Assignments = tuple[dict[int, Expression], Expression | None]
"""The new values, by the number of the attribute or of the table's column, and the condition."""


def bind_update(binder: BinderProtocol, statement: syntax.Update, target: Relation) -> Assignments:
    formulas = Formulas(binder, Scope.of(target, target.name), "UPDATE or DELETE")
    return bind_assignments(formulas, statement.assignments, statement.where, target)


def bind_assignments(
    formulas: Formulas, assignments: Sequence[syntax.Aliased], where: syntax.Expression | None, target: Relation
) -> Assignments:
    values, dimensions = {}, len(target.columns) - len(target.outline.types)
    for each in assignments:
        number = find_column(each.name.text, target.columns, target.name) - dimensions
        if number < 0 or number in values:
            raise QueryError(
                f"UPDATE cannot set '{each.name.text}' {'twice' if number >= 0 else 'as it is a dimension'}"
            )
        values[number] = formulas.bind(each.expression)
    return values, formulas.condition(where) if where else None
