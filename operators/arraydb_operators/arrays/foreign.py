"""Another library's array, such as Zarr's, h5py's, xarray's or Dask's, read a box at a time."""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate, islice
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Box, DataError, Error, Grid, Page
from arraydb_storage.grid import CHUNK_CELLS, Key, Shape, shape_of, slices
from arraydb_storage.schema.definition import type_name
from arraydb_storage.schema.values import Values, cast_exactly

from ..runtime.run import Run
from .chunked import ChunkedArray, Modes


class ForeignArray(ChunkedArray):
    """The source has a `shape`, a `dtype` and NumPy's slicing. If it has `chunks`, it decodes each one whole.

    `downloads` says what a remote source must fetch for a box, so that this can be read ahead.
    """

    def __init__(self, source: Any, downloads: Callable[[Box], Iterable[Page]] | None = None) -> None:
        self._source, self._downloads = source, downloads
        try:
            self.shape, self.dtype = tuple(map(int, source.shape)), np.dtype(type_name(source.dtype))
        except DataError:
            raise
        except (TypeError, ValueError) as error:
            raise DataError(f"a {type(source).__name__} cannot be read as an array: {error}") from error
        self._chunks = _own_grid(self.shape, getattr(source, "chunks", None))
        self.chunk_cells = prod(self._chunks.largest) if self._chunks else 0
        self._kept: tuple[Key, Values] | None = None
        self._keeping = threading.Lock()

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        if not prod(shape_of(box)):
            return nullcontext(np.empty(shape_of(box), self.dtype))
        if self._downloads:
            run.reservation.prefetch(self._downloads(box))
        if self._chunks and self.chunk_cells > run.chunk_cells:
            # Such a chunk is lent in parts, and would otherwise be decoded again for each.
            (key, in_chunk, _), *others = islice(self._chunks.overlaps(box), 2)
            if not others:
                with self._keeping:
                    if self._kept is None or self._kept[0] != key:
                        self._kept = None
                        self._kept = key, self._fetch(self._chunks.box(key))
                    return nullcontext(self._kept[1][in_chunk].copy())
        return nullcontext(self._fetch(box))

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._downloads(box) if self._downloads else ()

    def _fetch(self, box: Box) -> Values:
        try:
            piece = self._source[slices(box)]
            piece = piece.compute() if hasattr(piece, "dask") else piece  # np.asarray would drop its mask.
        except Error:
            raise
        except (OSError, RuntimeError) as error:
            raise DataError(f"a {type(self._source).__name__} cannot be read; is its file open? ({error})") from error
        values = np.where(piece.mask, np.nan, piece.data) if np.ma.is_masked(piece) else np.asarray(piece)
        if values.shape != shape_of(box):
            raise DataError(f"a {type(self._source).__name__} cannot be read as an array; convert it to NumPy first")
        return cast_exactly(values, self.dtype)

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        cells = min(CHUNK_CELLS, max(1, run.chunk_cells // 2))
        if self._chunks is None:
            return Grid.single(self.shape).refine(cells)
        return self._chunks.coarsen(cells // 2).refine(run.chunk_cells)

    def footprint(self, cells: int, run: Run) -> int:
        chunk_bytes = min(self.chunk_cells * self.dtype.itemsize, run.reservation.pool.capacity // 4)
        return 2 * cells * self.dtype.itemsize + chunk_bytes


def _own_grid(shape: Shape, chunks: Any) -> Grid | None:
    """Dask lists the length of every chunk; the others give one length for each dimension."""
    if not isinstance(chunks, tuple | list) or len(chunks) != len(shape) or not shape or not prod(shape):
        return None
    if isinstance(chunks[0], tuple):
        return Grid(tuple(tuple(sorted({0, *map(int, accumulate(sides))})) for sides in chunks))
    return Grid.regular(shape, [int(side) for side in chunks])
