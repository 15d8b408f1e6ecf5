"""A Tucker model: a core times one factor per mode."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from arraydb_storage.grid import Shape
from arraydb_storage.values import Values

from ..array.memory import MemoryArray
from ..chunked import ChunkedArray
from ..constraints import FREE, Constraints
from ..tensor.chain import chain_order
from ..tensor.ttm import lazy_chain


@dataclass(frozen=True)
class TuckerModel:
    core: Values
    factors: list[Values]
    """Transposed, R x I, as in `CpModel`."""

    @property
    def shape(self) -> Shape:
        return tuple(factor.shape[1] for factor in self.factors)

    @property
    def magnitude(self) -> float:
        return float(np.linalg.norm(self.core))

    @property
    def arrays(self) -> list[Values]:
        return [self.core, *self.factors]

    def astype(self, dtype: DTypeLike) -> "TuckerModel":
        return TuckerModel(self.core.astype(dtype), [factor.astype(dtype) for factor in self.factors])

    def canonical(self, constraints: Constraints = FREE) -> "TuckerModel":
        """The same model, with each basis vector's largest entry positive."""
        signs = [np.sign(factor[np.arange(len(factor)), np.abs(factor).argmax(axis=1)]) for factor in self.factors]
        core = self.core.copy()
        for sign in np.ix_(*signs):
            core *= sign
        return TuckerModel(core, [factor * sign[:, None] for factor, sign in zip(self.factors, signs, strict=True)])

    def reconstruction(self) -> ChunkedArray:
        order = chain_order(self.core.shape, dict(enumerate(self.shape)))
        return lazy_chain(MemoryArray(self.core), [(mode, self.factors[mode].T) for mode in order])
