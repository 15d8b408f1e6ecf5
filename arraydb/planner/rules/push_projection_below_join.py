"""The attributes that a query does not use are dropped before a join, so that a kept side never computes them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from arraydb_operators.expressions.nodes import Column, Expression
from arraydb_operators.relational.cells.rows import attributes_of

from ..logical.cells import Filter, JoinCells, Kept, Project
from ..logical.plans import Plan


def push_projection_below_join(plan: Plan, rewritten: Callable[[Plan], Plan]) -> Plan | None:
    """A filter may lie between the projection and the join. Its attributes then count as used."""
    if not isinstance(plan, Project):
        return None
    between = plan.source if isinstance(plan.source, Filter) else None
    if not isinstance(join := between.source if between else plan.source, JoinCells):
        return None
    used, left_count = (
        _columns([*plan.outputs, *([between.predicate] if between else [])]),
        len(join.left.outline.types),
    )
    # Each side keeps at least one attribute, since an array needs one.
    from_left = [number for number in used if number < left_count] or [0]
    from_right = [number for number in used if number >= left_count] or [left_count]
    if len(kept := from_left + from_right) == len(join.schema.attributes):
        return None

    def narrowed(side: Plan, numbers: Sequence[int]) -> Plan:
        if len(numbers) == len(side.schema.attributes):
            return side
        if isinstance(side, Kept):
            return Kept(narrowed(side.source, numbers))
        columns, attributes = attributes_of(side.outline), [side.schema.attributes[number] for number in numbers]
        return rewritten(Project(side, [columns[number] for number in numbers], attributes=attributes))

    right_outputs = [join.right_outputs[number - left_count] for number in from_right]
    right_columns = _columns(right_outputs) or [0]
    source: Plan = replace(
        join,
        left=narrowed(join.left, from_left),
        right=narrowed(join.right, right_columns),
        right_outputs=[_renumbered(each, right_columns) for each in right_outputs],
        attributes=[join.schema.attributes[number] for number in kept],
    )
    if between:
        source = Filter(source, _renumbered(between.predicate, kept))
    return replace(plan, source=source, outputs=[_renumbered(each, kept) for each in plan.outputs])


def _columns(formulas: Iterable[Expression]) -> list[int]:
    return sorted({number for each in formulas for number in each.columns})


def _renumbered(formula: Expression, kept: Sequence[int]) -> Expression:
    return formula.substitute(
        lambda each: replace(each, number=kept.index(each.number)) if isinstance(each, Column) else None
    )
