"""`Weights`, which multiply the loss of each cell of a tensor, and may be the same along some of its modes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arraydb_storage import LimitError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values
from arraydb_storage.system.sizes import format_size

from ..arrays.broadcast import Broadcast
from ..arrays.chunked import ChunkedArray, Modes
from ..arrays.in_memory import MemoryArray
from ..arrays.mapped import MappedArray
from ..runtime.run import Run


@dataclass(frozen=True)
class Weights:
    array: ChunkedArray
    """Finite float64 values of at least 0. It has only the modes along which the weights differ."""
    modes: Modes
    """Those modes of the tensor, ascending."""
    shape: Shape
    """The tensor's."""

    @classmethod
    def along(cls, mode: int, values: Values, shape: Shape, times: "Weights | None" = None) -> "Weights":
        """A weight for each slice of a mode, multiplied by some other weights."""
        own = cls(MemoryArray(values), (mode,), shape)
        if times is None:
            return own
        modes, product = (
            tuple(sorted({mode, *times.modes})),
            values.reshape(own.placed) * times.values.reshape(times.placed),
        )
        return cls(MemoryArray(product.reshape([shape[each] for each in modes])), modes, shape)

    @property
    def placed(self) -> Shape:
        """The array's shape, with a side of 1 for each mode that it lacks."""
        return tuple(side if mode in self.modes else 1 for mode, side in enumerate(self.shape))

    @property
    def everywhere(self) -> ChunkedArray:
        """The weight of each cell of the tensor."""
        return Broadcast(self.array, self.placed, self.shape)

    @property
    def is_held(self) -> bool:
        """Whether the weights lie in memory, so that `values` can give them."""
        return isinstance(self.array, MemoryArray)

    @property
    def values(self) -> Values:
        if not isinstance(self.array, MemoryArray):
            raise LimitError(
                f"this fit needs its weights in memory, and they take {format_size(self.array.nbytes)}; raise "
                "memory_limit, or give weights over fewer dimensions"
            )
        return self.array.values

    def root(self) -> "Weights":
        if self.is_held:
            return replace(self, array=MemoryArray(np.sqrt(self.values)))
        return replace(self, array=MappedArray(np.sqrt, self.array.dtype, self.array))

    def evenness(self, run: Run) -> float:
        """Kish's effective share of the weights that are above 0. It is 1 if those are equal."""
        parts: list[tuple[Any, ...]] = []
        self.array.scan(run, lambda _, own: parts.append((own.sum(), np.vdot(own, own), np.count_nonzero(own))))
        total, squares, count = np.sort(parts, axis=0).sum(0)
        return float(total / squares * total / count)

    def at(self, positions: Sequence[Values]) -> Values:
        """The weights of some cells, given their positions in each mode of the tensor."""
        return np.broadcast_to(self.values[tuple([positions[mode] for mode in self.modes])], positions[0].shape)
