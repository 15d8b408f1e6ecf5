"""How PCA sees an array as a matrix: some modes number the samples, and the others number the features."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..arrays.chunked import Modes, other_modes
from ..tensors.weights import Weights

SAMPLES, FEATURES = 0, 1
"""The two sides of the matrix. The side opposite `side` is `1 - side`."""
SideWeights = tuple[Values | None, Values | None]
"""The weight of each sample and of each feature. `None` means that all are 1."""


class Sides:
    """A vector over a side is flat. Its modes are in the order of the array's memory, so that few blocks are copied."""

    def __init__(self, shape: Shape, samples: Modes, fortran: bool = False) -> None:
        step = -1 if fortran else 1
        self.shape, self.modes = shape, (samples[::step], other_modes(len(shape), samples)[::step])
        self.shapes = [tuple([shape[mode] for mode in modes]) for modes in self.modes]
        self.lengths = [prod(each) for each in self.shapes]
        self._order = self.modes[SAMPLES] + self.modes[FEATURES]

    @property
    def shorter(self) -> int:
        return SAMPLES if self.lengths[SAMPLES] <= self.lengths[FEATURES] else FEATURES

    def matrix(self, block: Values) -> Values:
        """A block of the array, as samples x features."""
        return block.transpose(self._order).reshape(prod([block.shape[mode] for mode in self.modes[SAMPLES]]), -1)

    def part(self, vectors: Values, side: int, box: Box) -> Values:
        """The entries of one or more vectors that a block of the array meets."""
        return self._view(vectors, side, box).reshape(*vectors.shape[:-1], -1)

    def optional_part(self, vector: Values | None, side: int, box: Box) -> Values | None:
        return None if vector is None else np.ascontiguousarray(self.part(vector, side, box))

    def add(self, totals: Values, side: int, box: Box, part: Values) -> None:
        target = self._view(totals, side, box)
        target += part.reshape(target.shape)

    def put(self, vectors: Values, side: int, box: Box, part: Values) -> None:
        target = self._view(vectors, side, box)
        target[...] = part.reshape(target.shape)

    def _view(self, vectors: Values, side: int, box: Box) -> Values:
        key: list[Any] = [..., *[slice(box[mode].start, box[mode].stop) for mode in self.modes[side]]]
        return np.asarray(vectors.reshape(vectors.shape[:-1] + self.shapes[side])[tuple(key)])

    def placed(self, vectors: Values, side: int) -> Values:
        """Each vector with all the array's modes, of which the other side's have the length 1."""
        modes = self.modes[side] + self.modes[1 - side]
        shaped = vectors.reshape(len(vectors), *self.shapes[side], *[1] * len(self.modes[1 - side]))
        return shaped.transpose(0, *[1 + modes.index(mode) for mode in range(len(modes))])

    def flat(self, placed: Values, side: int) -> Values:
        """The inverse of `placed`."""
        return placed.transpose(0, *[1 + mode for mode in self._order]).reshape(len(placed), self.lengths[side])

    def numbers(self, positions: Sequence[Values], side: int) -> Values:
        """The sample or the feature of some cells, given their positions in each mode."""
        return np.asarray(np.ravel_multi_index([positions[mode] for mode in self.modes[side]], self.shapes[side]))

    def split_weights(self, weights: Weights | None) -> SideWeights | None:
        """The weights as those of one side, or `None` if they differ along both."""
        if weights is None:
            return None, None
        for side in (FEATURES, SAMPLES):
            if set(weights.modes) <= set(self.modes[side]):
                shape = [length if mode in self.modes[side] else 1 for mode, length in enumerate(self.shape)]
                spread = np.broadcast_to(weights.values.reshape(weights.placed), shape)
                vector = np.array(self.flat(spread[None], side)[0])
                return (None, vector) if side == FEATURES else (vector, None)
        return None
