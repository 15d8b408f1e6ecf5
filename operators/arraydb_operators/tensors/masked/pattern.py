"""The compact record of holes that a model keeps: one bit for each cell, or a list of the cells of the rarer kind."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import Shape, ceil_div, shape_of, slices
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, other_modes, replaced
from ...arrays.detached import lasting, lasting_zeros
from ...arrays.in_memory import MemoryArray
from ...arrays.mapped import MappedArray
from ...kernels.cell_numbers import as_numbers, changes, ravel, split_last, unravel, word_count
from ...runtime.run import Run

BITS, OBSERVED, MISSING = FORMS = "observed_bits", "observed_cells", "missing_cells"


@dataclass(frozen=True)
class Pattern:
    form: str
    data: ChunkedArray
    """Bits packed along one mode, or the ascending row-major numbers of cells."""

    @classmethod
    def of_mask(cls, observed: ChunkedArray, run: Run) -> "Pattern":
        return cls(BITS, MemoryArray(_packed(observed, run)))

    @classmethod
    def of_cells(cls, form: str, batches: Iterable[Values], count: int, shape: Shape, run: Run) -> "Pattern":
        """From the numbers of `count` cells, in any order."""
        with lasting_zeros((count * word_count(shape),), np.int64, run) as words:
            out, end = as_numbers(words, shape), 0
            for numbers in batches:
                out[end : end + len(numbers)] = numbers
                end += len(numbers)
            out.sort()
        return cls(form, MemoryArray(words))

    def lasting(self, run: Run) -> "Pattern":
        return replace(self, data=lasting(self.data, run))

    def suits(self, shape: Shape) -> bool:
        """Whether a pattern from outside is one that an array of this shape could have. It must be in memory."""
        assert isinstance(self.data, MemoryArray)
        data, mode = self.data.values, _packed_mode(shape)
        if self.form == BITS:
            return bool(data.dtype == np.uint8 and data.shape == replaced(shape, mode, ceil_div(shape[mode], 8)))
        if data.dtype != np.int64 or data.ndim != 1 or len(data) % word_count(shape):
            return False
        numbers = as_numbers(data, shape)
        positions = zip(unravel(numbers, shape), shape, strict=True)
        is_inside = all(((at >= 0) & (at < side)).all() for at, side in positions)
        return is_inside and np.array_equal(np.sort(numbers), numbers) and bool(changes(numbers).all())

    def punched(self, array: ChunkedArray, run: Run) -> ChunkedArray:
        """`array` with NULL in the holes."""
        observed = (
            _Bits(array.shape, self.data)
            if self.form == BITS
            else _ListedMarks(array.shape, lasting(self.data, run).values, self.form == OBSERVED)
        )
        return MappedArray(lambda values, known: np.where(known, values, np.nan), array.dtype, array, observed)

    def seen(self, shape: Shape, modes: Modes, positions: Sequence[Values]) -> Values:
        """For given positions of two modes, whether any cell is observed. The pattern must come from `lasting`."""
        assert isinstance(self.data, MemoryArray)
        data, others = self.data.values, other_modes(len(shape), modes)
        if self.form == BITS:
            packed = _packed_mode(shape)
            bits = np.bitwise_or.reduce(data, others, keepdims=True)
            found = bits != 0 if packed in others else np.unpackbits(bits, packed).view(bool)
            return np.asarray(found.transpose(*modes, *others).squeeze(tuple(range(2, len(shape))))[np.ix_(*positions)])
        cells, sides = unravel(as_numbers(data, shape), shape), [len(each) + 1 for each in positions]
        places = [np.full(shape[mode], -1) for mode in modes]
        for place, wanted in zip(places, positions, strict=True):
            place[wanted] = np.arange(len(wanted))
        counts = np.zeros(sides, np.int64)  # The last row and column count all other positions.
        np.add.at(counts, tuple(place[cells[mode]] for place, mode in zip(places, modes, strict=True)), 1)
        return counts[:-1, :-1] > 0 if self.form == OBSERVED else counts[:-1, :-1] < prod(shape[n] for n in others)


def _packed_mode(shape: Shape) -> int:
    """The mode to pack into bits. The last is the quickest, but a short one would leave most of each byte unused."""
    return len(shape) - 1 if shape[-1] >= 64 else shape.index(max(shape))


def _bytes_of(span: range) -> range:
    return range(span[0] // 8, span[-1] // 8 + 1)


def _packed(observed: ChunkedArray, run: Run) -> Values:
    shape, mode = observed.shape, _packed_mode(observed.shape)

    def pack(box: Box, known: Values) -> Values:
        from ...kernels.masked.bits import packed_bits  # Deferred for start-up time.

        return packed_bits(known, mode, skipped=box[mode].start % 8)

    def merge(box: Box, bits: Values) -> None:
        out[slices(replaced(box, mode, _bytes_of(box[mode])))] |= bits

    with lasting_zeros(replaced(shape, mode, ceil_div(shape[mode], 8)), np.uint8, run) as out:
        observed.scan(run, pack, merge, scratch_bytes=2 * prod(observed.grid(run).largest), stage="Keeping holes")
    return out


class _Bits(ChunkedArray):
    def __init__(self, shape: Shape, bits: ChunkedArray) -> None:
        self.shape, self.dtype, self._bits = shape, np.dtype(bool), bits

    @contextmanager
    def lend(self, box: Box, run: Run) -> Iterator[Values]:
        if not all(box):
            yield np.zeros(shape_of(box), bool)
            return
        span = box[mode := _packed_mode(self.shape)]
        with self._bits.lend(replaced(box, mode, _bytes_of(span)), run) as bits:
            if span.step == 1:
                first = span.start % 8
                yield np.unpackbits(bits, mode).view(bool)[(*[slice(None)] * mode, slice(first, first + len(span)))]
            else:
                at = np.asarray(span)
                masks = (128 >> at % 8).astype(np.uint8).reshape(replaced([1] * len(box), mode, -1))
                yield bits.take(at // 8 - span.start // 8, mode) & masks != 0


class _ListedMarks(ChunkedArray):
    """`value` at the cells that are listed, and the opposite elsewhere."""

    def __init__(self, shape: Shape, numbers: Values, value: bool) -> None:
        self.shape, self.dtype, self._numbers, self._value = shape, np.dtype(bool), as_numbers(numbers, shape), value

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        out, last = np.full(shape_of(box), not self._value), box[-1]
        if out.size:
            starts, ends = (ravel(np.ix_(*box[:-1], end), self.shape).ravel() for end in (last[:1], last[-1:]))
            low, high = np.searchsorted(self._numbers, starts), np.searchsorted(self._numbers, ends, "right")
            counts = high - low
            rows = np.repeat(np.arange(len(starts)), counts)
            found = self._numbers[np.arange(len(rows)) + (high - np.cumsum(counts))[rows]]
            columns, rest = np.divmod(split_last(found, self.shape)[1] - last[0], last.step)
            out.reshape(-1, len(last))[rows[rest == 0], columns[rest == 0]] = self._value
        return nullcontext(out)
