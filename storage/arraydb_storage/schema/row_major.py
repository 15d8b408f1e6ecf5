"""Numbering the cells of a chunk in row-major order, and finding cells in a box."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ..grid import Box, shape_of
from .block import Block
from .values import Values


class RowMajor:
    """Converts between positions in the array, and offsets from the corner of a `box` that has no steps."""

    def __init__(self, box: Box) -> None:
        self.box, self.shape = box, shape_of(box)
        self.cells = prod(self.shape)
        self._strides = [prod(self.shape[axis + 1 :]) for axis in range(len(box))]

    def ends(self, box: Box) -> tuple[int, int]:
        """The offsets of the first and the last cell of a box."""
        first = last = 0
        for span, own, stride in zip(box, self.box, self._strides, strict=True):
            first += (span[0] - own.start) * stride
            last += (span[-1] - own.start) * stride
        return first, last

    def offsets(self, block: Block) -> Values:
        """Return the offsets of a block's cells that are not empty."""
        total = np.zeros(block.shape, np.int64)
        for axis, (own, stride) in enumerate(zip(self.box, self._strides, strict=True)):
            total += (block.positions(axis).astype(np.int64, copy=False) - own.start) * stride
        return total.reshape(-1) if block.present is None else total[np.broadcast_to(block.present, block.shape)]

    def positions(self, offsets: Values) -> tuple[Values, ...]:
        rest, found = offsets.astype(np.int64), []
        for own, stride in zip(self.box, self._strides, strict=True):
            along = rest // stride
            rest -= along * stride
            along += own.start
            found.append(along)
        return tuple(found)

    def run(self, offset: int, cells: int) -> Box:
        """The largest box of at most `cells` consecutive cells that begins at `offset`."""
        spans = []
        for own, stride in zip(self.box, self._strides, strict=True):
            along, offset = divmod(offset, stride)
            spans.append(own[along : along + (1 if offset else max(1, cells // stride))])
        return tuple(spans)


def inside(positions: Sequence[Values], box: Box, known: Box) -> Values | None:
    """Return a mask of the cells that lie in `box`, given that all lie in `known`.

    Return `None` if all of them must.
    """
    found = None
    for along, span, outer in zip(positions, box, known, strict=True):
        if span != outer:
            hit = (along >= span[0]) & (along <= span[-1])
            if span.step > 1:
                hit &= (along - span.start) % span.step == 0
            found = hit if found is None else found & hit
    return found


def index_of(cells: Sequence[range | Values], box: Box) -> tuple[Any, ...]:
    """Where a sub-box, or listed cells, lie among the values of `box`. A sub-box gives a view, even of one cell."""
    index: list[Any] = []
    for along, span in zip(cells, box, strict=True):
        if isinstance(along, range):
            first, last = (along[0] - span.start) // span.step, (along[-1] - span.start) // span.step
            index.append(slice(first, last + 1, max(1, along.step // span.step)))
        else:
            index.append((along - span.start) // span.step)
    return (*index, ...)
