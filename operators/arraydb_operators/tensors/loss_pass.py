"""`LossPass`, the interface through which generalised CP reads a tensor's observed cells with their weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import DataError
from arraydb_storage.schema.values import Values

from ..kernels.losses.formulas import Formula
from ..runtime.run import Run

Exposure = Callable[[Sequence[Values], Run], list[Values]]
"""For some factors, the MTTKRPs of the tensor that holds the weight of every cell, listed or not."""


class Domain(NamedTuple):
    """The values that a loss accepts."""

    excludes: Callable[[Values], Values]
    """It is false for NaN."""
    rule: str


class Totals(NamedTuple):
    weight: float
    data: float
    """The weighted sum of the values."""
    least: float
    """The least value above 0."""

    @classmethod
    def of(
        cls, values: Values, weights: Values | None, domain: Domain, cell_at: Callable[[int], Iterable[Any]]
    ) -> "Totals":
        """Check and add up some cells. `cell_at` locates a value for an error."""
        if (excluded := domain.excludes(values)).any():
            cell, value = list(map(int, cell_at(at := int(excluded.argmax())))), float(values.flat[at])
            raise DataError(f"the cell at {cell} is {value:g}, but {domain.rule}")
        least = float(values.min())
        known = True if least == least else values == values
        if not least > 0:
            least = float(np.where(values > 0, values, np.inf).min())
        if weights is None:
            count = values.size if known is True else np.count_nonzero(known)
            return cls(float(count), float(values.sum(dtype=float, where=known)), least)
        return cls(float(weights.sum(where=known)), float((weights * values).sum(where=known)), least)

    @classmethod
    def merged(cls, parts: Sequence["Totals"]) -> "Totals":
        least = min((each.least for each in parts), default=np.inf)
        return cls(sum(each.weight for each in parts), sum(each.data for each in parts), least)


class Sample(NamedTuple):
    positions: list[Values]
    values: Values


class LossPass(ABC):
    is_listed: bool
    """Whether it goes through a list of cells, and not through whole chunks."""
    visited: int
    """How many cells a pass visits."""
    exposure: Exposure | None = None
    """It is set if the cells that a pass does not visit are zeros."""

    @abstractmethod
    def sums(
        self, formula: Formula, parameter: float, factors: Sequence[Values], against: Sequence[Values], run: Run
    ) -> tuple[float, list[Values]]:
        """The weighted deviance of the CP model `factors`, and the MTTKRPs of its weighted derivative with `against`.

        With the slope and the factors themselves, these MTTKRPs are the gradient.
        """

    @abstractmethod
    def totals(self, domain: Domain, run: Run) -> Totals:
        """Raises an error that names the cell if one lies outside the domain."""

    @abstractmethod
    def sample(self, count: int, random: "np.random.Generator", run: Run) -> Sample:
        """About so many random cells, less those that are holes."""

    def nanoseconds(self, rank: int) -> float:
        return pass_nanoseconds(self.visited, rank, is_listed=self.is_listed)


def pass_nanoseconds(cells: int, rank: int, *, is_listed: bool) -> float:
    """The predicted time of a pass for the gradient."""
    return 50_000 + cells * ((3 + 0.25 * rank) if is_listed else (0.4 + 0.04 * rank))
