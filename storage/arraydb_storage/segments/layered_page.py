"""Reading a chunk that has layers, by painting them over its first values as the buffer pool loads it."""

from typing import NamedTuple

import numpy as np

from ..grid import Box, clip, shape_of
from ..schema.row_major import RowMajor, index_of, inside
from ..schema.values import Values
from .index_entry import Layer
from .segment import SegmentFolder
from .stream import Stream, StreamPage


class LayeredPage(NamedTuple):
    """One attribute's values in a box of consecutive cells of a chunk. Positions count from the chunk's corner."""

    folder: SegmentFolder
    layers: tuple[Layer, ...]
    attribute: int
    box: Box
    nbytes: int

    def load(self, frame: Values) -> int:
        if self.folder.is_remote:
            self.prefetch()
        out = frame.view(f"u{self.layers[0].values[self.attribute].width}").reshape(shape_of(self.box))
        count = 0
        for layer in self.layers:
            if all(part := clip(self.box, layer.box)):
                values, nbytes = self._read(layer, layer.values[self.attribute], *self._rows(layer, part))
                count += nbytes
                if layer.cells is None:
                    out[index_of(part, self.box)] = values.reshape(shape_of(part))
                    continue
                offsets, nbytes = self._read(layer, layer.cells, 0, len(values))
                count += nbytes
                positions = RowMajor(layer.box).positions(offsets)
                wanted = slice(None) if (mask := inside(positions, part, layer.box)) is None else mask
                out[index_of([each[wanted] for each in positions], self.box)] = values[wanted]
        return count

    def prefetch(self) -> None:
        for layer in self.layers:
            if all(part := clip(self.box, layer.box)):
                self._page(layer, layer.values[self.attribute], *self._rows(layer, part)).prefetch()

    def _rows(self, layer: Layer, part: Box) -> tuple[int, int]:
        """What a run of consecutive cells has of a dense layer is a run of that layer too."""
        if layer.cells:
            return 0, layer.count
        first, last = RowMajor(layer.box).ends(part)
        return first, last + 1

    def _page(self, layer: Layer, stream: Stream, start: int, stop: int) -> StreamPage:
        return StreamPage.covering(
            self.folder.segment(layer.segment), stream, start * stream.width, stop * stream.width
        )

    def _read(self, layer: Layer, stream: Stream, start: int, stop: int) -> tuple[Values, int]:
        page = self._page(layer, stream, start, stop)
        count = page.load(data := np.empty(page.nbytes, np.uint8))
        return data[start * stream.width - page.start :].view(f"<u{stream.width}")[: stop - start], count
