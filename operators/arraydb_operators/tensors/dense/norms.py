"""The norm of a dense array and its distance from a model, computed in float64 whatever the array's type."""

from collections.abc import Callable, Iterable, Sequence
from math import prod, sqrt
from operator import getitem
from typing import Any

import numpy as np

from arraydb_storage import Box, DataError
from arraydb_storage.schema.values import Values, sum_of_squares

from ...arrays.chunked import ChunkedArray
from ...runtime.run import Run

_SMALLEST, _LARGEST = 1e-280, 1e280


class HasHoles(DataError):
    pass


def check_range(sum_of_squares: float, has_nonzeros: bool) -> None:
    if has_nonzeros and not _SMALLEST < sum_of_squares < _LARGEST:
        size = "large" if sum_of_squares > 1 else "small"
        raise DataError(f"the values are too {size} to square in float64; rescale them")


def checked_squares(values: Values, cell_at: Callable[[int], Iterable[Any]]) -> tuple[float, bool]:
    """The sum of squares of some values, and whether any is not zero. `cell_at` locates a value for an error."""
    total = sum_of_squares(values)
    if not np.isfinite(total) and not np.isfinite(values.flat[bad := int(np.isfinite(values).argmin())]):
        cell = list(map(int, cell_at(bad)))
        if np.isnan(values.flat[bad]):
            raise HasHoles(f"the cell at {cell} is NULL (NaN or empty)")
        raise DataError(f"the cell at {cell} is infinite")
    return total, total > 0 or bool(values.any())


def total_squares(parts: Sequence[tuple[float, bool]], strict: bool) -> float:
    """Add up results of `checked_squares`."""
    total = sum(part[0] for part in parts)
    if total <= _SMALLEST and not strict:
        return 0.0
    check_range(total, any(part[1] for part in parts))
    return total


def finite_sum_of_squares(array: ChunkedArray, run: Run, known: float | None = None, *, strict: bool = True) -> float:
    """`Tensor.squared_norm` for a dense array."""
    known = known or array.known_sum_of_squares()
    if known is not None and _SMALLEST < known < _LARGEST:
        return known

    def check(box: Box, values: Values) -> tuple[float, bool]:
        return checked_squares(values, lambda at: map(getitem, box, np.unravel_index(at, values.shape)))

    parts: list[tuple[float, bool]] = []
    array.scan(run, check, lambda _, part: parts.append(part), stage="Checking", pure=True)
    return total_squares(parts, strict)


def distance(array: ChunkedArray, model: ChunkedArray, run: Run) -> float:
    """|array - model|, cell by cell, which keeps its precision however close the two are."""
    grid = array.grid(run).refine(max(1, run.chunk_cells // 2))
    cells, parts = prod(grid.largest), []

    def residual(box: Box, values: Values) -> float:
        with model.lend(box, run) as modelled:
            return sum_of_squares(np.subtract(modelled, values, dtype=np.float64))

    scratch = model.footprint(cells, run) + 8 * cells
    array.scan(
        run, residual, lambda _, part: parts.append(part), grid=grid, scratch_bytes=scratch, stage="Scoring", pure=True
    )
    return sqrt(sum(parts))
