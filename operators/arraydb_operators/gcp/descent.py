"""Generalised CP by L-BFGS, on all factors at once. Each trial of a step is one pass over the tensor.

An entry that may not be negative is held as its square root. No bound then gets in the way, no step can make a model 0
where the data is not, and a count's loss is much closer to a parabola.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from arraydb_storage.schema.values import Values

from ..cp.model import CpModel
from ..fitting.convergence import FLOAT64, Fitted, Stage, Stopping, Sweeps, converge
from ..fitting.lbfgs import StepMemory
from ..runtime.run import Run
from ..tensors.cp_normal_equations import pair_count
from .curvature import Curvature, uses_pairs
from .objective import Objective

_MEMORY, _TRIALS = 8, 20
_NEGLIGIBLE = 1e-9
"""A root below this share of the usual one stands for 0. Products of its square would soon be slow subnormals."""


@dataclass(frozen=True)
class Descent:
    objective: Objective
    stopping: Stopping

    def __call__(self, start: Callable[[], Fitted[CpModel]], run: Run) -> Fitted[CpModel]:
        stage: Stage[CpModel] = Stage("L-BFGS", lambda fitted, _: descend(self.objective, fitted.model, run), FLOAT64)
        fitted = converge(start, CpModel, [stage], self.stopping, run)
        fitted.model, fitted.parameters = fitted.model.normalised(), self.objective.parameters
        return fitted


class _Point:
    """A model in the coordinates of the search, with the objective there."""

    def __init__(self, search: "_Coordinates", place: Values, run: Run) -> None:
        self.place, self.joined = place, search.joined(place)
        self.value, self.gradient = search.objective.evaluate(self.joined, run)
        self.gradient[:, search.fixed] = 0
        self.stretch = np.where(search.is_root, 2 * np.copysign(np.maximum(np.abs(place), search.least), place), 1.0)
        """The derivative of each entry by its coordinate, kept away from 0."""
        self.downhill = -self.stretch * self.gradient


class _Coordinates:
    def __init__(self, objective: Objective, joined: Values) -> None:
        modes, constraints = np.repeat(range(len(objective.shape)), objective.shape), objective.constraints
        self.objective, self.fixed = objective, np.flatnonzero(np.isin(modes, constraints.fixed))
        self.is_root = np.isin(modes, [mode for mode in constraints.nonnegative if mode not in constraints.fixed])
        self.free_modes = len(objective.shape) - len(constraints.fixed)
        self.first = np.where(self.is_root, np.sqrt(np.abs(joined)), joined)
        self.least = _NEGLIGIBLE * np.abs(self.first).mean(where=self.is_root) + 1e-70 if self.is_root.any() else 0.0

    def joined(self, place: Values) -> Values:
        return place * np.where(self.is_root, place * (np.abs(place) > self.least), 1.0)

    def step(self, point: _Point, curvature: Curvature, memory: StepMemory) -> Values:
        # A root's second derivative has a term from the gradient, whose size keeps each row's Hessian positive.
        solve = curvature.inverse(2 * self.is_root * np.abs(point.gradient) / point.stretch**2)
        step = memory.direction(point.downhill, lambda vector: solve(vector / point.stretch) / point.stretch)
        if not memory:
            step /= self.free_modes  # Each mode's step would correct the whole error.
        # A root near 0 has no gradient to leave by, even if its square does. It gets part of the square's Newton step.
        wanted = point.gradient * self.is_root / curvature.diagonal * (-0.3 / self.free_modes)
        is_stuck = wanted > 10 * point.joined * self.is_root + self.least**2
        step[is_stuck] = np.copysign(np.sqrt(wanted[is_stuck]), point.place[is_stuck])
        step[:, self.fixed] = 0
        return step


def descend(objective: Objective, model: CpModel, run: Run) -> Sweeps[CpModel]:
    """Yield the model after each step. Its weights are 1, and its factors carry the scale."""
    joined, rank = balanced(model, objective), model.rank
    in_pairs, length = uses_pairs(objective, rank, run), max(2, min(_MEMORY, run.spare_bytes // 8 // joined.nbytes))
    held = (2 * length + 8) * joined.nbytes + in_pairs * 3 * 8 * pair_count(rank) * joined.shape[1]
    with run.reservation.hold(held, "the steps that L-BFGS remembers"):
        search, memory = _Coordinates(objective, joined), StepMemory(length)
        point, steps, due = _Point(search, search.first, run), 0, 0
        while True:
            if is_fresh := steps >= due:
                curvature = Curvature(objective, point.joined, run, in_pairs=in_pairs)
                due = steps + min(1 + steps // 2, 4 + rank * in_pairs)
            step, steps = search.step(point, curvature, memory), steps + 1
            if found := _line_search(point, step, partial(_Point, search, run=run), objective.rounding):
                memory.add(found.place - point.place, point.downhill - found.downhill)
                point = found
            elif memory or not is_fresh:
                memory.clear()
                due = steps
                continue
            yield CpModel(np.ones(rank), objective.factors(point.joined)), objective.estimate(point.value)


def balanced(model: CpModel, objective: Objective) -> Values:
    """The factors side by side, with each component's weight spread evenly over the modes that are fitted."""
    model = model.normalised()
    free = [mode for mode in range(model.order) if mode not in objective.constraints.fixed]
    factors, share = list(model.factors), np.abs(model.weights)[:, None] ** (1 / len(free))
    for mode in free:
        factors[mode] = factors[mode] * share
    factors[free[0]] *= np.sign(model.weights)[:, None]
    return np.concatenate(factors, 1, dtype=float)


def _line_search(point: _Point, step: Values, at: Callable[[Values], _Point], rounding: float) -> _Point | None:
    slope = float(np.vdot(step, point.downhill))
    for _ in range(_TRIALS):
        if not slope > rounding:
            break
        trial = at(point.place + step)
        if (gain := point.value - trial.value) > 1e-3 * slope:
            return trial
        shorter = max(0.1, slope / (2 * (slope - gain))) if gain == gain else 0.1  # The lowest point of a parabola.
        step, slope = shorter * step, shorter * slope
    return None
