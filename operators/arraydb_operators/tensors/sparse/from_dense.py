"""Listing some cells of a dense array, such as its non-zeros or its holes, where those are few."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod

import numpy as np

from arraydb_storage import Box
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray
from ...kernels.cell_numbers import ravel
from ...runtime.run import Run
from .batches import Batch
from .nonzeros import Nonzeros, zeros


def count_nonzeros(array: ChunkedArray, run: Run) -> int:
    """A NULL counts as a non-zero."""
    counts: list[int] = []
    array.scan(run, lambda _, values: int(np.count_nonzero(values != 0)), lambda _, count: counts.append(count))
    return sum(counts)


@contextmanager
def listed(
    array: ChunkedArray, is_listed: Callable[[Values], Values], run: Run, value: float | None = None
) -> Iterator[Nonzeros]:
    """The cells for which `is_listed` holds, each with its own value or with `value`."""

    def find(box: Box, values: Values) -> Batch:
        places = np.unravel_index(np.flatnonzero(is_listed(values)), values.shape)
        numbers = ravel([at + span.start for at, span in zip(places, box, strict=True)], array.shape)
        return numbers, values[places].astype(float) if value is None else np.full(len(numbers), value)

    with zeros(array.shape, array.dtype, run) as cells:
        array.scan(run, find, lambda _, batch: cells.add(batch, run), scratch_bytes=2 * prod(array.grid(run).largest))
        yield cells
