"""What operators need to know of the memory that their chunks lie in."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from arraydb_storage.grid import CHUNK_CELLS
from arraydb_storage.schema.values import Values


class Device:
    """This class is the processor with its main memory, between which nothing has to move."""

    arrays: Any = np
    """The namespace that makes arrays here."""
    block_cells = CHUNK_CELLS
    """The size of a block that keeps it busy."""

    def put(self, values: Values, dtype: DTypeLike | None = None) -> Values:
        """`values` on this device. They are copied only if they have to be."""
        moved: Values = self.arrays.asarray(values, dtype)
        return moved

    def get(self, values: Values) -> Values:
        """This device's `values` in main memory."""
        return values


CPU = Device()
