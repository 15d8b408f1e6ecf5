"""The formulas of an UPDATE or a DELETE that only DuckDB can compute, such as those with a correlated subquery.

A stage lists the rows that change, with their positions and new values. The write then looks each row up in that list.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arraydb_operators.expressions.nodes import Along, Constant, Expression, Mask
from arraydb_operators.kernels.cell_numbers import ascending_order, ravel
from arraydb_operators.kernels.fillers import filler
from arraydb_storage import Block, Vector
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...language import syntax
from ...planner.binder.binder_protocol import BinderProtocol
from ...planner.binder.sql.scope import Scope, as_table
from ...planner.binder.stages import Pending, stage_rows
from ...planner.logical.plans import Plan, Relation, TablePlan
from ...planner.logical.rows import NumberRows

_MOST_ROWS = 1 << 62


@dataclass(frozen=True, eq=False)
class _ChangedRows:
    shape: Shape
    cells: Values
    """The rows' numbers in the target, in ascending order."""
    values: Sequence[Vector]


@dataclass(frozen=True)
class _LookedUp(Expression):
    """A new value, or without a `column` whether the row changes. The operands are the row's positions."""

    rows: _ChangedRows
    column: int | None

    def evaluate(self, block: Block, active: Mask) -> Vector:
        listed = self.rows.cells
        if not len(listed):
            return Vector(np.asarray(False) if self.column is None else filler((), self.type))
        cells = ravel([each.evaluate(block, active).values for each in self.operands], self.rows.shape)
        nearest = np.minimum(np.searchsorted(listed, cells), len(listed) - 1)
        if self.column is None:
            return Vector(np.asarray(listed[nearest] == cells))
        return self.rows.values[self.column].pick(listed.shape, nearest)


def computed_on_duckdb(
    binder: BinderProtocol, statement: syntax.Update, target: Relation, numbers: Sequence[int]
) -> tuple[list[Expression], Expression]:
    """Return the values of the assignments with these numbers, and the condition."""
    assert statement.as_text is not None
    shape = target.shape or (1,) if isinstance(target, Plan) else (_MOST_ROWS,)
    positions: list[Expression] = [Along("int64", mode) for mode in range(len(shape))]
    if isinstance(target, Plan) and not target.shape:
        positions = [Constant("int64", 0)]
    keys = [f"position {mode} of the row" for mode in range(len(shape))]
    rows: Any = _with_positions(target, keys, positions)  # The binder takes a plan as a literal's value.
    query = as_table(binder.relation(statement.as_text(syntax.Literal(rows), keys, numbers)), ordered=False)
    types = query.outline.types[len(keys) :]
    if (found := stage_rows("the rows that change", query, binder.engine)) is None:
        return [Pending(type, query, may_be_null=True) for type in types], Pending("bool", query)
    cells = ravel([found.vectors[mode].values for mode in range(len(keys))], shape)
    order = ascending_order(cells, "stable")
    values = [found.vectors[len(keys) + column].pick(found.shape, order) for column in range(len(types))]
    changes = _LookedUp("bool", _ChangedRows(shape, cells[order], values), None, operands=tuple(positions))
    return [replace(changes, type=type, column=column, may_be_null=True) for column, type in enumerate(types)], changes


def _with_positions(target: Relation, keys: Sequence[str], positions: Sequence[Expression]) -> TablePlan:
    if isinstance(target, TablePlan):
        return NumberRows(target, [*target.columns, *keys])
    scope = Scope.of(target)
    names, outputs = [each.name for each in scope.fields], [each.expression for each in scope.fields]
    return scope.rows([*names, *keys], [*outputs, *positions], ordered=False)
