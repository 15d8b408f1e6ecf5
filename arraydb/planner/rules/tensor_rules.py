"""Rules that turn a slice or a product into a cheaper plan with the same values. Each is tried as a plan is built."""

from collections.abc import Callable
from typing import Any

from arraydb_operators.arrays.slicing import Selection

from ..binder.operands import select
from ..physical.fitting.reconstruct import Reconstruct
from ..physical.multiply import Multiply, Operand
from ..physical.plans import Plan
from ..physical.scans import Slice


def rewritten(plan: Plan) -> Plan:
    """A rule builds its plan with the name and the schema of the one that it replaces."""
    return next((better for rule in RULES if (better := rule(plan)) is not None), plan)


def sliced(source: Plan, key: Any) -> Plan:
    """`source[key]`, with NumPy's meaning."""
    selection = select(source.schema, key)
    return source.sliced_elsewhere(selection) or rewritten(Slice(source, selection))


def _slice(source: Plan, selection: Selection) -> Plan:
    everything = selection == tuple(map(range, source.shape))
    return source if everything else rewritten(Slice(source, selection))


def merge_products(plan: Plan) -> Plan | None:
    """Nested products become one chain, which is then ordered as a whole.

    Two matrices on one mode are multiplied together, unless the second enlarges it again, which would cost more.
    """
    if not (isinstance(plan, Multiply) and isinstance(inner := plan.source, Multiply)):
        return None
    operands = dict(inner.operands)
    for at, operand in plan.operands.items():
        mode = inner.kept[at]
        if (first := operands.get(mode)) is not None:
            if operand.shape[0] > first.shape[0]:
                return None
            parts = first.plan, {int(first.transposed): operand}, f"TTM({first.plan.name})"
            product = Multiply(*parts, Multiply(*parts).schema_in(plan.dtype))
            operand = Operand(product, first.transposed and not operand.drops)
        operands[mode] = operand
    return rewritten(Multiply(inner.source, operands, plan.name, plan.schema))


def slice_below_product(plan: Plan) -> Plan | None:
    """A slice of a multiplied mode takes rows of its matrix, and any other is a slice of the array."""
    if not (isinstance(plan, Slice) and isinstance(product := plan.source, Multiply)):
        return None
    selection: list[range | int] = list(map(range, product.source.shape))
    operands = dict(product.operands)
    for mode, span in zip(product.kept, plan.selection, strict=True):
        if (operand := operands.get(mode)) is None:
            selection[mode] = span
        else:
            rows = _slice(operand.plan, (span, range(operand.shape[1]))[:: -1 if operand.transposed else 1])
            operands[mode] = Operand(rows, operand.transposed and isinstance(span, range))
    left = [mode for mode, span in enumerate(selection) if isinstance(span, range)]
    source = _slice(product.source, tuple(selection))
    operands = {left.index(mode): operand for mode, operand in operands.items()}
    return rewritten(Multiply(source, operands, plan.name, plan.schema))


def act_on_factors(plan: Plan) -> Plan | None:
    """A slice or a product of a model's reconstruction is one of its factors, unless it has holes or offsets."""
    if not (isinstance(plan, Slice | Multiply) and isinstance(plan.source, Reconstruct) and plan.source.is_multilinear):
        return None
    return plan.source.with_changes(dict(enumerate(plan.selection)) if isinstance(plan, Slice) else plan.operands, plan)


RULES: list[Callable[[Plan], Plan | None]] = [merge_products, slice_below_product, act_on_factors]
