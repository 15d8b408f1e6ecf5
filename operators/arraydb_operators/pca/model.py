"""The numbers of a PCA model: the mean of each feature, plus the scores times the patterns."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from math import sqrt
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from arraydb_storage import Box
from arraydb_storage.grid import shape_of
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, Modes
from ..fitting.model import FittedModel, KnownSlices
from ..runtime.run import Run
from .sides import FEATURES, SAMPLES, Sides


@dataclass(eq=False)
class PcaModel(FittedModel, ChunkedArray):
    """Scores, patterns and mean have a leading axis and then every mode, with the length 1 in those that they lack."""

    scores: Values
    patterns: Values
    explained: Values
    mean: Values
    sample_modes: Modes
    unknown: tuple[Values, Values] | None = None
    """During a fit, the samples and the features that have no observed cell. Their numbers are 0 until it ends."""
    underdetermined: tuple[int, int] = (0, 0)
    """How many samples, and how many features, have fewer observed cells than unknowns."""
    weighted_error: float | None = None
    """During a fit with weights, the weighted sum of the squared residuals."""

    def __post_init__(self) -> None:
        self.shape = tuple(map(max, self.scores.shape[1:], self.patterns.shape[1:]))
        self.dtype = self.scores.dtype

    @classmethod
    def of(cls, sides: Sides, scores: Values, patterns: Values, explained: Values, mean: Values) -> Self:
        """From flat vectors."""
        placed = sides.placed(scores, SAMPLES), sides.placed(patterns, FEATURES)
        return cls(*placed, explained, sides.placed(mean[None], FEATURES), tuple(sorted(sides.modes[SAMPLES])))

    @property
    def rank(self) -> int:
        return len(self.scores)

    @property
    def arrays(self) -> list[Values]:
        return [self.scores, self.patterns, self.explained, self.mean, np.array(self.sample_modes)]

    @classmethod
    def from_arrays(cls, arrays: Sequence[Values]) -> Self:
        scores, patterns, explained, mean, sample_modes = arrays
        return cls(scores, patterns, explained, mean, tuple(map(int, sample_modes)))

    def astype(self, dtype: DTypeLike) -> Self:
        scores, patterns, explained, mean = (each.astype(dtype, order="C") for each in self.arrays[:4])
        return replace(self, scores=scores, patterns=patterns, explained=explained, mean=mean)

    def summary(self) -> dict[str, Any]:
        return {} if self.weighted_error is None else {"objective": self.weighted_error}

    def nulled_outside(self, known: KnownSlices) -> Self:
        """A land mask is no set of slices, so the model brings its own record of what is unknown."""
        if self.unknown is None:
            return self
        samples, features = self.unknown
        patterns, mean = (np.where(features, np.nan, each) for each in (self.patterns, self.mean))
        return replace(self, scores=np.where(samples, np.nan, self.scores), patterns=patterns, mean=mean, unknown=None)

    def rearranged(self, modes: Modes, rows: Sequence[Values]) -> Self:
        """The model whose mode n is this model's `modes[n]`, at the positions `rows[n]`. The position -1 gives NULL."""
        samples = tuple(new for new, old in enumerate(modes) if old in self.sample_modes)

        def moved(part: Values, has_samples: bool) -> Values:
            part = part.transpose(0, *[1 + mode for mode in modes])
            for mode, at in enumerate(rows):
                if (mode in samples) == has_samples:
                    part = part.take(at, 1 + mode)
                    part.swapaxes(0, 1 + mode)[at < 0] = np.nan
            return part

        scores, patterns, mean = moved(self.scores, True), moved(self.patterns, False), moved(self.mean, False)
        return replace(self, scores=scores, patterns=patterns, mean=mean, sample_modes=samples)

    @cached_property
    def norm(self) -> float:
        scores, patterns = (each.reshape(self.rank, -1).astype(float, copy=False) for each in self.arrays[:2])
        mean = self.mean.astype(float, copy=False).ravel()
        anomalies = np.vdot(scores @ scores.T, patterns @ patterns.T)
        return sqrt(max(0.0, scores.shape[1] * (mean @ mean) + 2 * scores.sum(1) @ (patterns @ mean) + anomalies))

    @property
    def scratch_per_value(self) -> int:
        return 2 * self.rank + 8

    def values_at(self, positions: Sequence[Values]) -> Values:
        def gathered(part: Values) -> Values:
            pairs = zip(positions, part.shape[1:], strict=True)
            places: list[Any] = [slice(None), *[at if length > 1 else np.zeros_like(at) for at, length in pairs]]
            return np.asarray(part[tuple(places)])

        anomalies = np.einsum("r...,r...->...", gathered(self.scores), gathered(self.patterns), dtype=float)
        return np.asarray(gathered(self.mean)[0] + anomalies)

    def reconstruction(self) -> ChunkedArray:
        return self

    def footprint(self, cells: int, run: Run) -> int:
        return 2 * cells * self.dtype.itemsize

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        sides = Sides(shape_of(box), self.sample_modes)
        if not all(box):
            return nullcontext(np.empty(sides.shape, self.dtype))

        def inside(part: Values, side: int) -> Values:
            own = sides.modes[side]
            spans = [slice(at.start, at.stop, at.step) if n in own else slice(None) for n, at in enumerate(box)]
            return sides.flat(part[(slice(None), *spans)], side)

        matrix = inside(self.scores, SAMPLES).T @ inside(self.patterns, FEATURES)
        matrix += inside(self.mean, FEATURES)
        block = matrix.reshape(sides.shapes[SAMPLES] + sides.shapes[FEATURES])
        return nullcontext(np.ascontiguousarray(block.transpose(np.argsort(sides.modes[0] + sides.modes[1]))))
