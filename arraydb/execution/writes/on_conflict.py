"""INSERT ... ON CONFLICT, which combines each new cell with the one that is already at its position."""

from dataclasses import replace

import numpy as np

from arraydb_operators.expressions.logic import case, connect, is_null
from arraydb_operators.expressions.nodes import Constant
from arraydb_operators.relational.cells.rows import attributes_of
from arraydb_operators.relational.joins.lookup import Link
from arraydb_storage import Attribute, QueryError
from arraydb_storage.grid import whole

from ...language import syntax
from ...planner.binder.binder_protocol import BinderProtocol
from ...planner.binder.sql.formulas import Formulas
from ...planner.binder.sql.scope import Scope, ScopeField
from ...planner.logical.cells import Filter, FromRows, JoinCells, Project
from ...planner.logical.scans import Scan
from .assignments import bind_assignments
from .create import same_names
from .insert import NewCells
from .stored_types import as_stored


def resolving_conflicts(target: Scan, cells: NewCells, clause: syntax.OnConflict, binder: BinderProtocol) -> NewCells:
    """A formula's names mean the cell that exists, and `excluded` names the new one."""
    dims, attributes, count = target.schema.dims, target.schema.attributes, len(target.schema.attributes)
    if clause.keys and not same_names([each.text for each in clause.keys], dims):
        raise QueryError(f"cells conflict on all the dimensions of {target.name}: {', '.join(dims)}")
    if isinstance(cells.plan, FromRows):
        message = "two new rows give the cell {}; combine them first, with GROUP BY"
        cells = replace(cells, plan=cells.plan.changed(duplicate_message=message))
    joined = _with_existing(target, cells)
    *columns, marker = attributes_of(joined.outline)
    new, existing, is_new = columns[:count], columns[count:], is_null(marker)
    places = [each for each in Scope.of(joined).fields if not each.expression.columns]
    fields = [
        ScopeField(name, table, expression, table == target.name, index)
        for table, values in ((target.name, existing), ("excluded", new))
        for name, expression, index in (
            *((each.name, each.expression, each.index) for each in places),
            *((each.name, value, None) for each, value in zip(attributes, values, strict=True)),
        )
    ]
    formulas = Formulas(binder, Scope(joined, tuple(fields)), "ON CONFLICT")
    values, where = bind_assignments(formulas, clause.assignments, clause.where, target)
    if not target.outline.population:
        return cells
    outputs = [
        case(is_new, new[number], as_stored(values.get(number, existing[number]), each.type, each.name))
        for number, each in enumerate(attributes)
    ]
    written = joined if values and where is None else Filter(joined, connect(True, is_new, where) if where else is_new)
    return replace(cells, resolved=Project(written, outputs, attributes=attributes))


def _with_existing(target: Scan, cells: NewCells) -> JoinCells:
    """The new cells' attributes, then those of the cells that exist, and last a marker that is NULL where none does."""
    region = whole(cells.plan.shape) if cells.region is None else cells.region
    links = [Link(mode, span.start if span.step == 1 else np.asarray(span)) for mode, span in enumerate(region)]
    outputs = [*attributes_of(target.outline), Constant("bool", True)]
    types = [*cells.plan.outline.types, *(each.type for each in outputs)]
    attributes = [Attribute(f"attribute {number}", type) for number, type in enumerate(types)]
    return JoinCells(cells.plan, target, links, outputs, outer=True, covered=False, attributes=attributes)
