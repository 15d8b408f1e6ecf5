"""Double-double arithmetic (Dekker, 1971): about 30 digits, from pairs of float64."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from arraydb_storage.schema.values import Values


@dataclass(frozen=True)
class Doubled:
    """A number held as the unevaluated sum of two arrays. It has only the part of NumPy's interface that models use."""

    high: Values
    low: Values

    @classmethod
    def of(cls, values: Values) -> "Doubled":
        return cls(values, np.zeros_like(values))

    def __getitem__(self, index: Any) -> "Doubled":
        return Doubled(self.high[index], self.low[index])

    def __float__(self) -> float:
        return float(self.high + self.low)

    def __add__(self, other: "Doubled") -> "Doubled":
        total = self.high + other.high
        taken = total - self.high
        return Doubled(total, (self.high - (total - taken)) + (other.high - taken) + (self.low + other.low))

    def __sub__(self, other: "Doubled") -> "Doubled":
        return self + Doubled(-other.high, -other.low)

    def __mul__(self, other: "Doubled") -> "Doubled":
        (upper, lower), (other_upper, other_lower) = _halves(self.high), _halves(other.high)
        product = self.high * other.high
        lost = (upper * other_upper - product) + upper * other_lower + lower * other_upper + lower * other_lower
        return Doubled(product, lost + (self.high * other.low + self.low * (other.high + other.low)))

    def swapaxes(self, first: int, second: int) -> "Doubled":
        return Doubled(self.high.swapaxes(first, second), self.low.swapaxes(first, second))

    def sum(self, axis: int) -> "Doubled":
        """Sum along an axis by adding in pairs."""
        rest, odd = Doubled(np.moveaxis(self.high, axis, 0), np.moveaxis(self.low, axis, 0)), []
        while (count := len(rest.high)) > 1:
            odd += [rest[-1]] * (count % 2)
            rest = rest[: count // 2] + rest[count // 2 : count // 2 * 2]
        return sum(odd, rest[0])


def _halves(values: Values) -> tuple[Values, Values]:
    """Split each value into two parts of at most 26 bits, whose products are therefore exact."""
    scaled = values * (2.0**27 + 1)
    upper = scaled - (scaled - values)
    return upper, values - upper
