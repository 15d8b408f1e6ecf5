"""The losses of generalised CP (Hong, Kolda and Duersch, 2020), as the kernels compute them for vectors of cells."""

from collections.abc import Callable
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from ...compiler import Value, fma, maximum, minimum, select, splat

_TINY = 1e-300


class Formula(NamedTuple):
    """What a pass computes of each cell. It is a constant of the kernel."""

    loss: str
    derivative: int = 1
    """1 for the slope, and 2 for the curvature."""


class _Terms(NamedTuple):
    deviance: Value
    """The loss, less that of a perfect model."""
    slope: Value
    curvature: Value
    """The second derivative or, where that may be negative or 0, a positive estimate of it."""


def _poisson(data: Value, model: Value, floor: Value) -> _Terms:
    inverse = 1 / (mean := model + floor)
    ratio = data * inverse
    return _Terms(fma(data, logarithm(maximum(ratio, _TINY)), mean - data), 1 - ratio, ratio * inverse)


def _bernoulli(data: Value, model: Value, floor: Value) -> _Terms:
    """The model gives the odds of a 1."""
    odds = model + floor
    outcome = select(data > 0, odds, 1.0)
    inverse = 1 / (outcome * (1 + odds))
    slope = select(data > 0, -inverse, inverse)
    return _Terms(logarithm((1 + odds) * ((1 + odds) * inverse)), slope, slope * slope)


def _gamma(data: Value, model: Value, floor: Value) -> _Terms:
    inverse = 1 / (model + floor)
    ratio = data * inverse
    return _Terms(ratio - 1 - logarithm(maximum(ratio, _TINY)), inverse * (1 - ratio), inverse * inverse)


def _huber(data: Value, model: Value, delta: Value) -> _Terms:
    error = model - data
    clipped = minimum(maximum(error, -delta), delta)
    return _Terms(clipped * (2 * error - clipped), 2 * clipped, 2 * minimum(delta / abs(error), 1.0))


_LOSSES: dict[str, Callable[[Value, Value, Value], _Terms]] = {
    "poisson": _poisson,
    "bernoulli": _bernoulli,
    "gamma": _gamma,
    "huber": _huber,
}


def cell_terms(formula: Formula, data: Value, model: Value, parameter: Value, counts: Value) -> tuple[Value, Value]:
    """The deviance and the derivative of each cell. Both are 0 in a hole, and in the lanes that `counts` leaves out.

    `parameter` is Huber's delta. The other losses add it to the model, to keep their logarithms finite.
    """
    terms, counts = _LOSSES[formula.loss](data, model, parameter), counts & (data == data)
    return select(counts, terms[0], 0.0), select(counts, terms[formula.derivative], 0.0)


def logarithm(positive: Value) -> Value:
    """The natural logarithm of a vector of normal numbers, to a relative error of 1e-15. LLVM has none for vectors.

    A number is split into a power of two and a part near 1, whose logarithm is the series of 2 artanh.
    """
    assert positive.lanes
    bits, below = positive.view(np.int64), int(np.float64(sqrt(0.5)).view(np.int64))
    exponent = (bits - splat(below, positive.lanes, np.int64)) >> 52
    part = (bits - (exponent << 52)).view(np.float64)
    ratio = (part - 1) / (part + 1)
    square, series = ratio * ratio, splat(2 / 17, positive.lanes, np.float64)
    for power in range(15, 0, -2):
        series = fma(series, square, 2 / power)
    return fma(exponent.astype(np.int32).astype(np.float64), log(2), ratio * series)
