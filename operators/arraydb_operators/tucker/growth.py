"""Tucker models of a tensor with holes, grown from its mean by adding the leading directions of the residual."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values, sum_of_squares

from ..arrays.chunked import Modes
from ..fitting.convergence import Fit, Fitted, Stopping, fixed
from ..kernels.subspaces.orthonormal import orthonormal
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .cores import unfold
from .lbfgs import Descent
from .linear_combination import SumOfTerms, projected, residual_of, sum_of_model
from .model import TuckerModel, model_bytes

ROUGHLY, _BRIEFLY = Stopping(1e-15, 60, relative=5e-3), Stopping(1e-15, 10, relative=0.03)
_AMPLE = 30
"""With fewer observed cells than this for each unknown, a start at full rank may fit the pattern of the holes."""
_ROUNDS = 8
"""The most rounds of growth at the full ranks."""
_MARGIN = 1 - 1e-6
"""Rounding the model must not take its error past the bound."""


@dataclass(frozen=True)
class Growth:
    tree_for: Callable[[Shape], Node]
    directions: Callable[[Shape], Fit[TuckerModel]]
    """A quick decomposition of a whole array."""

    def start(self, ranks: Shape, tensor: Tensor, squares: float, run: Run) -> Fitted[TuckerModel]:
        """The strong components are fitted first, since until then their holes are noise that hides the weak.

        A direction taken from that noise would be a spike in a hole, which no observed cell could ever correct.
        """
        ample = tensor.observed > _AMPLE * model_bytes(ranks, tensor.shape) // 8
        shares = [1] * _ROUNDS if ample else [0.25, 0.5, *[1] * _ROUNDS]
        fitted, found = Fitted(_level(tensor, run)), (0,) * tensor.order
        with run.phase("start"):
            for done, share in enumerate(shares, 1):
                most, was_full = tuple(ceil(share * rank) for rank in ranks), found == ranks
                wide = self._widened(fitted.model, most, tensor, run.aside()).principal()
                found = most if done == len(shares) else _clear_ranks(wide.core, found, most, tensor)
                fitted = Fitted(wide.truncated(found), lead_in=fitted.as_start().lead_in)
                if found == ranks and (was_full or (ample and done > 1)):
                    break
                fitted = self._fitted(fitted, tensor, run, _BRIEFLY)
        return Fitted(fitted.model, lead_in=fitted.as_start().lead_in)

    def by_error(self, error: float, tensor: Tensor, squares: float, run: Run) -> Fitted[TuckerModel]:
        """Grow until the error is met, then drop as many of the lightest vectors as still leaves it met."""

        def is_met(fitted: Fitted[TuckerModel]) -> bool:
            return fitted.estimate.squared_error <= _MARGIN * error**2

        best = self._fitted(Fitted(_level(tensor, run)), tensor, run)
        while not is_met(best) and (ranks := best.model.core.shape) != tensor.shape:
            more = tuple(min(side, max(2, rank // 2)) for rank, side in zip(ranks, tensor.shape, strict=True))
            grown = self._widened(best.model, more, tensor, run.aside())
            best = self._fitted(Fitted(grown, lead_in=best.as_start().lead_in), tensor, run)
        wide, lead_in = best.model, best.as_start().lead_in

        def falls_short(ranks: Shape) -> bool:
            nonlocal best
            with run.reservation.hold(2 * model_bytes(wide.core.shape, tensor.shape), "the core and the factors"):
                fitted = self._fitted(Fitted(wide.truncated(ranks), lead_in=lead_in), tensor, run)
            best = fitted if is_met(fitted) else best
            return best is not fitted

        bisect_left(_narrower(wide.core), True, key=falls_short)
        return replace(best, converged=is_met(best))

    def _fitted(
        self, start: Fitted[TuckerModel], tensor: Tensor, run: Run, stopping: Stopping = ROUGHLY
    ) -> Fitted[TuckerModel]:
        return Descent(self.tree_for, fixed(start.as_start()), stopping)(tensor, tensor.squared_norm(run), run.aside())

    def _widened(self, model: TuckerModel, more: Shape, tensor: Tensor, run: Run) -> TuckerModel:
        ranks = tuple(min(side, sum(both)) for side, *both in zip(tensor.shape, model.core.shape, more, strict=True))
        with (
            run.reservation.hold(2 * model_bytes(ranks, tensor.shape), "the core and the factors"),
            residual_of(tensor, model, run) as (residual, estimate),
        ):
            source, squares = residual.tensors[0][1], estimate.squared_error * tensor.squared_norm(run)
            if (
                residual.models
            ):  # The source is the array's own non-zeros, whose leading directions the model has already.
                more, squares = ranks, tensor.squared_norm(run)
            found = self.directions(more)(source, squares, run).model.factors
            bases = list(map(_joined, model.factors, found, ranks, _seen(tensor)))
            return _moved(model, bases, residual, estimate.squared_error * tensor.squared_norm(run), tensor, run)


def on_bases(bases: list[Values], kept: Modes, tensor: Tensor, run: Run) -> TuckerModel:
    """A start with these subspaces. All but the `kept` are cleared in the slices that have no cell."""
    bases = [
        basis if mode in kept else _joined(basis[:0], basis, len(basis), seen)
        for mode, (basis, seen) in enumerate(zip(bases, _seen(tensor), strict=True))
    ]
    model = TuckerModel(projected(sum_of_model(_level(tensor, run)), bases, run), bases)
    with residual_of(tensor, model, run) as (residual, estimate):
        return _moved(model, bases, residual, estimate.squared_error * tensor.squared_norm(run), tensor, run)


def _moved(
    model: TuckerModel, bases: list[Values], residual: SumOfTerms, squares: float, tensor: Tensor, run: Run
) -> TuckerModel:
    """A model within the span of `bases`, moved along its residual's projection as far as lowers the error."""
    core, move = projected(sum_of_model(model), bases, run), projected(residual, bases, run)
    longest = tensor.cells / tensor.observed
    slope, after = longest * sum_of_squares(move), tensor.distance(TuckerModel(core + longest * move, bases), run) ** 2
    curvature = after - squares + 2 * slope
    return TuckerModel(core + max(1, longest * slope / max(slope, curvature, 1e-300)) * move, bases)


