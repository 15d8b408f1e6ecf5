"""Running a method and finishing its result: the model in canonical form, its true fit, and the record of the fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .constraints import FREE, Constraints
from .convergence import Fit, Fitted, Verdict
from .losses import SQUARED_ERROR, Loss


@dataclass(frozen=True)
class Decomposition:
    model: Any  # A `FittedModel` of the method's family.
    summary: dict[str, Any]
    rivals: Sequence[Fitted[Any]] = ()
    """The other starts, not yet scored."""


def decompose(
    tensor: Tensor,
    sum_of_squares: float,
    method: Fit[Any],
    run: Run,
    constraints: Constraints = FREE,
    loss: Loss = SQUARED_ERROR,
) -> Decomposition:
    fitted = method(tensor, sum_of_squares, run)
    known = {mode: slices for mode, slices in tensor.known_slices().items() if mode not in constraints.fixed}
    model = (fitted.model.zeroed_outside(known) if known else fitted.model).canonical(constraints)
    norm, size = sqrt(sum_of_squares), tensor.relative_size(loss.mean_of(model))
    error, of_loss = loss.score(tensor, sum_of_squares, model, fitted, run)
    # Rounding to float32 moves the model by about `blur`, which must not show in the error.
    blur = float(np.finfo(np.float32).eps) * model.magnitude
    if tensor.dtype == np.float32 and (not norm or (blur < 5e-4 * error and 1e-30 < model.magnitude < 1e37)):
        model = model.astype(np.float32)
    summary = {
        "fit": 1 - error / norm if norm else 1.0,
        "rms_error": error / sqrt(tensor.observed),
        "norm": norm,
        "observed": tensor.observed,
        "iterations": len(fitted.history),
        "converged": fitted.converged,
        "starts": fitted.starts,
        "agreed": fitted.agreed,
        "mode_order": list(fitted.mode_order or range(tensor.order)),
        "history": fitted.history,
        "lead_in": fitted.lead_in,
        "relative_size": size,
        "doubtful": fitted.verdict == Verdict.DOUBTFUL,
    }
    return Decomposition(model.nulled_outside(known), summary | of_loss | model.summary(), fitted.rivals)
