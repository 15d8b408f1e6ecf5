"""The centred and weighted matrix whose singular vectors are the principal components. It is never formed.

It is D (X - a b') E. The diagonal matrices D and E hold the roots of the weights, b is the mean, and a is 1 for each
sample that has values. Products subtract the mean's part afterwards, in float64 whatever the type of the data. That
loses no more digits than storing the data in float64 does.
"""

from collections.abc import Callable
from copy import copy

import numpy as np

from arraydb_storage.schema.values import Values

from .matrices import Matrix
from .sides import FEATURES, SAMPLES, SideWeights
from .survey import Survey


class Anomalies:
    """Its vectors leave out the samples and the features that have no values."""

    def __init__(self, matrix: Matrix, found: Survey, weights: SideWeights) -> None:
        self.matrix, self.survey, self.weights = matrix, found, weights
        self._known = [None if counts.all() else np.flatnonzero(counts) for counts in found.counts]
        self.lengths = [int(np.count_nonzero(counts)) for counts in found.counts]
        self._roots = [None if each is None else np.sqrt(each) for each in weights]
        self._offsets = np.minimum(found.counts[SAMPLES], 1), found.mean
        of_features = weights[FEATURES]
        with np.errstate(over="ignore"):  # The caller refuses weights that are too large.
            self.variance = float(found.variance.sum() if of_features is None else found.variance @ of_features)
            """The square of the matrix's norm."""

    def thinned(self, side: int) -> "Anomalies | None":
        """See `Matrix.thinned`."""
        return self._on(self.matrix.thinned(side), self._offsets[FEATURES])

    def in_float32(self) -> "Anomalies | None":
        """The same with quicker products, for float32 data. Each block is centred first, to keep its digits."""
        if not all(1e-20 < each < 1e30 for each in (self.variance, self.survey.plain_variance)):
            return None
        shift = self.survey.mean.astype(np.float32)
        return self._on(self.matrix.in_float32(shift), self.survey.mean - shift)

    def _on(self, matrix: Matrix | None, mean: Values) -> "Anomalies | None":
        if matrix is None:
            return None
        other = copy(self)
        other.matrix, other._offsets = matrix, (self._offsets[SAMPLES], mean)
        return other

    def times(self, vectors: Values, side: int) -> Values:
        product = self.plain_times(self._for_product(vectors, side), side)
        return self.weighted(product, 1 - side)

    def plain_times(self, vectors: Values, side: int) -> Values:
        """A product without weights, of vectors that have every entry."""
        product = self.matrix.times(vectors, side)
        product -= (vectors @ self._offsets[side])[:, None] * self._offsets[1 - side]
        return product

    def gram_times(self, vectors: Values, side: int) -> tuple[Values, Values]:
        """The vectors times the Gram matrix of their side, and before that the half-way product for `halves`."""
        vectors, weights = self._for_product(vectors, side), self.weights[1 - side]
        along, across = (vectors @ self._offsets[side])[:, None], self._offsets[1 - side]

        def centre_and_weight(part: Values, cut: Callable[[Values], Values]) -> Values:
            part -= along * cut(across)
            return part if weights is None else np.multiply(part, cut(weights), out=part)

        half, image = self.matrix.there_and_back(vectors, side, centre_and_weight)
        image -= (half @ across)[:, None] * self._offsets[side]
        return half, self.weighted(image, side)

    def halves(self, half: Values, side: int) -> Values:
        """What `times` would give, from a combination of the half-way products of `gram_times`."""
        return self._unweighted(self._known_entries(half, 1 - side), 1 - side)

    def gram(self, side: int) -> Values:
        gram, known = self.matrix.gram(side, self.survey.mean, (self._roots[0], self._roots[1])), self._known[side]
        return gram if known is None else gram[np.ix_(known, known)]

    def weighted(self, vectors: Values, side: int) -> Values:
        """Scores or patterns as vectors of this matrix."""
        roots = self._roots[side]
        return self._known_entries(vectors if roots is None else vectors * roots, side)

    def plain(self, vectors: Values, side: int) -> Values:
        """The inverse of `weighted`, with 0 for the samples or the features that have no values."""
        return self._all_entries(self._unweighted(vectors, side), side)

    def _unweighted(self, vectors: Values, side: int) -> Values:
        roots = self._roots[side]
        return vectors if roots is None else vectors / self._known_entries(roots, side)

    def _for_product(self, vectors: Values, side: int) -> Values:
        vectors, roots = self._all_entries(vectors, side), self._roots[side]
        return vectors if roots is None else vectors * roots

    def _known_entries(self, vectors: Values, side: int) -> Values:
        known = self._known[side]
        return vectors if known is None else vectors.take(known, -1)

    def _all_entries(self, vectors: Values, side: int) -> Values:
        if (known := self._known[side]) is None:
            return vectors
        out = np.zeros((len(vectors), self.matrix.sides.lengths[side]))
        out[:, known] = vectors
        return out
