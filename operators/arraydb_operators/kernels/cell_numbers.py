"""Numbering an array's cells in row-major order.

A number is an int64 if the array's sides multiply to less than 2^63. Otherwise it is a record of several int64 words,
each of which numbers some consecutive modes. Records compare, sort and search in row-major order too.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, Literal

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

_WORD_CELLS = (1 << 63) - 1


@lru_cache(256)
def _modes_of_words(shape: Shape) -> tuple[slice, ...]:
    """Each word takes as many modes as fit, so that dropping the last mode changes only the last word."""
    starts = [0]
    for mode in range(1, len(shape)):
        if prod(shape[starts[-1] : mode + 1]) > _WORD_CELLS:
            starts.append(mode)
    return tuple(map(slice, starts, [*starts[1:], len(shape)]))


def word_count(shape: Sequence[int]) -> int:
    return len(_modes_of_words(tuple(shape)))


def words_of(numbers: Values) -> list[Values]:
    """The words of cell numbers, the most significant first."""
    return [numbers[name] for name in numbers.dtype.names] if numbers.dtype.names else [numbers]


def from_words(words: Sequence[Values]) -> Values:
    if len(words) == 1:
        return words[0]
    numbers = np.empty(np.broadcast_shapes(*map(np.shape, words)), _number_type(len(words)))
    for target, word in zip(words_of(numbers), words, strict=True):
        target[...] = word
    return numbers


def as_numbers(words: Values, shape: Sequence[int]) -> Values:
    """A view of a vector of int64 that holds the words of each number in turn, which is how numbers are stored."""
    return words.view(_number_type(word_count(shape)))


def _number_type(words: int) -> np.dtype[Any]:
    return np.dtype(np.int64 if words == 1 else [(f"word{number}", np.int64) for number in range(words)])


def ravel(positions: Sequence[Values], shape: Sequence[int]) -> Values:
    """The numbers of the cells at some positions, which broadcast together."""
    return from_words([_word(positions[modes], shape[modes]) for modes in _modes_of_words(tuple(shape))])


def ravel_unlimited(positions: Sequence[Values], shape: Sequence[int]) -> Values:
    """For arithmetic: where `ravel` would give records, these are Python's integers, which are much slower."""
    return _word(positions if word_count(shape) == 1 else [at.astype(object) for at in positions], shape)


def _word(positions: Sequence[Values], shape: Sequence[int]) -> Values:
    numbers = positions[0]
    for at, side in zip(positions[1:], shape[1:], strict=True):
        numbers = numbers * side + at
    return numbers


def unravel(numbers: Values, shape: Sequence[int]) -> list[Values]:
    """The positions of numbered cells. It is several times as fast as `np.unravel_index`, as it divides by scalars."""
    words = zip(words_of(numbers), _modes_of_words(tuple(shape)), strict=True)
    return [at for word, modes in words for at in _positions(word, shape[modes])]


def _positions(numbers: Values, shape: Sequence[int]) -> list[Values]:
    positions = []
    for side in shape[:0:-1]:
        numbers, at = divided(numbers, side)
        positions.append(at)
    return [numbers, *positions[::-1]] if shape else []


def divided(numbers: Values, side: int) -> tuple[Values, Values]:
    """The quotients and the remainders, with no temporary array."""
    quotients = numbers // side
    remainders = quotients * -side
    remainders += numbers
    return quotients, remainders


def split_last(numbers: Values, shape: Sequence[int]) -> tuple[Values, Values]:
    """The cells' numbers in the array without its last mode, and their positions in that mode."""
    *leading, last = words_of(numbers)
    if leading and _modes_of_words(tuple(shape))[-1].start == len(shape) - 1:
        return from_words(leading), last
    above, at = divided(last, shape[-1])
    return from_words([*leading, above]), at


def ascending_order(numbers: Values, kind: Literal["stable"] | None = None) -> Values:
    """The indices that sort the numbers of distinct cells. A stable sort is quicker if they are nearly in order."""
    words = words_of(numbers)
    return np.argsort(numbers, kind=kind) if len(words) == 1 else np.lexsort(words[::-1])


def changes(numbers: Values) -> Values:
    """For each number but the first, whether it differs from the one before."""
    first, *others = (word[1:] != word[:-1] for word in words_of(numbers))
    return np.asarray(np.logical_or.reduce([first, *others]) if others else first)
