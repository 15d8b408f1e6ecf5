"""When to stop sweeping, and whether a fit computed from norms can be trusted."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from math import sqrt
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .chunked import ChunkedArray, Modes
from .run import Run

M = TypeVar("M")
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_EPSILON = {dtype: float(np.finfo(dtype).eps) for dtype in (FLOAT32, FLOAT64)}


class Estimate(NamedTuple):
    """The squared relative error as a difference of norms, and the rounding noise that such a difference has."""

    squared_error: float
    noise: float

    @classmethod
    def of(cls, residual: float, terms: float, sum_of_squares: float, dtype: np.dtype[Any]) -> "Estimate":
        """`terms` is the size of what cancelled to leave `residual`."""
        scale = sum_of_squares or 1.0
        return cls(max(0.0, residual) / scale, _EPSILON[dtype] * terms / scale)

    @property
    def fit(self) -> float:
        return 1 - sqrt(self.squared_error)

    @property
    def trusted(self) -> bool:
        """Whether the error is surely within 0.1% of the true one."""
        return self.squared_error >= 1e4 * self.noise


@dataclass(frozen=True)
class Stopping:
    tol: float
    max_iter: int


@dataclass
class Fitted(Generic[M]):
    """A model on its way. `history` holds the estimated fit after each sweep."""

    model: M
    estimate: Estimate = Estimate(1.0, 1.0)  # noqa: RUF009 (immutable)
    history: list[float] = field(default_factory=list)
    converged: bool = False
    mode_order: Modes = ()


Sweeps = Generator[tuple[M, Estimate], None, None]


def precisions(array: ChunkedArray, sum_of_squares: float) -> Sequence[np.dtype[Any]]:
    """float32 data is swept in float32 for as long as that can show progress, unless its range would overflow."""
    return (FLOAT32, FLOAT64) if array.dtype == FLOAT32 and 1e-50 < sum_of_squares < 1e70 else (FLOAT64,)


def converge(
    fitted: Fitted[M],
    sweeps: Callable[[M, np.dtype[Any]], Sweeps[M]],
    dtypes: Sequence[np.dtype[Any]],
    stopping: Stopping,
    run: Run,
    stage: str,
) -> Fitted[M]:
    """Sweep until the fit changes by less than the tolerance, moving to the next precision when one is exhausted."""
    history, tol = fitted.history, stopping.tol
    for dtype in dtypes:
        before = None
        with closing(sweeps(fitted.model, dtype)) as stream:
            while len(history) < stopping.max_iter and not fitted.converged:
                fitted.model, fitted.estimate = next(stream)
                squared_error, noise = fitted.estimate
                history.append(fit := fitted.estimate.fit)
                if run.progress:
                    run.report(stage, len(history), stopping.max_iter, f"fit ~{fit:.6f}")
                if tol and before is not None:
                    resolution = sqrt(squared_error + noise) - sqrt(squared_error)
                    if abs(fit - before) < max(tol, resolution):
                        fitted.converged = resolution <= tol or dtype == dtypes[-1]
                        break
                before = fit
    return fitted
