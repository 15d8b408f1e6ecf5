"""The losses of generalised CP: their domains, and what they need besides the kernels' formulas."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from math import log, sqrt

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray
from ..arrays.mapped import MappedArray
from ..cp.model import CpModel
from ..fitting.convergence import Fitted
from ..fitting.losses import Loss, Score
from ..kernels.losses.formulas import Formula
from ..runtime.run import Run
from ..tensors.approximation import Approximation
from ..tensors.loss_pass import Domain, LossPass, Totals
from ..tensors.tensor import Tensor

DELTA, PERFECT = "huber_delta", "perfect_objective"
"""The keys of `Fitted.parameters`: Huber's delta, and the objective of a model that equals the data."""
_LEAST_MEAN = 1e-150


class GeneralisedLoss(Loss):
    domain: Domain
    is_nonnegative = True
    """Whether the model must not be negative, which holds if no factor is."""
    skips_zeros = has_delta = False

    def for_mean(self, mean: float) -> float:
        """The model's value that stands for this mean of the data."""
        return mean

    def floor(self, totals: Totals) -> float:
        """What is added to the model while it is fitted. It is far too small to move the optimum."""
        return max(_LEAST_MEAN, 1e-10 * min(totals.data / totals.weight, totals.least))

    @abstractmethod
    def of_constant(self, mean: float) -> float:
        """The mean loss of the best constant model, for data of this mean."""

    @abstractmethod
    def steepness(self, mean: float) -> float:
        """The loss of a small error around this mean, divided by the error's square."""

    def score(self, tensor: Tensor, sum_of_squares: float, model: CpModel, fitted: Fitted[CpModel], run: Run) -> Score:
        record = dict(fitted.parameters)
        with tensor.loss_pass(tensor.weights, run) as cells:
            record["objective"] = self.deviance(cells, model, record.get(DELTA, _LEAST_MEAN), run) + record.pop(PERFECT)
        return Score(tensor.distance(self.mean_of(model), run), record)

    def relative_error(self, tensor: Tensor, fitted: Fitted[CpModel], run: Run) -> float:
        """The losses are deviances, and the trivial model is the best constant.

        A model may be 0 at a cell that it has not seen, where a single count would make its loss infinite. So it is
        raised by a twentieth of the constant.
        """
        with tensor.loss_pass(tensor.weights, run) as cells:
            totals = cells.totals(self.domain, run)
            constant = self.constant(tensor.shape, totals.data / (totals.weight or 1))
            parameter = fitted.parameters.get(DELTA, 0.05 * min(float(constant.weights[0]), totals.least) + _LEAST_MEAN)
            own, trivial = (self.deviance(cells, model, parameter, run) for model in (fitted.model, constant))
        return sqrt(max(0.0, own) / trivial) if trivial > 0 else np.nan

    def constant(self, shape: Shape, mean: float) -> CpModel:
        return CpModel(np.array([self.for_mean(mean)]), [np.ones((1, side)) for side in shape])

    def deviance(self, cells: LossPass, model: CpModel, parameter: float, run: Run) -> float:
        factors = [model.weights[:, None] * model.factors[0], *model.factors[1:]]
        return cells.sums(Formula(self.name), parameter, factors, factors, run)[0]


class _Poisson(GeneralisedLoss):
    name, skips_zeros = "poisson", True
    domain = Domain(lambda values: values < 0, "the Poisson loss needs counts, which are at least 0")

    def of_constant(self, mean: float) -> float:
        return mean - mean * log(mean) if mean else 0.0

    def steepness(self, mean: float) -> float:
        return 0.5 / mean


class _Bernoulli(GeneralisedLoss):
    name, is_linear = "bernoulli", False
    domain = Domain(
        lambda values: (values != 0) & (values != 1) & (values == values), "the Bernoulli loss needs values of 0 and 1"
    )

    def for_mean(self, mean: float) -> float:
        return mean / max(1 - mean, 1e-9)

    def mean_of(self, model: Approximation) -> Approximation:
        return _Probabilities(model)

    def of_constant(self, mean: float) -> float:
        odds = self.for_mean(mean)
        return log(1 + odds) - mean * log(odds) if mean else 0.0

    def steepness(self, mean: float) -> float:
        odds = self.for_mean(mean)
        return 0.5 / (odds * (1 + odds) ** 2)


class _Gamma(GeneralisedLoss):
    name = "gamma"
    domain = Domain(lambda values: values <= 0, "the gamma loss needs values above 0")

    def of_constant(self, mean: float) -> float:
        return 1 + log(mean)

    def steepness(self, mean: float) -> float:
        return 0.5 / mean**2


class _Huber(GeneralisedLoss):
    """A perfect model has a loss of 0, so the loss is its own deviance. The constant that it is compared with is 0."""

    name, is_nonnegative, has_delta = "huber", False, True
    domain = Domain(np.isinf, "the Huber loss needs finite values")

    def for_mean(self, mean: float) -> float:
        return 0.0

    def of_constant(self, mean: float) -> float:
        return np.nan

    def steepness(self, mean: float) -> float:
        return 1.0


class _Probabilities(Approximation):
    """The probabilities that a model of odds stands for."""

    def __init__(self, odds: Approximation) -> None:
        self._odds = odds

    def reconstruction(self) -> ChunkedArray:
        odds = self._odds.reconstruction()
        return MappedArray(_probabilities, odds.dtype, odds)

    def values_at(self, positions: Sequence[Values]) -> Values:
        return _probabilities(self._odds.values_at(positions))

    @cached_property
    def norm(self) -> float:
        """An estimate from a sample of cells, since no formula gives it."""
        odds, random = self._odds.reconstruction(), np.random.default_rng(0)
        return sqrt(
            odds.cells * np.mean(self.values_at([random.integers(side, size=2000) for side in odds.shape]) ** 2)
        )

    @property
    def scratch_per_value(self) -> int:
        return self._odds.scratch_per_value


def _probabilities(odds: Values) -> Values:
    return np.asarray(odds / (1 + odds))


GENERALISED_LOSSES = {each.name: each for each in (_Poisson(), _Bernoulli(), _Gamma(), _Huber())}
