"""Finding the bytes of a remote HDF5 file that hold a box of a dataset, so that they can be downloaded at once."""

from collections.abc import Iterable
from itertools import product
from typing import Any

from arraydb_storage import Box, Page
from arraydb_storage.grid import Key, chunks_along

from ..files.row_major import DenseFile
from ..files.source import Source
from .library_lock import Opener


class StoredRanges:
    def __init__(self, source: Source, opened: Opener, dataset: Any) -> None:
        self._source, self._opened, self._name = source, opened, dataset.name
        self._shape, self._chunks = dataset.shape, dataset.chunks
        offset = None if dataset.chunks or dataset.dtype.hasobject else dataset.id.get_offset()
        self._contiguous = None if offset is None else DenseFile(offset, dataset.shape, dataset.dtype)
        self._spans: dict[Key, tuple[int, int]] = {}

    def downloads(self, box: Box) -> Iterable[Page]:
        if not self._chunks:
            return self._source.downloads(self._contiguous.spans(box) if self._contiguous else ())
        keys = list(product(*chunks_along(box, self._shape, self._chunks)))
        if unknown := [key for key in keys if key not in self._spans]:
            with self._opened() as file:
                dataset = file[self._name]
                for key in unknown:
                    corner = tuple(number * side for number, side in zip(key, self._chunks, strict=True))
                    found = dataset.id.get_chunk_info_by_coord(corner)
                    self._spans[key] = found.byte_offset, found.size  # A chunk that was never written has no size.
        return self._source.downloads(span for key in keys if (span := self._spans[key])[1])
