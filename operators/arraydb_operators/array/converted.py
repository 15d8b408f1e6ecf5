"""An array seen in a floating-point type."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from arraydb_storage import Box, Grid, Page
from arraydb_storage.values import Values

from ..chunked import ChunkedArray, Modes
from ..run import Run


class Converted(ChunkedArray):
    def __init__(self, source: ChunkedArray, dtype: np.dtype[Any]) -> None:
        self._source, self.shape, self.dtype = source, source.shape, dtype

    @contextmanager
    def lend(self, box: Box, run: Run) -> Iterator[Values]:
        with self._source.lend(box, run) as values:
            yield values.astype(self.dtype, copy=False)

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        return self._source.grid(run, summed)

    def footprint(self, cells: int, run: Run) -> int:
        return self._source.footprint(cells, run) + cells * self.dtype.itemsize

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._source.pages(box, run)
