"""What a fit minimises, and how a finished model is scored by it. A new loss is a subclass of `Loss`."""

from abc import ABC, abstractmethod
from contextlib import nullcontext
from math import nan, sqrt
from typing import Any, NamedTuple

from ..runtime.run import Run
from ..tensors.approximation import Approximation
from ..tensors.tensor import Tensor
from ..tensors.weights import Weights
from .convergence import Fitted


class Score(NamedTuple):
    error: float
    """The norm of the residual over the observed cells, from which `fit` is computed under every loss."""
    record: dict[str, float]
    """The loss's own entries in the record of a fit. `objective` is the loss, summed over the observed cells."""


class Loss(ABC):
    name: str
    is_linear = True
    """Whether the model's values are themselves the mean of the data."""
    skips_zeros = True
    """Whether a fit of a sparse tensor can cost in proportion to its non-zeros."""

    def mean_of(self, model: Approximation) -> Approximation:
        """The mean of the data that a model predicts."""
        return model

    @abstractmethod
    def score(self, tensor: Tensor, sum_of_squares: float, model: Any, fitted: Fitted[Any], run: Run) -> Score:
        """`model` is the canonical form of `fitted`'s."""

    @abstractmethod
    def relative_error(self, tensor: Tensor, fitted: Fitted[Any], run: Run) -> float:
        """The square root of a model's loss on other cells than it was fitted to, relative to a trivial model's."""


class SquaredError(Loss):
    name = "gaussian"

    def score(self, tensor: Tensor, sum_of_squares: float, model: Any, fitted: Fitted[Any], run: Run) -> Score:
        """The last sweep's estimate saves a pass over the tensor, unless rounding may have spoilt it."""
        last = fitted.estimate.unpenalised
        if last._replace(noise=last.noise * tensor.rounding_growth).trusted:
            error = sqrt(sum_of_squares) * sqrt(last.squared_error)
        else:
            error = tensor.distance(model, run)
        return Score(error, {"objective": error**2, **fitted.parameters})

    def relative_error(self, tensor: Tensor, fitted: Fitted[Any], run: Run) -> float:
        """The trivial model is 0."""
        with tensor.residual(fitted.model, run) as residual:
            errors, data = (_weighted_squares(each, tensor.weights, run) for each in (*residual.tensors, tensor))
        return sqrt(errors / data) if data else nan


def _weighted_squares(tensor: Tensor, weights: Weights | None, run: Run) -> float:
    with tensor.times(weights.root(), run, room=0) if weights else nullcontext(tensor) as balanced:
        return balanced.squared_norm(run, strict=False)


SQUARED_ERROR = SquaredError()
