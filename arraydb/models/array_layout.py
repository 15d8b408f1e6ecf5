"""How an array lies in memory or on disk, such as its chunks and its sparsity, for predicting the cost of a pass."""

from dataclasses import dataclass, replace
from math import prod

from arraydb_operators.arrays.chunked import SMALL_CELLS, Modes
from arraydb_operators.arrays.in_memory import strided_grid
from arraydb_storage.grid import CHUNK_CELLS, Shape

READ_NANOSECONDS = 0.15
"""Per byte that misses the pool: between the system's cache and a fast disk."""


@dataclass(frozen=True)
class Layout:
    shape: Shape
    itemsize: int
    chunks: Shape | None = None
    """`None` for one block of memory."""
    fortran: bool = False
    missed: float = 0.0
    """The share of each pass that comes from the disk."""
    nonzeros: int | None = None
    """For a sparse tensor, the most that it has."""

    @property
    def cells(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        if self.nonzeros is not None:
            return self.nonzeros * len(self.shape) * 8 * len(self.shape)  # It is kept sorted for each mode.
        return self.cells * self.itemsize

    def under(self, memory: int) -> "Layout":
        """With `memory` bytes for the pool, of which forward replacement keeps most filled from pass to pass."""
        cached = memory * 3 // 4
        paged = self.chunks or self.nonzeros
        return replace(self, missed=1 - cached / self.nbytes if paged and self.nbytes > cached else 0.0)

    def chunk(self, summed: Modes) -> Shape:
        if self.chunks is not None:
            return self.chunks
        if self.cells <= SMALL_CELLS:
            return self.shape
        strides = tuple(mode if self.fortran else len(self.shape) - mode for mode in range(len(self.shape)))
        return strided_grid(self.shape, strides, summed, CHUNK_CELLS).largest

    @property
    def read_nanoseconds(self) -> float:
        return self.nbytes * self.missed * READ_NANOSECONDS
