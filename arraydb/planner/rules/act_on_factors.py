"""A slice or a product of a model's reconstruction is applied to the model's factors or cores, which are small."""

from collections.abc import Callable

from ..logical.fitting.reconstruct import Reconstruct
from ..logical.plans import Plan
from ..logical.products import Multiply
from ..logical.scans import Slice


def act_on_factors(plan: Plan, rewritten: Callable[[Plan], Plan]) -> Plan | None:
    """It does not apply to a reconstruction with holes or offsets, which the factors alone do not decide."""
    if not (isinstance(plan, Slice | Multiply) and isinstance(plan.source, Reconstruct) and plan.source.is_multilinear):
        return None
    return plan.source.with_changes(dict(enumerate(plan.selection)) if isinstance(plan, Slice) else plan.operands, plan)
