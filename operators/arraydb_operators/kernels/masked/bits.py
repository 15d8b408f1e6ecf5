"""Packing a mask into bits along any mode. `np.packbits` is quick only along the last."""

import sys
from math import prod

import numpy as np

from arraydb_storage.schema.values import Values

from ...compiler import Array, Pointer, Value, Variable, constant, kernel, loop, maximum, minimum, require, splat, when

_LANES = 32
_GATHER_BITS = 0x8040201008040201 - (1 << 64)
"""Multiplying eight bytes of 0 or 1 by this collects them in the top byte, with the lowest as the highest bit."""


def packed_bits(marks: Values, mode: int, per_byte: int = 8, skipped: int = 0) -> Values:
    """Each byte holds `per_byte` cells in its highest bits, the first one highest. `skipped` zeros come first."""
    shape = marks.shape
    cells = np.ascontiguousarray(marks).view(np.uint8).reshape(prod(shape[:mode]), shape[mode], -1)
    out = np.empty((len(cells), -(-(skipped + shape[mode]) // per_byte), cells.shape[2]), np.uint8)
    _pack(cells, per_byte, skipped, out)
    return out.reshape(*shape[:mode], out.shape[1], *shape[mode + 1 :])


@kernel
def _pack(cells: Array, per_byte: Value, skipped: Value, out: Array) -> None:
    before, length, after = cells.shape
    require((per_byte > 0) & (per_byte <= 8) & (skipped >= 0) & (skipped < per_byte), "a byte has eight bits")
    require(out.has_shape(before, (skipped + length + per_byte - 1) // per_byte, after), "the bits have another shape")
    is_last_mode = (after == 1) & (cells.strides[1] == 1) & (sys.byteorder == "little")
    for outer in loop(before):
        for byte in loop(out.shape[1]):
            first = byte * per_byte - skipped
            members = maximum(first, 0), minimum(first + per_byte, length)
            is_word = is_last_mode & (first >= 0) & (first + 8 <= length)
            with when(is_word):
                word = Pointer(cells.at(outer, first).address, np.dtype(np.int64)).load()
                out[outer, byte, 0] = ((word * _GATHER_BITS) >> 56) & (constant(0xFF00) >> per_byte)
            for lanes, applies in ((_LANES, after >= _LANES), (1, ~is_word & (after < _LANES))):
                with when(applies):
                    for at in loop(0, after, lanes):
                        start = minimum(at, after - lanes)  # The last vector overlaps the one before it.
                        bits = Variable(splat(0, lanes, np.uint8))
                        for cell in loop(*members):
                            bit = (constant(128) >> (cell - first)).astype(np.uint8)
                            bits.set(bits | (-cells.at(outer, cell, start).load(lanes) & bit))
                        out.at(outer, byte, start).store(bits.get())
