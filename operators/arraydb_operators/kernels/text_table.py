"""A hash table that numbers distinct texts, which lie end to end as in Arrow's arrays."""

import secrets
from dataclasses import replace

import numpy as np

from arraydb_storage.schema.values import Values

from ..compiler import Array, Value, Variable, kernel, loop, repeat_while, require, select, when

_WORD = 8
"""Texts are read in words of so many bytes, so that much may be read past their ends."""
_MULTIPLIER = 0x9E3779B97F4A7C15


class TextTable:
    """Texts are numbered in the order of their first appearance. Collisions are resolved by linear probing."""

    def __init__(self) -> None:
        self.count = 0
        self.data = np.zeros(_WORD, np.uint8)
        self._seed = secrets.randbits(63)  # So that no input can be made to collide. The numbers do not depend on it.
        self._slots, self._offsets = np.zeros(0, np.int32), np.zeros(1, np.int64)
        self._grow(1 << 10)

    @property
    def offsets(self) -> Values:
        """Where each distinct text begins in `data`, and then where the last one ends."""
        return self._offsets[: self.count + 1]

    def numbers(self, offsets: Values, data: Values) -> Values:
        """The number of each text `data[offsets[i]:offsets[i + 1]]`. New ones are added."""
        data = np.concatenate([data[offsets[0] : offsets[-1]], np.zeros(_WORD, np.uint8)])
        if (needed := int(self.offsets[-1]) + len(data)) > len(self.data):
            self.data = _lengthened(self.data[: self.offsets[-1]], needed + int(self.offsets[-1]))
        offsets, numbers, done = offsets - offsets[0], np.empty(len(offsets) - 1, np.int32), 0
        while True:
            done += self._add(offsets[done:], data, numbers[done:])
            if done == len(numbers):
                return numbers
            self._grow(2 * (len(self._offsets) - 1))

    def _add(self, offsets: Values, data: Values, numbers: Values) -> int:
        count = np.array([self.count])
        done = _number(offsets, data, numbers, self._slots, self._offsets, self.data, count, self._seed)
        self.count = int(count[0])
        return int(done)

    def _grow(self, capacity: int) -> None:
        """Make room for `capacity` texts, and add the known ones again, which leaves each where it is."""
        offsets, self.count = self.offsets, 0
        self._slots, self._offsets = np.full(4 * capacity, -1, np.int32), np.zeros(capacity + 1, np.int64)
        self._add(offsets, self.data[: offsets[-1] + _WORD].copy(), np.empty(len(offsets) - 1, np.int32))


def _lengthened(values: Values, length: int) -> Values:
    longer = np.zeros(length, values.dtype)
    longer[: len(values)] = values
    return longer


def _word(data: Array, start: Value, left: Value) -> Value:
    """The next bytes of a text that has `left` more, with zeros past its end. The processor is little-endian."""
    word = replace(data.at(start), dtype=np.dtype(np.uint64)).load()
    unused = select(left < _WORD, 8 * (_WORD - left), 0).astype(np.uint64)
    return (word << unused) >> unused


@kernel
def _number(
    offsets: Array,
    data: Array,
    numbers: Array,
    slots: Array,
    known_offsets: Array,
    known_data: Array,
    known_count: Array,
    seed: Value,
) -> Value:
    """Number texts until they end or the table is full, and return how many were done."""
    rows, capacity, mask = numbers.shape[0], known_offsets.shape[0] - 1, slots.shape[0] - 1
    require((offsets.shape[0] > rows) & (capacity <= mask), "the table or the offsets are too short")
    row, count = Variable(0), Variable(known_count[0])
    for _ in repeat_while(lambda: (row < rows) & (count < capacity)):  # noqa: B023
        start, stop = offsets[row].astype(np.int64), offsets[row + 1].astype(np.int64)
        require((start >= 0) & (start <= stop) & (stop + _WORD <= data.shape[0]), "a text lies outside its buffer")
        length = stop - start
        mixed = Variable((seed + length).astype(np.uint64))
        for at in loop(0, length, _WORD):
            mixed.set((mixed ^ _word(data, start + at, length - at)) * _MULTIPLIER)
            mixed.set(mixed ^ (mixed >> 32))
        slot, number = Variable(((mixed * _MULTIPLIER) >> 32).astype(np.int64) & mask), Variable(-1)
        for _ in repeat_while(lambda: number < 0):  # noqa: B023
            candidate = slots[slot].astype(np.int64)
            with when(candidate < 0):
                end = known_offsets[count]
                require(end + length + _WORD <= known_data.shape[0], "the table has no room for a text")
                for at in loop(length):
                    known_data[end + at] = data[start + at]
                slots[slot], known_offsets[count + 1] = count, end + length
                number.set(count)
                count += 1
            with when(candidate >= 0):
                own = known_offsets[candidate]
                with when(known_offsets[candidate + 1] - own == length):
                    differs = Variable(length < 0)
                    for at in loop(0, length, _WORD):
                        left = length - at
                        differs.set(differs | (_word(data, start + at, left) != _word(known_data, own + at, left)))
                    number.set(select(differs, -1, candidate))
                slot.set((slot + 1) & mask)
        numbers[row] = number
        row += 1
    known_count[0] = count
    return row
