"""The loop that every iterative method runs in: it sweeps until convergence, and saves and restores checkpoints."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from enum import Enum
from math import inf, sqrt
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..arrays.chunked import Modes
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .model import FittedModel

M = TypeVar("M", bound=FittedModel)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_EPSILON = {dtype: float(np.finfo(dtype).eps) for dtype in (FLOAT32, FLOAT64)}


class Estimate(NamedTuple):
    """The squared relative error as a difference of norms, and the rounding noise that such a difference has."""

    squared_error: float
    noise: float
    penalty: float = 0.0
    """The part of `squared_error` that is due to penalties. Fits converge and are compared with that part included."""

    @classmethod
    def of(cls, residual: float, terms: float, sum_of_squares: float, dtype: np.dtype[Any]) -> "Estimate":
        """`terms` is the size of what cancelled to leave `residual`."""
        if not residual < inf:  # It overflowed. NaN must not pass for no error.
            return cls(inf, 0.0)
        scale = sum_of_squares or 1.0
        return cls(max(0.0, residual) / scale, _EPSILON[dtype] * terms / scale)

    def penalised(self, penalty: float) -> "Estimate":
        return Estimate(self.squared_error + penalty, self.noise, penalty)

    @property
    def unpenalised(self) -> "Estimate":
        return Estimate(max(0.0, self.squared_error - self.penalty), self.noise) if self.penalty else self

    @property
    def fit(self) -> float:
        return 1 - sqrt(self.squared_error)

    @property
    def resolution(self) -> float:
        """The smallest change of fit that rounding cannot explain."""
        return sqrt(self.squared_error + self.noise) - sqrt(self.squared_error)

    @property
    def at_worst(self) -> float:
        """The error by which starts are compared. It allows for rounding, which can hide error if components cancel."""
        return self.squared_error + 100 * self.noise

    @property
    def trusted(self) -> bool:
        """Whether the error is surely within 0.1% of the true one."""
        return self.squared_error >= 1e4 * self.noise


UNKNOWN = Estimate(1.0, 1e9)


@dataclass(frozen=True)
class Stopping:
    tol: float
    max_iter: int
    relative: float = 0.0
    """A change below this share of the error ends the run too."""
    tightens: bool = False
    """Whether the tolerance shrinks, up to a hundredfold, for fits below 0.1, where all progress is small."""
    tightens_near_one: bool = False
    """Whether the tolerance also shrinks for errors below 0.1, so that slow progress is not taken for convergence."""

    def tolerance(self, fit: float) -> float:
        if not self.tightens:
            return self.tol
        near_one = max(0.001, 10 * (1 - fit)) if self.tightens_near_one else 1.0
        return self.tol * min(1.0, max(0.01, 10 * fit), near_one)


class Verdict(Enum):
    """What is known about whether a fit is the best at its rank."""

    OPEN = 0
    PLAUSIBLE = 1
    """Another start was as good, or the residual is no more than noise."""
    CONFIRMED = 2
    DOUBTFUL = 3
    """The search ended without confirming it."""


@dataclass
class Fitted(Generic[M]):
    """A model with the state of its fit. `history` holds the estimated fit after each sweep."""

    model: M
    estimate: Estimate = UNKNOWN
    history: list[float] = field(default_factory=list)
    converged: bool = False
    mode_order: Modes = ()
    state: dict[str, float] = field(default_factory=dict)
    """Whatever else the method needs in order to resume from this model."""
    starts: int = 1
    agreed: int = 1
    """How many of the starts found these components."""
    rivals: "list[Fitted[M]]" = field(default_factory=list)
    """The other starts, as far as they were taken."""
    lead_in: list[float] = field(default_factory=list)
    """The fit after each sweep that was spent on the start, before `history` begins."""
    verdict: Verdict = Verdict.OPEN
    parameters: dict[str, float] = field(default_factory=dict)
    """What the method found besides the model, for its loss to score the model with."""

    def as_start(self) -> "Fitted[M]":
        return replace(self, history=[], lead_in=self.lead_in + self.history)

    @property
    def is_swept(self) -> bool:
        """Whether a sweep produced the model. It is then not normalised again, which would alter a resumed run's
        digits.
        """
        return self.state.get("sweeps", 0) > 0


Fit = Callable[[Tensor, float, Run], Fitted[M]]
"""A fitting method, as the planner configured it. It takes a tensor and its squared norm, and may call others."""


def fixed(fitted: Fitted[M]) -> Fit[M]:
    """A method that returns a start that is already known."""
    return lambda tensor, sum_of_squares, run: fitted


Sweeps = Generator[tuple[M, Estimate], None, None]


class Stage(NamedTuple, Generic[M]):
    """One way of sweeping, in one precision."""

    name: str
    sweeps: Callable[[Fitted[M], np.dtype[Any]], Sweeps[M]]
    dtype: np.dtype[Any]
    period: int = 1
    """Checkpoints are saved only every so many sweeps, when the model is the only state, so that resuming is exact."""
    patience: float = inf
    """After half this many sweeps, it hands over to the next stage if it seems to need this many more."""
    decides: bool = True
    """Whether its convergence ends the fit. If not, the next stage checks it."""


def precisions(tensor: Tensor, sum_of_squares: float) -> Sequence[np.dtype[Any]]:
    """Dense float32 data is swept in float32 for as long as that can show progress, unless its range would overflow."""
    single = tensor.dtype == FLOAT32 and tensor.sweeps_in_float32 and 1e-50 < sum_of_squares < 1e70
    return (FLOAT32, FLOAT64) if single else (FLOAT64,)


def converge(
    start: Callable[[], Fitted[M]], kind: type[M], stages: Sequence[Stage[M]], stopping: Stopping, run: Run
) -> Fitted[M]:
    """Sweep until the fit changes by less than the tolerance, moving to the next stage when one is exhausted."""
    fitted = _restore(kind, run) or replace(start(), converged=False)
    state = fitted.state = {"stage": 0, "sweeps": 0, "change": inf, **fitted.state}
    with run.phase("sweeps"):
        while state["stage"] < len(stages) and state["sweeps"] < stopping.max_iter and not fitted.converged:
            _run_stage(fitted, stages[int(state["stage"])], stopping, run)
            state["stage"], state["change"] = state["stage"] + 1, inf
    fitted.state = {}
    return fitted


def _run_stage(fitted: Fitted[M], stage: Stage[M], stopping: Stopping, run: Run) -> None:
    state = fitted.state
    with closing(stage.sweeps(fitted, stage.dtype)) as sweeps:
        for done, (model, estimate) in enumerate(sweeps, 1):
            before, fitted.model, fitted.estimate = fitted.estimate, model, estimate
            fitted.history.append(estimate.unpenalised.fit)
            state["sweeps"] += 1
            run.check()
            if run.progress:
                run.report(stage.name, int(state["sweeps"]), stopping.max_iter, f"fit ~{fitted.history[-1]:.6f}")
            tol = stopping.tolerance(estimate.fit)
            if before.resolution <= max(tol, 100 * estimate.resolution):
                change, previous = abs(estimate.fit - before.fit), state["change"]
                if tol and change < max(tol, estimate.resolution, stopping.relative * (1 - estimate.fit)):
                    fitted.converged = stage.decides and (estimate.resolution <= tol or stage.dtype == FLOAT64)
                    return
                rate = min(1.0, change / (previous or inf))
                if state["sweeps"] >= stage.patience / 2 and change * rate**stage.patience > tol:
                    return
                state["change"] = change
            if state["sweeps"] >= stopping.max_iter:
                return
            if run.checkpoint and run.checkpoint.due and done % stage.period == 0:
                record = {"estimate": estimate, "history": fitted.history, "state": state, "stats": run.stats}
                record["starts"] = fitted.starts, fitted.agreed, fitted.lead_in
                record["verdict"] = fitted.verdict.name
                run.checkpoint.save("sweeps", record, model.arrays)


def _restore(kind: type[M], run: Run) -> Fitted[M] | None:
    if (saved := run.restore("sweeps")) is None:
        return None
    record, arrays = saved
    run.stats |= record["stats"]
    run.resumed(f"after sweep {record['state']['sweeps']}")
    fitted = Fitted(kind.from_arrays(arrays), Estimate(*record["estimate"]), record["history"], state=record["state"])
    fitted.starts, fitted.agreed, fitted.lead_in = record["starts"]
    fitted.verdict = Verdict[record.get("verdict", "OPEN")]
    return fitted
