"""Tucker on the observed cells, by L-BFGS (Nocedal, 1980). The gradient is one walk of HOOI's tree over the residual.

Its first guess at the inverse Hessian is the update of alternating least squares, with each row scaled up by the share
of its slice that is missing. For scattered holes that is nearly exact, and the memory learns what a pattern adds.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..arrays.chunked import Modes
from ..fitting.convergence import FLOAT64, Estimate, Fit, Fitted, Stage, Stopping, Sweeps, converge
from ..fitting.lbfgs import StepMemory
from ..kernels.least_squares import solve
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .cores import grams_of, inverses, system_of, times
from .linear_combination import SumOfTerms, each_leaf, residual_of
from .model import TuckerModel, model_bytes

_MEMORY, _TRIALS = 8, 12


@dataclass(frozen=True)
class Descent:
    tree_for: Callable[[Shape], Node]
    start: Fit[TuckerModel]
    stopping: Stopping
    kept: Modes = ()
    shrinkage: float = 0.0
    """Adds this times the model's mean square over all cells to the mean squared error."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        def sweeps(start: Fitted[TuckerModel], _: object) -> Sweeps[TuckerModel]:
            return descend(tensor, self.tree_for(start.model.core.shape), start.model, self.kept, self.shrinkage, run)

        start, stages = partial(self.start, tensor, sum_of_squares, run), [Stage("L-BFGS", sweeps, FLOAT64)]
        fitted = converge(start, TuckerModel, stages, self.stopping, run)
        return replace(fitted, model=fitted.model.principal(self.kept))


def descend(
    tensor: Tensor, tree: Node, model: TuckerModel, kept: Modes, shrinkage: float, run: Run
) -> Sweeps[TuckerModel]:
    """Yield the model after each step. Its factors drift from being orthonormal."""
    size, ridge = model_bytes(model.core.shape, model.shape), shrinkage * tensor.observed_share

    def penalised(residual: SumOfTerms, at: TuckerModel) -> SumOfTerms:
        return SumOfTerms(residual.tensors, [*residual.models, (-ridge, at)]) if ridge else residual

    def objective(estimate: Estimate, at: TuckerModel) -> float:
        return estimate.squared_error + (shrinkage * tensor.relative_size(at) ** 2 if ridge else 0)

    memory = max(1, min(_MEMORY, run.spare_bytes // 8 // size))
    with run.reservation.hold((2 * memory + 2) * size, "the steps that L-BFGS remembers"):
        pairs, point = StepMemory(memory), _flat(model.arrays)
        with residual_of(tensor, model, run) as (residual, estimate):
            downhill = _downhill(penalised(residual, model), tree, model, run)
        while True:
            squares = estimate.squared_error * tensor.squared_norm(run)
            step = pairs.direction(downhill, _preconditioner(tensor, model, squares, kept))
            slope = float(step @ downhill) / (tensor.squared_norm(run) or 1)
            for _ in range(_TRIALS if slope > estimate.noise else 0):
                trial = _shaped(point + step, model)
                with residual_of(tensor, trial, run) as (residual, found):
                    gain = objective(estimate, model) - objective(found, trial)
                    if gain > 0.1 * slope:
                        before, downhill = downhill, _downhill(penalised(residual, trial), tree, trial, run)
                        pairs.add(step, before - downhill)
                        point, model, estimate = point + step, trial, found
                        break
                shorter = max(0.1, slope / (2 * slope - gain))  # The lowest point of a parabola.
                step, slope = shorter * step, shorter * slope
            else:
                pairs.clear()
            yield model, estimate


def _downhill(residual: SumOfTerms, tree: Node, model: TuckerModel, run: Run) -> Values:
    """Half the gradient of the squared error, negated."""
    parts = list(model.arrays)
    with closing(each_leaf(residual, tree, model.factors, run)) as found:
        for leaf in found:
            parts[1 + leaf.mode] = leaf.against(model.core)
            if leaf.mode == tree.mode_order[-1]:
                parts[0] = leaf.projected(model.factors[leaf.mode])
    return _flat(parts)


def _preconditioner(tensor: Tensor, model: TuckerModel, squares: float, kept: Modes) -> Callable[[Values], Values]:
    grams, share = grams_of(model.factors), tensor.observed / tensor.cells
    inverse, variance = inverses(grams), squares / tensor.observed
    # A component that is weaker than the noise would otherwise be turned by any angle.
    systems = [
        system_of(model.core, grams, mode) + variance * side / share * grams[mode]
        for mode, side in enumerate(tensor.shape)
    ]

    def for_factor(mode: int, rows: Values) -> Values:
        if mode in kept:
            return np.zeros(rows.shape)
        factor, seen = model.factors[mode], tensor.observed_in_slices(mode)

        def outside(rows: Values) -> Values:
            """Remove the part within the factor's span, since a change of the core accounts for that."""
            return np.asarray(rows - rows @ factor.T @ inverse[mode] @ factor)

        return outside(solve(systems[mode], outside(rows)) * (tensor.cells / len(seen) / np.maximum(seen, 1)))

    def apply(vector: Values) -> Values:
        parts = _shaped(vector, model)
        return _flat([times(parts.core, inverse) / share, *map(for_factor, range(tensor.order), parts.factors)])

    return apply


def _flat(arrays: Sequence[Values]) -> Values:
    return np.concatenate([each.ravel() for each in arrays])


def _shaped(vector: Values, like: TuckerModel) -> TuckerModel:
    parts = np.split(vector, np.cumsum([each.size for each in like.arrays[:-1]]))
    core, *factors = (part.reshape(each.shape) for part, each in zip(parts, like.arrays, strict=True))
    return TuckerModel(core, factors)
