"""Batches of non-zeros, each a vector of row-major cell numbers and a vector of values, and ways to sort them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain, pairwise

from arraydb_storage import Block, SpillFile, Vector
from arraydb_storage.grid import Shape, ceil_div
from arraydb_storage.schema.values import Values

from ...arrays.chunked import Modes
from ...kernels.cell_numbers import ascending_order, from_words, ravel, unravel, words_of
from ...runtime.run import Run

Batch = tuple[Values, Values]


def batch_size(run: Run) -> int:
    return max(16, min(1 << 19, run.chunk_cells // 8))


def sorted_by(batch: Batch, shape: Shape, modes: Modes) -> Batch:
    """The batch, numbered and sorted as in the array transposed to `modes`."""
    positions = unravel(batch[0], shape)
    numbers = ravel([positions[mode] for mode in modes], [shape[mode] for mode in modes])
    order = ascending_order(numbers)
    return numbers[order], batch[1][order]


def merged(batches: Iterable[Sequence[Values]], run: Run) -> Iterator[list[Values]]:
    """The rows of all the batches, in the order of their first column. Any column may be cells' numbers."""
    # These are imported late to save start-up time, since only large sparse tensors need them.
    from ...relational.tables.keys import SortKey
    from ...relational.tables.sort import Sorter

    rest = iter(batches)
    if (first := next(rest, None)) is None:
        return
    ends = list(accumulate((len(words_of(column)) for column in first), initial=0))
    types = [word.dtype.name for column in first for word in words_of(column)]
    with Sorter(types, list(map(SortKey, range(ends[1]))), run) as sorter:
        for columns in chain([first], rest):
            words = [word for column in columns for word in words_of(column)]
            sorter.add(Block(columns[0].shape, dict(enumerate(map(Vector, words)))))
        for rows in sorter.batches():
            yield [from_words([rows.vectors[number].values for number in range(*pair)]) for pair in pairwise(ends)]


class Packed:
    """Several vectors stored in one page of the buffer pool, which may be spilled to disk."""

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
