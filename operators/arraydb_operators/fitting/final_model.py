"""What every method ends with: a canonical model, in the right precision, and its true fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from ..arrays.chunked import ChunkedArray
from ..cp.matching import least_congruence
from ..cp.model import CpModel
from ..runtime.run import Run
from ..tensors.dense.norms import distance
from ..tensors.masked.holed import Holed
from ..tensors.sparse.distance import sparse_distance
from ..tensors.sparse.tensor import SparseTensor
from ..tucker.model import TuckerModel
from .constraints import FREE, Constraints
from .convergence import Estimate, Fit, Fitted, Verdict
from .invention import relative_size

_SPARSE_NOISE = 1e4
"""A sparse product adds thousands of terms one by one, and equal terms all round the same way."""


@dataclass(frozen=True)
class Decomposition:
    model: CpModel | TuckerModel
    summary: dict[str, Any]
    rivals: Sequence[Fitted[Any]] = ()
    """The other starts, not yet scored."""


def decompose(
    array: ChunkedArray, sum_of_squares: float, method: Fit[Any], run: Run, constraints: Constraints = FREE
) -> Decomposition:
    fitted = method(array, sum_of_squares, run)
    model, holed = fitted.model, array if isinstance(array, Holed) else None
    # Nothing is known of a slice that has no cell.
    known = {mode: seen > 0 for mode, seen in enumerate(holed.seen if holed else ()) if mode not in constraints.fixed}
    if known and isinstance(model, CpModel):
        model = CpModel(model.weights, [factor * known.get(mode, True) for mode, factor in enumerate(model.factors)])
    model, norm = model.canonical(constraints), sqrt(sum_of_squares)
    size = relative_size(model, array)
    error = _error(array, norm, model, fitted.estimate, run)
    # Rounding to float32 moves the model by about `blur`, which must not show in the error.
    blur = float(np.finfo(np.float32).eps) * model.magnitude
    if array.dtype == np.float32 and (not norm or (blur < 5e-4 * error and 1e-30 < model.magnitude < 1e37)):
        model = model.astype(np.float32)
    observed = holed.count if holed else array.cells
    summary = {
        "fit": 1 - error / norm if norm else 1.0,
        "rms_error": error / sqrt(observed),
        "observed": observed,
        "iterations": len(fitted.history),
        "converged": fitted.converged,
        "starts": fitted.starts,
        "agreed": fitted.agreed,
        "mode_order": list(fitted.mode_order or range(array.order)),
        "history": fitted.history,
        "lead_in": fitted.lead_in,
        "relative_size": size,
        "doubtful": fitted.verdict == Verdict.DOUBTFUL,
    }
    if isinstance(model, CpModel):
        summary["min_congruence"] = least_congruence(model)
    for mode, rows in known.items():
        model.factors[mode][:, ~rows] = np.nan
    return Decomposition(model, summary, fitted.rivals)


def _error(array: ChunkedArray, norm: float, model: CpModel | TuckerModel, estimate: Estimate, run: Run) -> float:
    parts = (array.zeros, array.marks) if isinstance(array, Holed) else (array,)
    sparse = any(isinstance(each, SparseTensor) for each in parts)
    if estimate._replace(noise=estimate.noise * (_SPARSE_NOISE if sparse else 1)).trusted:
        return norm * sqrt(estimate.squared_error)
    if isinstance(array, Holed):
        return array.distance(model, run)
    if isinstance(array, SparseTensor):
        return sparse_distance([array], model, run)
    return distance(array, model.reconstruction(), run)
