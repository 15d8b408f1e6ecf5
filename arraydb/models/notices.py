"""The warnings that a user should read before trusting a fit."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.fitting.final_model import Decomposition
from arraydb_operators.fitting.invention import OUTSIZED
from arraydb_operators.fitting.restarts import EXACT

from .family import Family, ModelValue, Problem


def notices(family: Family[Any, Any], problem: Problem[Any], result: Decomposition) -> Iterator[str]:
    summary, options = result.summary, problem.options
    if not summary["converged"] and options.tol != 0 and summary["iterations"] >= options.max_iter:
        yield f"it did not converge in {options.max_iter} sweeps; raise max_iter"
    if summary["doubtful"] and summary["fit"] < 1 - EXACT:
        yield (
            f"the fit is in doubt, since no other start confirmed it ({summary['starts']} tried), so a better one may "
            "exist; raise starts, or compare the fits from other seeds"
        )
    yield from family.notices(result, options)
    if few := summary.get("underdetermined"):
        yield f"{len(few)} sample(s) have fewer observed cells than components, so their scores are NULL"
    if summary["observed"] == prod(problem.shape):
        return
    if not problem.constraints.fixed and summary["observed"] < (unknowns := family.unknowns(result.model)):
        yield (
            f"the model has {unknowns:,} unknowns but only {summary['observed']:,} cells are observed, so its values "
            "in the holes mean little; lower the rank"
        )
    if summary["relative_size"] > OUTSIZED:
        yield (
            f"the model is {summary['relative_size']:.2g} times as large as the data, so its values in the holes mean "
            "little; the observed cells may be too few, or too unevenly spread, to determine it"
        )
    for mode, factor in ModelValue(family, result.model, problem.dimensions, {}).factors.items():
        if len(unknown := np.flatnonzero(np.isnan(factor[..., 0]).reshape(-1, factor.shape[-2]).all(0))):
            dimension = problem.dimensions[mode]
            slices = f"{len(unknown)} slice(s) of '{dimension.name}', the first at {dimension.start + unknown[0]},"
            yield f"{slices} have no values, so their factor rows are NULL"
