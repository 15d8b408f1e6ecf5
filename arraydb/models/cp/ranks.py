"""The measures that CP_RANKS reports for each rank, such as core consistency and the error on held-out cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from math import prod, sqrt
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
from arraydb_operators.tensors.masked.held_out import FOLDS, HeldOut
from arraydb_operators.tensors.sparse.tensor import SparseTensor
from arraydb_operators.tensors.tensor import Tensor
from arraydb_storage import QueryError
from arraydb_storage.schema.values import Values

from ...modes import mode_name, mode_number
from ...options import list_of, option, positive, whole_number
from ..family import Dimensions, Problem
from ..planning_context import DEFAULT_STARTS, PlanningContext
from .family import CpMethodOptions, CpOptions
from .losses import LOSSES, generalised_method, weighted_method
from .method import CpPlanner

COLUMNS = {
    "rank": "int64", "fit": "float64", "core_consistency": "float64", "starts": "int64", "agreed": "int64",
    "held_out_error": "float64", "degenerate": "bool", "converged": "bool", "notices": "text",
    "held_out_se": "float64", "chosen": "bool",
}  # fmt: skip
_REFIT = Stopping(1e-5, 100, tightens=True)
_COLD_STARTS = 2
_CELLS_PER_NUMBER = 50
"""With this many cells per number, a model cannot remember single cells, so the refit may start from it."""
_STANDARD_ERRORS, _EXACT = 1.0, 1e-3
"""A relative error below `_EXACT` may only show where a refit stopped."""


def _mode_or_false(value: Any) -> str | int | bool:
    return False if value is False else mode_name(value)


@dataclass(frozen=True, kw_only=True)
class RanksOptions(CpMethodOptions):
    ranks: tuple[int, ...] = option(list_of(positive), "the ranks to try")
    folds: int | None = option(whole_number(3, 100), "the number of folds for cross-validation", None)
    fibres: str | int | bool | None = option(
        _mode_or_false, "the mode of the held-out fibres, or false for cells", None
    )


def fibre_mode(source: str, dimensions: Dimensions, options: RanksOptions) -> int | None:
    """Neighbours in a fibre often share their noise, so a model that had seen some could predict the others.

    That is likeliest in time, or else in the longest mode. The other modes must leave enough fibres to fit.
    """
    lengths, folds = [each.length for each in dimensions], options.folds or FOLDS

    def leaves_enough(mode: int) -> bool:
        others = sorted(lengths[:mode] + lengths[mode + 1 :])
        return len(others) > 1 and others[-2] > 2 and prod(others) >= 4 * folds

    if options.fibres is None:
        timed = [bool(each.own_labels and each.own_labels.values.dtype.kind in "Mm") for each in dimensions]
        usable = filter(leaves_enough, range(len(lengths)))
        return max(
            usable, key=lambda n: (timed[n] or dimensions[n].name.casefold() == "time", lengths[n]), default=None
        )
    if options.fibres is False:
        return None
    if not leaves_enough(mode := mode_number(source, [each.name for each in dimensions], options.fibres)):
        raise QueryError(
            f"{source} has too few fibres along '{dimensions[mode].name}' to hold some out; give fibres => false"
        )
    return mode


def options_by_rank(options: RanksOptions) -> list[CpOptions]:
    if not options.ranks or len(set(options.ranks)) < len(options.ranks):
        raise QueryError("ranks lists one or more ranks, each once")
    if options.gives_factors:
        raise QueryError("init can only be 'random' or 'svd' here, since a model has one rank")
    shared: dict[str, Any] = {each.name: getattr(options, each.name) for each in fields(CpMethodOptions)}
    shared["starts"] = options.starts or (None if options.method == "2pcp" else DEFAULT_STARTS)
    return [CpOptions(rank=rank, **shared) for rank in options.ranks]


def is_plentiful(tensor: Tensor, rank: int) -> bool:
    """Whether a model has so many cells that it cannot remember single ones. Zeros that are not stored say little."""
    values = tensor.values_and_marks()[0]
    counted = values.array.count if isinstance(values, SparseTensor) else tensor.observed
    return counted >= _CELLS_PER_NUMBER * rank * sum(tensor.shape)


def held_out_errors(
    best: Decomposition, problem: Problem[CpOptions], parts: HeldOut, is_warm: bool, context: PlanningContext, run: Run
) -> list[float]:
    """Fit again without the hidden cells, and measure by the same loss how well that model predicts each part."""
    rest, options = parts.rest, problem.options
    start = fixed(Fitted(_without_nulls(best))) if is_warm else None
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
    fitted = refit(rest, rest.squared_norm(run), run.aside())
    return [LOSSES[options.loss].relative_error(each, fitted, run) for each in parts.hidden]


def rank_row(best: Decomposition, notices: Sequence[str], array: Tensor | None, run: Run) -> dict[str, Any]:
    """The values of `COLUMNS` that come from one fit. Core consistency needs the array."""
    model = _without_nulls(best)
    found = {"rank": model.rank, "core_consistency": core_consistency(array, model, run) if array else np.nan}
    return {
        **best.summary,
        **found,
        "degenerate": best.summary["min_congruence"] < DEGENERATE,
        "notices": ". ".join(notices),
    }


def validation_columns(ranks: Values, errors: Values, optimism: Values, degenerate: Values) -> dict[str, Values]:
    """`errors` has a row for each rank, and a column for each hidden part.

    The chosen rank is the lowest sound one whose squared error is not clearly above the least. All ranks were scored on
    the same parts, so their differences are judged part by part. A refit that starts from the whole array's model may
    remember a little of the hidden cells, and its squared error is first raised by that share, its `optimism`.
    """
    errors = errors[:, ~np.isnan(errors).any(0)]
    (count, parts), nothing = errors.shape, np.full(len(errors), np.nan)
    if parts < 2:
        return {
            "held_out_error": errors[:, 0] if parts else nothing,
            "held_out_se": nothing,
            "chosen": np.zeros(count, bool),
        }
    squares = errors**2 * (1 + optimism[:, None])
    is_sound = ~degenerate | degenerate.all()
    excess = squares - squares[np.where(is_sound, squares.mean(1), np.inf).argmin()]
    is_as_good = excess.mean(1) <= _STANDARD_ERRORS * excess.std(1, ddof=1) / sqrt(parts) + _EXACT**2
    return {
        "held_out_error": errors.mean(1),
        "held_out_se": errors.std(1, ddof=1) / sqrt(parts),
        "chosen": ranks == ranks[is_as_good & is_sound].min(),
    }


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
