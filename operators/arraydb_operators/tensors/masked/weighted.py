"""Weighted least squares as a tensor with holes: its marks are the weights, and its values are multiplied by them."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values

from ...arrays.mapped import MappedArray
from ...arrays.materialise import materialise
from ...runtime.run import Run
from ..approximation import Approximation
from ..cp_normal_equations import Mttkrps
from ..dense.repeated import RepeatedTensor
from ..dimension_tree import Node
from ..loss_pass import LossPass
from ..tensor import Tensor
from ..weights import Weights
from .row_equations import RowEquations
from .tensor import MaskedTensor, Observations

_FLOAT64 = np.dtype(np.float64)


class WeightedTensor(MaskedTensor):
    """Its squared norm and its normal equations are weighted. Starts are computed from the tensor without weights.

    The weights of the observed cells have a mean of 1, so that each rule of thumb for holes applies to them too.
    """

    sweeps_in_float32 = False

    def __init__(
        self, plain: Tensor, plain_squares: float, values: Tensor, marks: Tensor, holes: Tensor | None, squares: float
    ) -> None:
        """If there are `holes`, then `marks` has a weight in them too, and those weights are to be subtracted."""
        seen = [plain.observed_in_slices(mode) for mode in range(plain.order)]
        super().__init__(values, marks, False, Observations(seen, squares, np.nan))
        self._plain, self._plain_squares, self._holes = plain, plain_squares, holes
        self.observed = plain.observed

    def normal_equations(self, tree: Node, factors: Sequence[Values], dtype: np.dtype[Any], run: Run) -> RowEquations:
        of_values, of_marks = partial(self.values.mttkrps, tree, run=run), partial(self.weight_mttkrps, tree, run=run)
        return RowEquations(of_values, of_marks, False, self._seen, factors, dtype, run)

    def weight_mttkrps(self, tree: Node, factors: Sequence[Values], run: Run) -> Mttkrps:
        with closing(self.marks.mttkrps(tree, factors, run)) as everywhere:
            if self._holes is None:
                yield from everywhere
                return
            with closing(self._holes.mttkrps(tree, factors, run)) as in_holes:
                for (mode, whole), (_, surplus) in zip(everywhere, in_holes, strict=True):
                    yield mode, whole - surplus

    def observed_energies(self, tree: Node, squares: Sequence[Values], run: Run) -> Mttkrps:
        return self._plain.observed_energies(tree, squares, run)

    def distance(self, model: Approximation, run: Run) -> float:
        return self._plain.distance(model, run)

    def loss_pass(self, weights: Weights | None, run: Run) -> AbstractContextManager[LossPass]:
        return self._plain.loss_pass(weights, run)

    def mean(self, run: Run) -> float:
        return self._plain.mean(run)

    def filled(self, sum_of_squares: float) -> tuple[Tensor, float]:
        return self._plain.filled(self._plain_squares)

    def imputed(self, model: Approximation, run: Run) -> AbstractContextManager[Tensor]:
        return self._plain.imputed(model, run)

    def relative_size(self, model: Approximation) -> float:
        return self._plain.relative_size(model)


@contextmanager
def with_weights_applied(tensor: Tensor, sum_of_squares: float, run: Run) -> Iterator[tuple[WeightedTensor, float]]:
    """Also gives the mean weight of the observed cells, by which the weights were divided."""
    weights = tensor.weights
    assert weights
    with ExitStack() as held:
        values, marks, marks_holes = tensor.values_and_marks()
        mean = _observed_weight(marks, marks_holes, weights, run) / tensor.observed
        scaled = MappedArray(partial(np.multiply, 1 / mean), _FLOAT64, weights.array)
        weights = replace(weights, array=held.enter_context(materialise(scaled, run)) if weights.is_held else scaled)
        with values.times(weights.root(), run, room=0) as balanced:
            squares = balanced.squared_norm(run, strict=False)
        values = held.enter_context(values.times(weights, run))
        marks = marks and held.enter_context(marks.times(weights, run))
        marks, holes = (marks, None) if marks and not marks_holes else (RepeatedTensor(weights), marks)
        yield WeightedTensor(tensor, sum_of_squares, values, marks, holes, squares), mean


def _observed_weight(marks: Tensor | None, marks_holes: bool, weights: Weights, run: Run) -> float:
    marked = 0.0
    if marks:
        with marks.times(weights, run, room=0) as product:
            marked = product.mean(run) * product.observed
    if marks and not marks_holes:
        return marked
    return (
        float(RepeatedTensor(weights).all_mttkrps([np.ones((1, side)) for side in weights.shape], run)[0].sum())
        - marked
    )
