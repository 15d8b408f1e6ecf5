"""Lowering a vector's `Costs` plus a multiple of its roughness, as a part of a kernel.

A projected gradient step finds which entries are zero, and which are level with their neighbours. A Newton step then
solves for the rest, in a system with five diagonals, so that a strong penalty does not slow the fit down.
"""

from collections.abc import Callable
from itertools import combinations

from ...compiler import Array, Value, Variable, constant, loop, maximum, minimum, repeat_while, select, when
from .differences import MOST_CURVATURE
from .unimodal_regression import Costs

SMOOTHING_ROWS = 10
"""The rows of work space that `Smoother` needs. Each is two entries longer than the vector."""
_STENCIL = (1, -2, 1)
_SHORTEST_STEP = 1e-4


class Smoother:
    def __init__(self, costs: Costs, strength: Value, length: Value, work: Array) -> None:
        self._costs, self._strength, self._length = costs, strength, length
        rows = [work.part(row) for row in range(SMOOTHING_ROWS)]
        self._slope, self._trial, self._groups, self._is_held, self._step, self._reciprocals, *rest = rows
        self._direction, *self._bands = rest

    def solve(self, vector: Array) -> None:
        """The exact solution, for costs without a threshold or a bound."""
        self._fill_direction(vector, holds_zeros=None, pools=False)
        for at in loop(self._length):
            vector[at] = vector[at] + self._direction[at]

    def improve(self, vector: Array, fill_best: Callable[[Array, Costs], None], *, pools: bool) -> None:
        """One step. `fill_best` finds the best allowed vector without roughness, and `pools` if that has one peak."""
        costs, bound, slope = self._costs, MOST_CURVATURE * self._strength, self._slope
        self._fill_slope(vector)
        for at in loop(self._length):
            slope[at] = costs.pull(at) + bound * vector[at] - slope[at]
        fill_best(vector, costs._replace(curvature=lambda at: costs.curvature(at) + bound, pull=slope.__getitem__))
        self._fill_direction(vector, holds_zeros=(costs.lowest == 0) | (costs.threshold > 0), pools=pools)

        before, share = self._cost(vector), Variable(1.0)

        def moved(at: Value) -> Value:
            entry = vector[at] + share * self._direction[at]
            return select((entry * vector[at] < 0) & (costs.threshold > 0), 0.0, entry)

        for _ in repeat_while(lambda: share > _SHORTEST_STEP):  # noqa: B023
            fill_best(self._trial, Costs(lambda _: constant(1.0), moved, 0.0, costs.lowest))
            share *= 0.5
            with when(self._cost(self._trial) <= before + 1e-14 * abs(before)):
                share.set(0.0)
                for at in loop(self._length):
                    vector[at] = self._trial[at]

    def _cost(self, vector: Array) -> Value:
        costs, total = self._costs, Variable(0.0)
        for at in loop(self._length):
            entry = vector[at]
            total += entry * (costs.curvature(at) * entry - 2 * costs.pull(at)) + 2 * costs.threshold * abs(entry)
        for at in loop(self._length - 2):
            bend = _bend(vector, at)
            total += self._strength * bend * bend
        return total.get()

    def _fill_slope(self, vector: Array) -> None:
        """Half the gradient of the penalty on the roughness."""
        earlier, previous = Variable(0.0), Variable(0.0)
        for at in loop(self._length):
            bend = Variable(0.0)
            with when(at < self._length - 2):
                bend.set(_bend(vector, at))
            self._slope[at] = self._strength * (earlier - 2 * previous + bend)
            earlier.set(previous)
            previous.set(bend)

    def _fill_direction(self, vector: Array, holds_zeros: Value | None, pools: bool) -> None:
        """Newton's step. Each group of level neighbours is one unknown, and the groups are numbered from 2."""
        costs, groups, step, bands, last = self._costs, self._groups, self._step, self._bands, Variable(1)
        self._fill_slope(vector)
        for at in loop(self._length + 2):
            for row in (step, self._reciprocals, self._is_held, *bands):
                row[at] = 0.0
        for at in loop(self._length):
            entry = vector[at]
            last += ((at == 0) | (entry != vector[maximum(at - 1, 0)])).astype(int) if pools else 1
            groups[at] = last
            if holds_zeros is not None:
                self._is_held[last] = holds_zeros & (entry == 0)
            pull = costs.pull(at) - select(entry < 0, -1.0, 1.0) * costs.threshold
            step[last] = step[last] + (pull - costs.curvature(at) * entry - self._slope[at])
            bands[0][last] = bands[0][last] + costs.curvature(at)
        for at in loop(self._length - 2):
            self._add_bend([groups[at + offset].astype(int) for offset in range(3)])
        self._solve_banded(last.get())
        for at in loop(self._length):
            self._direction[at] = step[groups[at].astype(int)]

    def _add_bend(self, groups: list[Value]) -> None:
        """Add the square of one second difference to the matrix, given the groups of its three entries."""
        terms, (diagonal, near, far) = list(zip(groups, _STENCIL, strict=True)), self._bands
        with when(groups[0] != groups[2]):  # Otherwise it stays 0.
            for group, factor in terms:
                diagonal[group] = diagonal[group] + factor**2 * self._strength
            for (first, one), (second, other) in combinations(terms, 2):
                for distance, band, times in ((0, diagonal, 2), (1, near, 1), (2, far, 1)):
                    with when(second - first == distance):
                        band[second] = band[second] + times * one * other * self._strength

    def _solve_banded(self, last: Value) -> None:
        """By L D L', in place. A group that is held, or that nothing determines, gets an infinite pivot."""
        step, reciprocals, (diagonal, near, far) = self._step, self._reciprocals, self._bands
        for at in loop(2, last + 1):
            coupling = near[at] - far[at] * near[at - 1]
            far_factor, near_factor = far[at] * reciprocals[at - 2], coupling * reciprocals[at - 1]
            pivot = diagonal[at] - far_factor * far[at] - near_factor * coupling
            reciprocals[at] = select((self._is_held[at] == 0) & (pivot > 1e-14 * diagonal[at]), 1 / pivot, 0.0)
            near[at], far[at] = near_factor, far_factor
            step[at] = step[at] - near_factor * step[at - 1] - far_factor * step[at - 2]
        following, later = Variable(0.0), Variable(0.0)
        for at in loop(last, 1, -1):
            known = near[minimum(at + 1, last)] * following + far[minimum(at + 2, last)] * later
            later.set(following)
            step[at] = following.set(step[at] * reciprocals[at] - known)


def _bend(vector: Array, at: Value) -> Value:
    return vector[at] - 2 * vector[at + 1] + vector[at + 2]
