"""A slice of a product becomes a product of slices, so that the cells outside it are never computed."""

from collections.abc import Callable

from arraydb_operators.arrays.slicing import Selection

from ..logical.plans import Plan
from ..logical.products import Multiply, Operand
from ..logical.scans import Slice


def slice_below_product(plan: Plan, rewritten: Callable[[Plan], Plan]) -> Plan | None:
    """A slice of a multiplied mode takes rows of its matrix. A slice of any other mode is one of the array."""
    if not (isinstance(plan, Slice) and isinstance(product := plan.source, Multiply)):
        return None

    def sliced(source: Plan, selection: Selection) -> Plan:
        return source if selection == tuple(map(range, source.shape)) else rewritten(Slice(source, selection))

    selection: list[range | int] = list(map(range, product.source.shape))
    operands = dict(product.operands)
    for mode, span in zip(product.kept, plan.selection, strict=True):
        if (operand := operands.get(mode)) is None:
            selection[mode] = span
        else:
            rows = sliced(operand.plan, (span, range(operand.shape[1]))[:: -1 if operand.transposed else 1])
            operands[mode] = Operand(rows, operand.transposed and isinstance(span, range))
    left = [mode for mode, span in enumerate(selection) if isinstance(span, range)]
    operands = {left.index(mode): operand for mode, operand in operands.items()}
    return rewritten(Multiply(sliced(product.source, tuple(selection)), operands, plan.name, plan.schema))
