"""The best vector under a cost for each entry, as a part of a kernel: entry by entry, or with a single peak.

The cost of the entry x is curvature * x^2 - 2 * pull * x + 2 * threshold * |x|, and x is at least `lowest`.
"""

from collections.abc import Callable
from typing import NamedTuple

from ...compiler import Array, Operand, Value, Variable, loop, maximum, repeat_while, select, when

POOL_ROWS = 10
"""The rows of work space that `fill_unimodal` needs. Each is one entry longer than the vector."""


class Costs(NamedTuple):
    curvature: Callable[[Value], Value]
    """By position, like `pull`. It is above 0."""
    pull: Callable[[Value], Value]
    threshold: Operand
    lowest: Value

    def best(self, curvature: Value, pull: Value, count: Operand = 1.0) -> Value:
        """The best common value of `count` entries, given the sums of their curvatures and pulls."""
        size = maximum(abs(pull) - count * self.threshold, 0.0) / curvature
        return maximum(select(pull < 0, 0.0 - size, size), self.lowest)


def fill_entries(out: Array, costs: Costs, length: Value, work: Array) -> None:
    for at in loop(length):
        out[at] = costs.best(costs.curvature(at), costs.pull(at))


def fill_unimodal(out: Array, costs: Costs, length: Value, work: Array) -> None:
    """Exact in linear time, by prefix isotonic regression (Stout, 2008).

    A unimodal vector is a rising part followed by a falling one. The best rising part of every length, from each end,
    comes from one pass that pools adjacent violators.
    """

    def position(side: Value, nth: Value) -> Value:
        return select(side == 0, nth, length - 1 - nth)

    def pools(side: Value) -> list[Array]:
        """For each length: the sums, the size and the value of the last pool, and how far the part lowers the cost."""
        return [work.part(side * (POOL_ROWS // 2) + row) for row in range(POOL_ROWS // 2)]

    for side in loop(2):
        curvatures, pulls, sizes, values, gains = pools(side)
        values[0], gains[0] = float("-inf"), 0.0
        for nth in loop(length):
            at, before, size = position(side, nth), Variable(nth), Variable(1.0)
            curvature, pull = Variable(costs.curvature(at)), Variable(costs.pull(at))
            value = Variable(costs.best(curvature, pull))
            for _ in repeat_while(lambda: values[before] > value):  # noqa: B023
                curvature += curvatures[before]
                pull += pulls[before]
                size += sizes[before]
                before -= sizes[before].astype(int)
                value.set(costs.best(curvature, pull, size))
            curvatures[nth + 1], pulls[nth + 1], sizes[nth + 1], values[nth + 1] = curvature, pull, size, value
            gains[nth + 1] = gains[before] + curvature * value * value

    rising, most = Variable(0), Variable(-1.0)
    for split in loop(length + 1):
        with when((gain := work[POOL_ROWS // 2 - 1, split] + work[POOL_ROWS - 1, length - split]) > most):
            rising.set(split)
            most.set(gain)

    for side in loop(2):
        *_, sizes, values, _ = pools(side)
        stop = Variable(select(side == 0, rising, length - rising))
        for _ in repeat_while(lambda: stop > 0):  # noqa: B023
            first = stop - sizes[stop].astype(int)
            for nth in loop(first, stop):
                out[position(side, nth)] = values[stop]
            stop.set(first)
