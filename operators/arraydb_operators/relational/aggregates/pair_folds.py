"""Aggregates of two arguments. A cell counts only if neither is NULL there."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import Vector
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from ...expressions.nodes import Mask, both, known, with_nulls
from ...kernels.folds.tracing import as_values
from ...runtime import scratch
from .folds import COUNT, SUM, Comoments, Extreme, Fold, RunningTotal, State, count
from .groups import Groups

_EXTREMES = tuple(RunningTotal(function, np.dtype(np.float64), np.nan) for function in (np.fmin, np.fmax))


def _both_known(vectors: Sequence[Vector], present: Mask) -> Mask:
    return both(present, *(known(vector.nulls()) for vector in vectors))


class Moments(NamedTuple):
    """The count, the means, and the sums of products of deviations, of the pairs (y, x)."""

    n: Values
    mean_y: Values
    mean_x: Values
    yy: Values
    xx: Values
    xy: Values


class PairStatistic(Fold):
    """A formula of the moments of two columns of floats.

    Their extremes are kept too. They show that a column is constant, which a rounded mean would hide.
    """

    type = "float64"

    def __init__(self, formula: Callable[[Moments], Values]) -> None:
        self._formula, self._moments = formula, Comoments(2, [(0, 0), (1, 1), (0, 1)])
        self._split = len(self._moments.totals)
        self.totals = [*self._moments.totals, *_EXTREMES * 2]

    def start(self, groups: Groups, vectors: Sequence[Vector], present: Mask) -> State:
        counted = _both_known(vectors, present)
        extremes = [total.of(groups, vector.values, counted) for vector in vectors for total in _EXTREMES]
        return [*self._moments.start(groups, vectors, counted), *extremes]

    def merge(self, groups: Groups, state: State) -> State:
        extremes = (total.of(groups, each) for total, each in zip(_EXTREMES * 2, state[self._split :], strict=True))
        return [*self._moments.merge(groups, state[: self._split]), *extremes]

    def join(self, first: State, second: State, out: State) -> None:
        self._moments.join(first[: self._split], second[: self._split], out[: self._split])
        for at, total in enumerate(_EXTREMES * 2, self._split):
            total.function(first[at], second[at], out=out[at])

    def finish(self, state: State) -> Vector:
        n, mean_y, mean_x, yy, xx, xy, least_y, greatest_y, least_x, greatest_x = state
        y_varies, x_varies = least_y < greatest_y, least_x < greatest_x
        moments = Moments(n, mean_y, mean_x, yy * y_varies, xx * x_varies, xy * (x_varies & y_varies))
        return with_nulls(np.asarray(self._formula(moments), float), n == 0)


def _r_squared(m: Moments) -> Values:
    return np.where(m.xx == 0, np.nan, np.where(m.yy == 0, 1, np.square(_correlation(m))))


def _correlation(m: Moments) -> Values:
    return np.asarray(np.clip(m.xy / np.sqrt(m.xx) / np.sqrt(m.yy), -1, 1))


PAIR_STATISTICS: dict[str, Callable[[Moments], Values]] = {
    "corr": _correlation,
    "covar_pop": lambda m: m.xy / m.n,
    "covar_samp": lambda m: m.xy / (m.n - 1),
    "regr_slope": lambda m: m.xy / m.xx,
    "regr_intercept": lambda m: m.mean_y - m.xy / m.xx * m.mean_x,
    "regr_r2": _r_squared,
    "regr_avgx": lambda m: m.mean_x,
    "regr_avgy": lambda m: m.mean_y,
    "regr_sxx": lambda m: m.xx,
    "regr_syy": lambda m: m.yy,
    "regr_sxy": lambda m: m.xy,
}
"""Each is NULL where it would divide 0 by 0."""


class WeightedMean(Fold):
    """Of floats and their weights. The weight of a NULL does not count."""

    type, totals = "float64", (COUNT, SUM, SUM)

    def start(self, groups: Groups, vectors: Sequence[Vector], present: Mask) -> State:
        counted, (values, weights) = _both_known(vectors, present), (vector.values for vector in vectors)
        products = as_values(scratch.apply(np.multiply, values, weights))
        return count(groups, counted), SUM.of(groups, products, counted), SUM.of(groups, weights, counted)

    def finish(self, state: State) -> Vector:
        return with_nulls(np.asarray(state[1] / state[2]), state[0] == 0)


class ArgExtreme(Fold):
    """The first argument where the second is least or greatest. Among ties, it is the least first argument."""

    def __init__(self, type: Type, ranked: Type, largest: bool) -> None:
        self.type, self._picked, self._ranked = type, Extreme(type, False), Extreme(ranked, largest)
        self._best, self._least = self._ranked.totals[-1], self._picked.totals[-1]
        self.totals = COUNT, self._best, self._least

    def start(self, groups: Groups, vectors: Sequence[Vector], present: Mask) -> State:
        counted = _both_known(vectors, present)
        picked, ranked = vectors[0].values.view(self._least.dtype), vectors[1].values.view(self._best.dtype)
        return count(groups, counted), *self._chosen(groups, ranked, picked, counted)

    def merge(self, groups: Groups, state: State) -> State:
        return COUNT.of(groups, state[0]), *self._chosen(groups, state[1], state[2], state[0] > 0)

    def _chosen(self, groups: Groups, ranked: Values, picked: Values, counted: Mask) -> tuple[Values, Values]:
        best = self._best.of(groups, ranked, counted)
        return best, self._least.of(groups, picked, both(counted, as_values(ranked == groups.spread(best))))

    def join(self, first: State, second: State, out: State) -> None:
        best, blank = self._best.function(first[1], second[1]), np.asarray(self._least.identity, self._least.dtype)
        contenders: list[Any] = [np.where(state[1] == best, state[2], blank) for state in (first, second)]
        self._least.function(*contenders, out=out[2])
        np.add(first[0], second[0], out=out[0])
        out[1][...] = best

    def finish(self, state: State) -> Vector:
        return self._picked.finish([state[0], state[2]][-len(self._picked.totals) :])
