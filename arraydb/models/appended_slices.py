"""Planning the refresh of a least-squares model whose array may only have had slices appended."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arraydb_operators.fitting.appended import AfterAppending, FactorEquations, Growth
from arraydb_operators.fitting.convergence import Fit
from arraydb_storage import Dimension
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from .array_layout import Layout
from .family import EarlierModel, Problem, ReadEarlier, ReadFactors
from .initial_factors import scaled_factors
from .method import Method
from .planning_context import PlanningContext

MethodFor = Callable[[Problem[Any], PlanningContext, ReadFactors], Method]


def after_appending(
    usual: Method,
    method_for: MethodFor,
    equations: FactorEquations[Any],
    problem: Problem[Any],
    context: PlanningContext,
    earlier: ReadEarlier,
) -> Method:
    """The `usual` method, with a quicker one before it where the fit is a plain one of a large, dense array."""
    is_plain = not (context.marks or context.constraints or context.is_sparse or problem.options.given_weights)
    if not (context.refreshes and is_plain) or context.is_small or context.device_room or len(problem.shape) < 2:
        return usual

    def fit_from(factors: Sequence[Values], core: Shape | None) -> Fit[Any]:
        asked, planned = problem, context
        if core:
            asked = replace(problem, dimensions=tuple(Dimension(f"d{n}", side) for n, side in enumerate(core)))
            planned = replace(context, layout=Layout(core, 8), computing_itemsize=8, room=context.room // 2)
        return method_for(asked, planned, lambda run: scaled_factors(list(factors), problem)).fit

    fit = AfterAppending(lambda run: _growth(earlier(run)), equations, fit_from, usual.fit, context.stopping.tol)
    detail = "if slices were only appended: one pass, onto bases from the old factors and the new slices"
    return replace(usual, fit=fit, details=[detail, *usual.details])


def _growth(earlier: EarlierModel[Any]) -> Growth | None:
    """`None` unless the earlier fit converged on a whole array, and one mode has new positions after its old ones."""
    model, record = earlier.numbers, earlier.record
    if earlier.modes != tuple(range(len(earlier.modes))) or not record["converged"] or not record.get("norm"):
        return None
    for rows, side in zip(earlier.rows, model.shape, strict=True):
        if not np.array_equal(rows[:side], np.arange(side)):
            return None
    grown = [mode for mode, side in enumerate(model.shape) if len(earlier.rows[mode]) > side]
    if len(grown) != 1 or record["observed"] != np.prod(model.shape) or any(np.isnan(x).any() for x in model.arrays):
        return None
    return Growth(model, grown[0], record["norm"] ** 2, record["rms_error"] ** 2 * record["observed"])
