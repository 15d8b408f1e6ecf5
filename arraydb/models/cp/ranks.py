"""The measures that CP_RANKS reports for each rank, such as core consistency and the error on held-out cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from arraydb_operators.cp.als import estimated
from arraydb_operators.cp.consistency import core_consistency
from arraydb_operators.cp.matching import DEGENERATE
from arraydb_operators.cp.model import CpModel
from arraydb_operators.fitting.convergence import Fitted, Stopping, fixed
from arraydb_operators.fitting.final_model import Decomposition
from arraydb_operators.fitting.losses import SQUARED_ERROR
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.masked.held_out import HeldOut
from arraydb_operators.tensors.tensor import Tensor
from arraydb_storage import QueryError

from ...options import list_of, option, positive
from ..family import Problem
from ..planning_context import DEFAULT_STARTS, PlanningContext
from .family import CpMethodOptions, CpOptions
from .losses import LOSSES, generalised_method, weighted_method
from .method import CpPlanner

COLUMNS = {
    "rank": "int64", "fit": "float64", "core_consistency": "float64", "starts": "int64", "agreed": "int64",
    "held_out_error": "float64", "degenerate": "bool", "converged": "bool", "notices": "text",
}  # fmt: skip
_REFIT = Stopping(1e-5, 100, tightens=True)
_COLD_STARTS = 2
_CELLS_PER_NUMBER = 50
"""With this many cells per number, a model cannot remember single cells, so the refit may start from it."""


@dataclass(frozen=True, kw_only=True)
class RanksOptions(CpMethodOptions):
    ranks: tuple[int, ...] = option(list_of(positive), "the ranks to try")


def options_by_rank(options: RanksOptions) -> list[CpOptions]:
    if not options.ranks or len(set(options.ranks)) < len(options.ranks):
        raise QueryError("ranks lists one or more ranks, each once")
    if options.gives_factors:
        raise QueryError("init can only be 'random' or 'svd' here, since a model has one rank")
    shared: dict[str, Any] = {each.name: getattr(options, each.name) for each in fields(CpMethodOptions)}
    shared["starts"] = options.starts or (None if options.method == "2pcp" else DEFAULT_STARTS)
    return [CpOptions(rank=rank, **shared) for rank in options.ranks]


def held_out_error(
    best: Decomposition, problem: Problem[CpOptions], parts: HeldOut, context: PlanningContext, run: Run
) -> float:
    """Fit again without the hidden cells, and measure by the same loss how well that model predicts them."""
    model, rest, options = _without_nulls(best), parts.rest, problem.options
    counted = rest.observed if rest.is_masked else 0  # Zeros say too little to keep a model from remembering cells.
    start = fixed(Fitted(model)) if counted >= _CELLS_PER_NUMBER * model.rank * sum(rest.shape) else None
    context = replace(context, stopping=_REFIT, asked_starts=1 if start else None, searches=False)
    if options.loss != SQUARED_ERROR.name:
        own = replace(
            options, huber_delta=best.summary.get("huber_delta"), starts=1 if start else _COLD_STARTS, init=None
        )
        refit = generalised_method(own, context, start).fit
    elif options.weights:
        refit = weighted_method(context, lambda marked: CpPlanner(marked).method(start)).fit
    else:
        refit = CpPlanner(context).method(start).fit
    return LOSSES[options.loss].relative_error(parts.hidden, refit(rest, rest.squared_norm(run), run.aside()), run)


def rank_row(
    best: Decomposition, notices: Sequence[str], error: float, array: Tensor | None, run: Run
) -> tuple[Any, ...]:
    """The values of `COLUMNS`. `error` is the error on held-out cells. Core consistency needs the array."""
    model = _without_nulls(best)
    consistency = core_consistency(array, model, run) if array else np.nan
    found = {"rank": model.rank, "core_consistency": consistency, "held_out_error": error}
    found |= {**best.summary, "degenerate": best.summary["min_congruence"] < DEGENERATE}
    return tuple(". ".join(notices) if name == "notices" else found[name] for name in COLUMNS)


def with_estimates(
    starts: Sequence[Fitted[CpModel]], array: Tensor, sum_of_squares: float, run: Run
) -> Iterator[Fitted[CpModel]]:
    """Starts that raced on a compression share passes to learn their errors, instead of taking one each."""
    each_bytes = max((8 * sum(part.size for part in each.model.arrays) for each in starts), default=1)
    together = max(1, run.spare_bytes // (4 * each_bytes))
    for some in (starts[at : at + together] for at in range(0, len(starts), together)):
        if array.missing or all(each.estimate.trusted for each in some):
            yield from some
        else:
            found = estimated(array, sum_of_squares, [each.model for each in some], run)
            yield from (replace(each, estimate=estimate) for each, estimate in zip(some, found, strict=True))


def _without_nulls(result: Decomposition) -> CpModel:
    return CpModel.from_arrays([np.nan_to_num(each) for each in result.model.astype(float).arrays])
