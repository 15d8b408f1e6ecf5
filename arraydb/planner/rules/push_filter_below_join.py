"""A condition on the side of a join that is read is tested before the join, so that fewer partners are looked up.

That pays if the side is sparse, or if the condition rules out whole chunks. Otherwise it would only cut the dense
blocks into smaller ones, each with a lookup of its own. Nothing is gained on the side that is looked up.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from arraydb_operators.expressions.chunk_skipping import as_comparison
from arraydb_operators.expressions.logic import conjuncts, connect
from arraydb_operators.expressions.nodes import Column, Expression

from ..logical.cells import Filter, JoinCells
from ..logical.plans import Plan

_SAMPLES = 8


def push_filter_below_join(plan: Plan, rewritten: Callable[[Plan], Plan]) -> Plan | None:
    if not (isinstance(plan, Filter) and isinstance(join := plan.source, JoinCells)):
        return None
    conditions = conjuncts(plan.predicate)
    if not (below := [each for each in conditions if _pays(each, join.left)]):
        return None
    result = replace(join, left=rewritten(Filter(join.left, connect(False, *below))))
    above = [each for each in conditions if each not in below]
    return Filter(result, connect(False, *above)) if above else result


def _pays(condition: Expression, left: Plan) -> bool:
    """Only a comparison of an attribute with a number moves, since it cannot fail on a cell without a partner."""
    comparison, outline = as_comparison(condition), left.outline
    if not (comparison and isinstance(column := comparison.subject, Column) and column.number < len(outline.types)):
        return False
    if outline.sparse:
        return True
    if outline.cells <= prod(left.schema.chunks):
        return False
    # The least and the greatest value of a stored chunk are in the index. Chunks along the diagonal are the sample.
    skipped = 0
    for sample in range(_SAMPLES):
        positions = [length * sample // _SAMPLES for length in outline.shape]
        bounds = outline.bounds(tuple(range(at, at + 1) for at in positions), column.number)
        skipped += bounds is not None and not comparison.admits(*bounds)
    return 2 * skipped >= _SAMPLES
