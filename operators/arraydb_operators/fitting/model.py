"""`FittedModel`, the interface of a model's numbers, which convergence, checkpoints and restarts work with."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from arraydb_storage.schema.values import Values

from ..tensors.approximation import Approximation
from .constraints import FREE, Constraints

KnownSlices = Mapping[int, Values]
"""For some modes, which slices have an observed cell."""


class FittedModel(Approximation):
    """It may consist of any number of arrays, of any shapes."""

    @property
    @abstractmethod
    def arrays(self) -> list[Values]:
        """All the model's numbers, as a checkpoint stores them."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Sequence[Values]) -> Self:
        """The inverse of `arrays`."""

    def astype(self, dtype: DTypeLike) -> Self:
        return self.from_arrays([each.astype(dtype) for each in self.arrays])

    def canonical(self, constraints: Constraints = FREE) -> Self:
        """The same model, with the scale, sign and order of its parts in the form that users are given."""
        return self

    def agrees_with(self, other: Self, least: float = 0.9) -> bool:
        """Whether two starts found the same solution, in that the cosines between their parts exceed `least`."""
        return False

    @property
    def is_degenerate(self) -> bool:
        """Whether parts of the model largely cancel each other, which suggests a poor local optimum."""
        return False

    def summary(self) -> dict[str, Any]:
        """The family's own entries in the record of a fit."""
        return {}

    def zeroed_outside(self, known: KnownSlices) -> Self:
        """The model with 0 in the slices that no data determines, so that they do not affect its canonical form."""
        return self

    def nulled_outside(self, known: KnownSlices) -> Self:
        """The model with NULL in the slices that no data determines."""
        return self


def with_null_slices(factors: Sequence[Values], known: KnownSlices) -> list[Values]:
    """`nulled_outside` for the factors of a model that has one R x I factor for each mode."""
    return [np.where(known[mode], factor, np.nan) if mode in known else factor for mode, factor in enumerate(factors)]
