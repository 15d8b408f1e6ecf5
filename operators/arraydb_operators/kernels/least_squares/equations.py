"""The normal equations of one mode, in the parts from which a kernel forms their matrices."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values


def others(terms: Sequence[Values], *skipped: int) -> Values:
    """The element-wise product of the terms of all modes except `skipped`. Dividing those out could give 0 / 0."""
    kept = [term for mode, term in enumerate(terms) if mode not in skipped]
    return reduce(np.multiply, kept) if kept else np.ones_like(terms[0])


class Marks(NamedTuple):
    """What gives each slice of a tensor with holes a matrix of its own."""

    sums: Values
    """S x P x I: over the marked cells of each slice, the product of each pair of components, in the order of
    `np.triu_indices`."""
    are_holes: bool
    """Whether the marked cells are the holes, and not the observed cells."""
    seen: Values
    """The number of observed cells in each slice. A slice that has none gets the identity matrix."""


class Equations(NamedTuple):
    """For S models. Without marks, the matrix is the element-wise product of the other modes' Gram matrices."""

    mode: int
    grams: Values
    """N x S x R x R."""
    right: Values
    """S x R x I, in float64."""
    marks: Marks | None = None

    def within(self, columns: slice) -> "Equations":
        marks = self.marks and Marks(self.marks.sums[..., columns], self.marks.are_holes, self.marks.seen[columns])
        return Equations(self.mode, self.grams, self.right[..., columns], marks)

    def matrices(self, model: int, columns: Values) -> Values:
        """One model's shared matrix, or its matrix for each of these columns, whose slices have observed cells."""
        shared = others(list(self.grams[:, model]), self.mode)
        if not self.marks:
            return shared
        marked, (first, second) = np.empty((len(columns), *shared.shape)), np.triu_indices(len(shared))
        marked[:, first, second] = marked[:, second, first] = self.marks.sums[model].T[columns]
        return shared - marked if self.marks.are_holes else marked
