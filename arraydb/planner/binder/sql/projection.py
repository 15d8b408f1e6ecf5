"""Binding the SELECT list of a query whose result is an array."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from arraydb_operators.expressions.casts import folded
from arraydb_operators.expressions.nodes import Along, Column, Constant, Expression, Strict, null_of
from arraydb_operators.relational.joins.table_lookup import Matched
from arraydb_storage import Attribute
from arraydb_storage.schema.types import NUMBERS

from ....schemas import Names
from ...logical.cells import Project
from ...logical.coordinates import meaning
from ...logical.plans import Plan
from ...logical.reshaping import transposed
from ...logical.scans import Renamed
from ...rules.rewriter import rewritten
from .scope import Scope
from .units import computed_attribute


def default_of(expression: Expression, scope: Scope) -> float | None:
    """What a formula gives for an empty cell, if that is one number for all of them."""
    source = scope.array

    def value(each: Expression, unknown: frozenset[int]) -> Constant | None:
        """Return the formula's value in an empty cell, or `None` if that differs from cell to cell."""
        if isinstance(each, Column):
            default = source.schema.attributes[each.number].default
            if each.number in unknown and not source.outline.full:
                return None
            return null_of(each.type) if default is None else Constant(each.type, default)
        operands = [value(operand, unknown) for operand in each.operands]
        if isinstance(each, Strict) and each.name in ("*", "/") and None in operands:
            zero = any(
                operand is not None and operand.value == 0 for operand in operands[: 2 if each.name == "*" else 1]
            )
            return Constant(each.type, 0) if zero else None
        if isinstance(each, Matched):
            return None
        result = folded(replace(each, operands=tuple(filter(None, operands)))) if None not in operands else None
        return result if isinstance(result, Constant) else None

    if expression.type not in NUMBERS or not expression.columns:
        return None
    found, *others = {value(expression, scope.filled | gap) for gap in scope.gaps}
    return None if others or found is None or found.value is None else np.asarray(found.value).item()


def project(scope: Scope, names: Sequence[str], outputs: Sequence[Expression]) -> Plan:
    """An output that is a dimension renames it, and any other is an attribute. If all dimensions are among the outputs,
    they take that order. Those that are not stay, unseen in the rows."""
    source = scope.array
    taken, dimensions = Names(), list(source.schema.dimensions)
    visible = list(map(taken.free, names))
    modes: list[int] = []
    labels: set[str] = set()
    attributes: dict[str, Expression] = {}
    for name, output in zip(visible, outputs, strict=True):
        along = output if isinstance(output, Along) else None
        if along and along.mode not in modes and along == meaning(dimensions[along.mode], along.mode):
            dimensions[along.mode] = replace(dimensions[along.mode], name=name)
            modes.append(along.mode)
        elif along and along.labels and along.labels.name == name and along.labels in dimensions[along.mode].labels:
            labels.add(name)
        else:
            attributes[name] = output
    for mode, each in enumerate(dimensions):
        kept = (
            x if not x.name or x.name in labels or (free := taken.free(x.name)) == x.name else replace(x, name=free)
            for x in each.labels
        )
        dimensions[mode] = replace(each, name=each.name if mode in modes else taken.free(each.name), labels=tuple(kept))
    attributes = attributes or {taken.free("present"): Constant("bool", True)}
    typed = [
        computed_attribute(Attribute(name, each.type, default_of(each, scope)), each, source.schema.attributes)
        for name, each in attributes.items()
    ]
    computed = list(attributes.values())
    plan = source
    if computed != scope.attributes:
        plan = rewritten(Project(source, computed, dimensions=dimensions, attributes=typed))
    plan = Renamed(plan, replace(plan.schema, dimensions=tuple(dimensions), attributes=tuple(typed)))
    plan = transposed(plan, tuple(modes)) if len(modes) == len(dimensions) else plan
    return Renamed(plan, plan.schema, tuple(visible))
