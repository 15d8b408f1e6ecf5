"""The ordered list of rules, and the function that applies them.

The binder calls `rewritten` on each node that a rule might match, as soon as it has made the node. A plan is thus
rewritten from its leaves upwards, and the binder's later choices see the better plan.

A rule returns `None` if it does not match. Otherwise it returns a plan with the same schema, and passes each node that
it makes through `rewritten`, its second argument.
"""

from ..logical.plans import Plan
from .act_on_factors import act_on_factors
from .merge_products import merge_products
from .push_filter_below_join import push_filter_below_join
from .push_projection_below_join import push_projection_below_join
from .slice_below_product import slice_below_product

RULES = [merge_products, slice_below_product, act_on_factors, push_filter_below_join, push_projection_below_join]


def rewritten(plan: Plan) -> Plan:
    """Return what the first matching rule makes of a node, or the node itself."""
    for rule in RULES:
        if (better := rule(plan, rewritten)) is not None:
            return better
    return plan
