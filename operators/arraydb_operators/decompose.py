"""What every method ends with: a canonical model, in the right precision, and its true fit."""

from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from .chunked import ChunkedArray
from .convergence import Fit
from .cp.model import CpModel
from .run import Run
from .tensor.norms import distance
from .tucker.model import TuckerModel


@dataclass(frozen=True)
class Decomposition:
    model: CpModel | TuckerModel
    summary: dict[str, Any]


def decompose(array: ChunkedArray, sum_of_squares: float, method: Fit[Any], run: Run) -> Decomposition:
    fitted = method(array, sum_of_squares, run)
    model, norm = fitted.model.canonical(), sqrt(sum_of_squares)
    if fitted.estimate.trusted:
        error = norm * sqrt(fitted.estimate.squared_error)
    else:
        error = distance(array, model.reconstruction(), run)
    # Rounding to float32 moves the model by about `blur`, which must not show in the error.
    blur = float(np.finfo(np.float32).eps) * model.magnitude
    if array.dtype == np.float32 and (not norm or (blur < 5e-4 * error and 1e-30 < model.magnitude < 1e37)):
        model = model.astype(np.float32)
    summary = {
        "fit": 1 - error / norm if norm else 1.0,
        "rms_error": error / sqrt(array.cells),
        "iterations": len(fitted.history),
        "converged": fitted.converged,
        "mode_order": list(fitted.mode_order or range(array.order)),
        "history": fitted.history,
    }
    return Decomposition(model, summary)
