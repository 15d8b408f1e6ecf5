"""A whole model family in one file: the overall mean, plus the mean effect of each position of each mode."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from math import prod, sqrt

import numpy as np

from arraydb.models.family import Family, Problem
from arraydb.models.method import Method
from arraydb.models.options import FitOptions
from arraydb.options import number, one_of, option
from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.fitting.convergence import FLOAT64, Estimate, Fitted, Stage, converge
from arraydb_operators.fitting.model import FittedModel
from arraydb_storage import Dimension


class MeansModel(FittedModel, ChunkedArray):
    def __init__(self, effects, overall):
        self.effects, self.overall = list(effects), overall
        self.shape, self.dtype = tuple(map(len, effects)), overall.dtype

    @property
    def arrays(self):
        return [*self.effects, self.overall]

    @classmethod
    def from_arrays(cls, arrays):
        return cls(arrays[:-1], arrays[-1])

    @property
    def norm(self):
        return sqrt(prod(self.shape) * (self.overall[0] ** 2 + sum(np.mean(each**2) for each in self.effects)))

    def values_at(self, positions):
        return self.overall[0] + sum(effect[at] for effect, at in zip(self.effects, positions, strict=True))

    def reconstruction(self):
        return self

    def lend(self, box, run):
        return nullcontext(self.values_at(np.ix_(*(np.array(span, int) for span in box))))


@dataclass(frozen=True, kw_only=True)
class MeansOptions(FitOptions):
    method: str = option(one_of("auto"), "the algorithm", "auto")
    step: float = option(number(lambda step: 0 < step <= 1, "above 0 and at most 1"), "how far a sweep moves", 1.0)


def fit_means(step, stopping, array, sum_of_squares, run):
    """Each sweep moves the effects a step towards the means of the slices."""
    overall, ones, targets = np.array([array.mean(run)]), [np.ones((1, side)) for side in array.shape], []
    for mode, side in enumerate(array.shape):
        array.contract((mode,), ones, sums := np.empty((1, side)), run)
        targets.append(sums[0] / array.observed_in_slices(mode) - overall)

    def sweeps(fitted, dtype):
        model = fitted.model
        while True:
            pairs = zip(model.effects, targets, strict=True)
            model = MeansModel([effect + step * (target - effect) for effect, target in pairs], overall)
            yield model, Estimate.of(array.distance(model, run) ** 2, sum_of_squares, sum_of_squares, dtype)

    start = Fitted(MeansModel(list(map(np.zeros, array.shape)), overall))
    return converge(lambda: start, MeansModel, [Stage("Means", sweeps, FLOAT64)], stopping, run)


class MeansFamily(Family):
    name, title, options, numbers = "means", "means", MeansOptions, MeansModel
    meaning, example = "Fit an overall mean and an effect along each mode.", "CREATE MODEL e AS MEANS(x);"

    def problem(self, source, dimensions, options, init):
        return Problem(dimensions, options, (1,))

    def parts(self, dimensions, ranks):
        return {f"effect_{each.name}": [each] for each in dimensions} | {"overall": [Dimension("term", 1)]}

    def dimensions_and_ranks(self, parts):
        return tuple(each.dimensions[0] for each in parts.values())[:-1], (1,)

    def ranks(self, numbers):
        return (1,)

    def method(self, problem, context, given):
        return Method("averaging the slices", partial(fit_means, problem.options.step, context.stopping))

    def panels(self, model):
        return [lambda axes, effect=effect: axes.plot(effect) for effect in model.numbers.effects]
