"""A vectorised search for the chunks that a box meets, among the few chunks that a mostly empty array has."""

from collections.abc import Iterable

import numpy as np

from ..grid import Box, Key, Shape, chunk_box, clip


class KeyTable:
    def __init__(self, keys: Iterable[Key], shape: Shape, chunks: Shape) -> None:
        self._keys, self._shape, self._chunks = list(keys), shape, chunks
        self._columns = np.array(self._keys, np.int64).reshape(len(self._keys), len(shape)).T.copy()

    def meeting(self, box: Box) -> list[Key]:
        """Return the keys of the chunks that a non-empty box meets, in their original order."""
        inside = np.ones(len(self._keys), bool)
        for numbers, span, side in zip(self._columns, box, self._chunks, strict=True):
            inside &= (numbers >= span[0] // side) & (numbers <= span[-1] // side)
        found = [self._keys[at] for at in np.flatnonzero(inside).tolist()]
        if all(span.step == 1 for span in box):
            return found
        return [key for key in found if all(clip(box, chunk_box(key, self._shape, self._chunks)))]