def _clear_ranks(core: Values, found: Shape, most: Shape, tensor: Tensor) -> Shape:
    """How many vectors of each mode to keep, of which some were `found` before. The core is in principal axes.

    A new direction must stand out from the noise that the holes add, which grows with their share.
    """
    new = [np.linalg.norm(unfold(core, mode), axis=1)[found[mode] : most[mode]] for mode in range(core.ndim)]
    clear = min(0.5, max(0.2, sqrt(1 - tensor.observed_share)))
    least = clear * max(values.max(initial=0) for values in new)
    return tuple(max(1, rank + int((values >= least).sum())) for rank, values in zip(found, new, strict=True))


def _seen(tensor: Tensor) -> list[Values]:
    return list(map(tensor.observed_in_slices, range(tensor.order)))


def _level(tensor: Tensor, run: Run) -> TuckerModel:
    """The mean, in every slice that has a cell."""
    known = [(seen > 0)[None] * 1.0 for seen in _seen(tensor)]
    return TuckerModel(np.full((1,) * tensor.order, tensor.mean(run)), known).normalised(tuple(range(tensor.order)))


def _joined(basis: Values, found: Values, rank: int, seen: Values) -> Values:
    """The basis, and as much of what is new in `found` as makes `rank` vectors. They avoid the empty slices."""
    known = seen > 0 if np.count_nonzero(seen) >= rank else slice(None)
    if len(basis) + len(found) > rank:
        found = np.linalg.svd(found - found @ basis.T @ basis, full_matrices=False).Vh[: rank - len(basis)]
    joined = np.zeros((rank, len(seen)))
    joined[:, known] = orthonormal(np.vstack([basis, found])[:, known])
    return joined


def _narrower(core: Values) -> list[Shape]:
    """Ever smaller shapes, each without the last slice that holds least for its size."""
    shapes: list[Shape] = []
    while core.size > 1:
        modes = [mode for mode, side in enumerate(core.shape) if side > 1]
        mode = min(modes, key=lambda mode: sum_of_squares(unfold(core, mode)[-1]) * sqrt(core.shape[mode]))
        core = np.delete(core, -1, mode)
        shapes.append(core.shape)
    return shapes
