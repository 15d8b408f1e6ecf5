"""Nested products become one chain, which the physical plan then orders as a whole."""

from collections.abc import Callable

from ..logical.plans import Plan
from ..logical.products import Multiply, Operand


def merge_products(plan: Plan, rewritten: Callable[[Plan], Plan]) -> Plan | None:
    """Two matrices on one mode are multiplied together, unless the second enlarges the mode, which would cost more."""
    if not (isinstance(plan, Multiply) and isinstance(inner := plan.source, Multiply)):
        return None
    operands = dict(inner.operands)
    for at, operand in plan.operands.items():
        mode = inner.kept[at]
        if (first := operands.get(mode)) is not None:
            if operand.shape[0] > first.shape[0]:
                return None
            product = Multiply(first.plan, {int(first.transposed): operand}, f"TTM({first.plan.name})")
            product = product.changed(replaced_schema=product.schema_in(plan.dtype))
            operand = Operand(product, first.transposed and not operand.drops)
        operands[mode] = operand
    return rewritten(Multiply(inner.source, operands, plan.name, plan.schema))
