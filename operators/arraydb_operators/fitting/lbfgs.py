"""The memory of L-BFGS (Nocedal, 1980): the latest steps, from which it corrects a guess at the inverse Hessian."""

from collections import deque
from collections.abc import Callable

import numpy as np

from arraydb_storage.schema.values import Values


class StepMemory:
    def __init__(self, length: int) -> None:
        self._steps = deque[tuple[Values, Values, float]](maxlen=length)
        """Each step, how it changed the gradient, and the product of the two."""

    def __bool__(self) -> bool:
        return bool(self._steps)

    def add(self, step: Values, change: Values) -> None:
        """A step along which the objective does not curve upwards is left out."""
        if (product := float(np.vdot(step, change))) > 0:
            self._steps.append((step, change, product))

    def clear(self) -> None:
        self._steps.clear()

    def direction(self, downhill: Values, guess: Callable[[Values], Values]) -> Values:
        """The two-loop recursion. `guess` applies the guess at the inverse Hessian, whose scale is corrected too."""
        rest, shares = downhill.copy(), []
        for step, change, product in reversed(self._steps):
            shares.append(np.vdot(step, rest) / product)
            rest -= shares[-1] * change
        direction = guess(rest)
        if self._steps:
            _, change, product = self._steps[-1]
            direction *= product / (np.vdot(change, guess(change)) or 1)
        for (step, change, product), share in zip(self._steps, reversed(shares), strict=True):
            direction += (share - np.vdot(change, direction) / product) * step
        return direction
