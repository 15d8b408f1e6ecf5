"""What every method ends with: a canonical model, in the right precision, and its true fit."""

from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from .chunked import ChunkedArray
from .convergence import Fit
from .cp.model import CpModel
from .run import Run
from .sparse.distance import sparse_distance
from .sparse.tensor import SparseTensor
from .tensor.norms import distance
from .tucker.model import TuckerModel

_SPARSE_NOISE = 1e4
"""A sparse product adds thousands of terms one by one, and equal terms all round the same way."""


@dataclass(frozen=True)
class Decomposition:
    model: CpModel | TuckerModel
    summary: dict[str, Any]


def decompose(array: ChunkedArray, sum_of_squares: float, method: Fit[Any], run: Run) -> Decomposition:
    fitted = method(array, sum_of_squares, run)
    model, norm = fitted.model.canonical(), sqrt(sum_of_squares)
    estimate, sparse = fitted.estimate, isinstance(array, SparseTensor)
    if estimate._replace(noise=estimate.noise * (_SPARSE_NOISE if sparse else 1)).trusted:
        error = norm * sqrt(estimate.squared_error)
    elif isinstance(array, SparseTensor):
        error = sparse_distance(array, model, run)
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
