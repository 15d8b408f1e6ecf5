"""What a user should know of a fit before trusting it."""

from collections.abc import Iterator, Sequence
from math import prod, sqrt

import numpy as np

from arraydb_operators.cp.matching import DEGENERATE
from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.pruning import least_loss
from arraydb_operators.fitting.final_model import Decomposition
from arraydb_operators.fitting.invention import OUTSIZED
from arraydb_operators.fitting.search import EXACT
from arraydb_storage import Dimension

from .options import FitOptions


def notices(result: Decomposition, dimensions: Sequence[Dimension], options: FitOptions) -> Iterator[str]:
    summary = result.summary
    if not summary["converged"] and options.tol != 0 and summary["iterations"] >= options.max_iter:
        yield f"it did not converge in {options.max_iter} sweeps; raise max_iter"
    if summary["doubtful"] and summary["fit"] < 1 - EXACT:
        yield (
            f"the fit is in doubt, since no other start confirmed it ({summary['starts']} tried), so a better one may "
            "exist; raise starts, or compare the fits from other seeds"
        )
    if summary.get("min_congruence", 1) < DEGENERATE:
        advice = "nonnegative prevents that, and CP_RANKS shows which ranks are sound"
        if options.runs_to_the_end and _has_surplus_component(result):
            advice = "one component explains no more than noise would, so lower the rank"
        yield (
            f"two components cancel each other (congruence {summary['min_congruence']:.3f}), so they mean little; "
            + advice
        )
    if not options.fixed and summary["observed"] < min(prod(result.model.shape), unknowns := _unknowns(result)):
        yield (
            f"the model has {unknowns:,} unknowns but only {summary['observed']:,} cells are observed, so its values "
            "in the holes mean little; lower the rank"
        )
    if summary["relative_size"] > OUTSIZED:
        yield (
            f"the model is {summary['relative_size']:.2g} times as large as the data, so its values in the holes mean "
            "little; the observed cells may be too few, or too unevenly spread, to determine it"
        )
    for dimension, factor in zip(dimensions, result.model.factors, strict=True):
        if len(unknown := np.flatnonzero(np.isnan(factor[0]))):
            first = dimension.start + unknown[0]
            slices = f"{len(unknown)} slice(s) of '{dimension.name}', the first at {first},"
            yield f"{slices} have no values, so their factor rows are NULL"


def _has_surplus_component(result: Decomposition) -> bool:
    """A component that is fitted to noise explains about one cell's variance for each of its numbers.

    The residual of a poor fit is no measure of the noise.
    """
    summary = result.summary
    if summary["doubtful"] or summary["relative_size"] > OUTSIZED:
        return False
    weights, *factors = (np.nan_to_num(each.astype(float)) for each in result.model.arrays)
    model = CpModel(weights, factors).normalised()
    noise = summary["rms_error"] * sqrt(sum(model.shape) * model.cells / summary["observed"])
    return bool(least_loss(model) < 2 * noise + EXACT * model.norm)


def _unknowns(result: Decomposition) -> int:
    """The model's degrees of freedom, without the slices that have no values. It is 0 if no rank could be lower."""
    first, *factors = result.model.arrays
    if first.size == 1:
        return 0
    # A CP component can be rescaled in each mode, and a Tucker factor can be mixed by any matrix.
    is_cp = isinstance(result.model, CpModel)
    rows = [int(np.count_nonzero(~np.isnan(factor[0]))) for factor in factors]
    return int(first.size) + sum(
        len(f) * max(0, n - (1 if is_cp else len(f))) for f, n in zip(factors, rows, strict=True)
    )
