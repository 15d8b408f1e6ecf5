"""The device on which chunks are multiplied. The default is the CPU; `Cuda` is the other."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from arraydb_storage.grid import CHUNK_CELLS, Shape
from arraydb_storage.schema.values import Values

from . import scratch


class Device:
    """The CPU with main memory, where nothing has to be moved."""

    name = "cpu"
    arrays: Any = np
    """The module that creates arrays on this device: NumPy or CuPy."""
    block_cells = CHUNK_CELLS
    """The number of cells in a block that is large enough to keep the device busy."""

    def put(self, values: Values, dtype: DTypeLike | None = None) -> Values:
        """`values` on this device. They are copied only if they have to be."""
        moved: Values = self.arrays.asarray(values, dtype)
        return moved

    def scratch(self, shape: Shape, dtype: DTypeLike) -> Values:
        """An uninitialised temporary array on this device."""
        return scratch.empty(shape, dtype)

    def get(self, values: Values) -> Values:
        """This device's `values` in main memory."""
        return values


CPU = Device()
