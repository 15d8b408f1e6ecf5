"""What a fit minimises, and how a finished model is scored by it. A new loss is a subclass of `Loss`."""

from abc import ABC, abstractmethod
from math import sqrt
from typing import NamedTuple

from ..runtime.run import Run
from ..tensors.approximation import Approximation
from ..tensors.tensor import Tensor
from .convergence import Estimate


class Score(NamedTuple):
    error: float
    """The norm of the residual over the observed cells, from which `fit` is computed under every loss."""
    record: dict[str, float]
    """The loss's own entries in the record of a fit."""


class Loss(ABC):
    @abstractmethod
    def score(self, tensor: Tensor, sum_of_squares: float, model: Approximation, last: Estimate, run: Run) -> Score:
        """`last` is the estimate that the model's last sweep gave."""


class SquaredError(Loss):
    def score(self, tensor: Tensor, sum_of_squares: float, model: Approximation, last: Estimate, run: Run) -> Score:
        """The estimate saves a pass over the tensor, unless rounding may have spoilt it."""
        if last._replace(noise=last.noise * tensor.rounding_growth).trusted:
            return Score(sqrt(sum_of_squares) * sqrt(last.squared_error), {})
        return Score(tensor.distance(model, run), {})


SQUARED_ERROR = SquaredError()
