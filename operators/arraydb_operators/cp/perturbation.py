"""MTTKRPs for CP models that lie near a known one, without passes over the tensor.

The tensor is the known model plus a residual. The model's part of an MTTKRP is exact, and comes from small matrices.
The residual's part is found by pairwise perturbation (Ma and Solomonik, 2022), which leaves out the terms that have the
residual and the changes of two factors. Those are negligible if the residual is noise.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import combinations, count
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import other_modes
from ..kernels.least_squares import others
from ..runtime.run import Run
from ..tensors.cp_normal_equations import Mttkrps, NormalEquations
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from .model import CpModel

_REUSED = 3
_LEAST_SIGNAL = 25.0
"""The weakest component must explain this many times the squares that a component fitted to the residual could."""


class Perturbed:
    """It stands in for the tensor in ALS."""

    observed_share = 1.0

    def __init__(self, model: CpModel, pairs: dict[tuple[int, int], Values]) -> None:
        """`pairs` has, for each pair of modes, the residual contracted with each component in the other modes."""
        self.order, self._model = model.order, model
        self._pairs = pairs | {(second, first): each.mT for (first, second), each in pairs.items()}

    def normal_equations(
        self, tree: Node, factors: Sequence[Values], dtype: np.dtype[Any], run: Run
    ) -> NormalEquations:
        return NormalEquations(partial(self._mttkrps, tree), factors, dtype, run)

    def _mttkrps(self, tree: Node, stacked: Sequence[Values]) -> Mttkrps:
        """The residual's part changes little, so it serves for several sweeps."""
        model, from_residual = self._model, {}
        for sweep in count():
            for mode in tree.mode_order:
                rest = other_modes(self.order, [mode])
                overlaps = [stacked[other] @ model.factors[other].T for other in rest]
                if sweep % _REUSED == 0:
                    from_residual[mode] = self._residual_part(mode, [stacked[other] for other in rest], overlaps)
                result = (others(overlaps) * model.weights) @ model.factors[mode]
                result += from_residual[mode]
                yield mode, result

    def _residual_part(self, mode: int, stacked: Sequence[Values], overlaps: Sequence[Values]) -> Values:
        """Each vector is a multiple of the model's, plus a small change. The axes are components, then models."""
        model, rank = self._model, self._model.rank
        sizes = [np.diagonal(each.reshape(-1, rank, rank), axis1=1, axis2=2).T[..., None] for each in overlaps]
        total = np.zeros((sizes[0].shape[1], rank, model.shape[mode]))
        for at, other in enumerate(other_modes(self.order, [mode])):
            vectors = stacked[at].reshape(-1, rank, model.shape[other]).swapaxes(0, 1)
            changes = vectors - sizes[at] * model.factors[other][:, None] if at else vectors
            term = changes @ self._pairs[other, mode]
            term *= others(sizes, at)
            total += term.swapaxes(0, 1)
        return total.reshape(-1, model.shape[mode])


@contextmanager
def near_model(tensor: Tensor, model: CpModel, sum_of_squares: float, run: Run) -> Iterator[Perturbed | None]:
    """`model` has unit components. This gives `None` if it would be inexact, too large, or no quicker than passes."""
    pairs = list(combinations(range(tensor.order), 2))
    numbers = model.rank * sum(tensor.shape[first] * tensor.shape[second] for first, second in pairs)
    if tensor.is_masked or tensor.order < 3 or not tensor.is_local_and_dense or 32 * numbers > run.spare_bytes:
        yield None
        return
    grams, residuals = [each @ each.T for each in model.factors], {}
    with ExitStack() as held:
        for first, second in pairs:
            out = held.enter_context(
                run.allocate((model.rank, tensor.shape[first], tensor.shape[second]), np.dtype(float), "the refits")
            )
            tensor.contract((first, second), model.factors, out, run)
            mixing = others(grams, first, second) * model.weights
            out -= (mixing[:, None] * model.factors[first].T) @ model.factors[second]
            residuals[first, second] = out
        noise = max(0.0, sum_of_squares - model.norm**2) / tensor.cells * sum(tensor.shape)
        yield Perturbed(model, residuals) if model.weights.min() ** 2 > _LEAST_SIGNAL * noise else None
