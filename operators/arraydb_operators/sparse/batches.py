"""Non-zeros in their plainest form: each cell's row-major number, and its value."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

import numpy as np

from arraydb_storage import Block, SpillFile, Vector
from arraydb_storage.grid import Shape, ceil_div
from arraydb_storage.values import Values

from ..chunked import Modes
from ..run import Run

Batch = tuple[Values, Values]


def batch_size(run: Run) -> int:
    return max(16, min(1 << 19, run.chunk_cells // 8))


def ravel(positions: Sequence[Values], shape: Sequence[int | Values]) -> Values:
    numbers = positions[0]
    for at, side in zip(positions[1:], shape[1:], strict=True):
        numbers = numbers * side + at
    return numbers


def unravel(numbers: Values, shape: Sequence[int]) -> list[Values]:
    """Several times as fast as `np.unravel_index`, since NumPy divides by a scalar without dividing."""
    positions = []
    for side in shape[:0:-1]:
        numbers, rest = numbers // side, numbers
        positions.append(rest - numbers * side)
    return [numbers, *positions[::-1]] if shape else []


def sorted_by(batch: Batch, shape: Shape, modes: Modes) -> Batch:
    """Numbered as in the array transposed to `modes`, and in that order."""
    positions = unravel(batch[0], shape)
    numbers = ravel([positions[mode] for mode in modes], [shape[mode] for mode in modes])
    order = np.argsort(numbers)
    return numbers[order], batch[1][order]


def merged(batches: Iterable[Sequence[Values]], types: Sequence[str], run: Run) -> Iterator[list[Values]]:
    """The rows of all the batches, in the order of their first column."""
    from ..tables.keys import SortKey
    from ..tables.sort import Sorter

    with Sorter(types, [SortKey(0)], run) as sorter:
        for columns in batches:
            sorter.add(Block(columns[0].shape, dict(enumerate(map(Vector, columns)))))
        for rows in sorter.batches():
            yield [rows.vectors[number].values for number in range(len(types))]


class Packed:
    """Some vectors in one page, which the pool may spill."""

    def __init__(self, vectors: Sequence[Values], spill: SpillFile, run: Run) -> None:
        ends = list(accumulate((8 * ceil_div(each.nbytes, 8) for each in vectors), initial=0))
        self._places = [(slice(at, at + each.nbytes), each.dtype) for at, each in zip(ends, vectors, strict=False)]
        self.page = spill.page(ends[-1])
        with run.reservation.pin(self.page, write=True) as data:
            for (place, dtype), each in zip(self._places, vectors, strict=True):
                data[place].view(dtype)[:] = each

    @contextmanager
    def pin(self, run: Run) -> Iterator[list[Values]]:
        with run.reservation.pin(self.page) as data:
            yield [data[place].view(dtype) for place, dtype in self._places]
