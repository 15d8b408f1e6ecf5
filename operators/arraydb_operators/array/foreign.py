"""Another library's array, such as Zarr's, h5py's, xarray's or Dask's, read a box at a time."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from arraydb_storage import Box, DataError
from arraydb_storage.grid import shape_of, slices
from arraydb_storage.schema import type_name
from arraydb_storage.values import Values, cast_exactly

from ..chunked import ChunkedArray
from ..run import Run


class ForeignArray(ChunkedArray):
    def __init__(self, source: Any) -> None:
        self._source = source
        try:
            self.shape, self.dtype = tuple(map(int, source.shape)), np.dtype(type_name(source.dtype))
        except (TypeError, ValueError) as error:
            raise DataError(f"a {type(source).__name__} cannot be read as an array: {error}") from error

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        piece = self._source[slices(box)]
        values = np.where(piece.mask, np.nan, piece.data) if np.ma.is_masked(piece) else np.asarray(piece)
        if values.shape != shape_of(box):
            raise DataError(f"a {type(self._source).__name__} cannot be read as an array; convert it to NumPy first")
        return nullcontext(cast_exactly(values, self.dtype))

    def footprint(self, cells: int, run: Run) -> int:
        return 2 * cells * self.dtype.itemsize
