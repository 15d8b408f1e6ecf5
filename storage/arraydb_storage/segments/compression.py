"""Compressing the pieces of a stream, many at a time.

    piece  = method (0 for none, 1 for LZ4), the bit width of each plane, body
    body   = the planes, or a raw LZ4 block of them

A plane holds one byte of every value, and the lowest plane comes first. It keeps the low 0, 1, 2, 4 or 8 bits of each
byte, since the others are zero. Below 8 bits, the plane is cut into equal slices that share bytes, the first slice in
the lowest bits. Small counts and masks, on which LZ4 is slowest, mostly need nothing more.

A piece of format 1 is only an LZ4 block of full planes. Such a block starts with literals, so its first byte is at
least 16, which tells the two apart.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ..schema.values import Values

_SMALLEST_BYTES = 1 << 12
_SAMPLES, _SAMPLED_VALUES = 8, 128
_PLAIN, _LZ4, _LEAST_TOKEN = 0, 1, 16
_BIT_WIDTHS = 0, 1, 2, 4, 8
_TRIAL_STEP, _TRIAL_SHARE = 7, 0.85
"""LZ4 is tried on every seventh piece, and is left out unless it shrinks those to this fraction."""
_FRAME_START, _FRAME_END = bytes.fromhex("04224d18604082"), bytes(4)
"""What surrounds independent blocks of up to 64 KiB in an LZ4 frame."""


@cache
def _codec(name: str) -> Any:
    import pyarrow  # Deferred for start-up time.

    return pyarrow.Codec(name)


def worthwhile_share(dtype: np.dtype[Any]) -> float:
    """Return the fraction of its size to which data must shrink to be stored compressed.

    It is lower for floats, since slower reads would slow the kernels.
    """
    return 0.35 if dtype.kind == "f" else 0.7


def looks_compressible(data: Values, width: int, share: float) -> bool:
    """Guess whether data will compress, from how many bytes in a sample differ from the previous value's.

    This avoids loading the codec.
    """
    if data.size < _SMALLEST_BYTES:
        return False
    stride = data.size // width // _SAMPLES * width
    sample = data[: _SAMPLES * stride].reshape(_SAMPLES, stride)[:, : _SAMPLED_VALUES * width]
    changed = sample[:, width:] != sample[:, :-width]
    return bool(np.count_nonzero(changed) <= share * changed.size)


def compress(pieces: Values, width: int, share: float) -> list[bytes] | list[memoryview]:
    """Compress each row of bytes separately, aiming for at most `share` of its size."""
    words = pieces.view(f"<u{width}")
    count, used = words.shape[1], int(np.bitwise_or.reduce(words, None)).to_bytes(width, "little")
    widths = bytes(next(bits for bits in _BIT_WIDTHS if byte >> bits == 0 and count * bits % 8 == 0) for byte in used)
    start = 1 + width
    plain = np.empty((len(words), start + count * sum(widths) // 8), np.uint8)
    plain[:, :start] = _PLAIN, *widths
    bodies = plain[:, start:]
    for significance, bits, columns in _planes(widths, count):
        # Narrowing the words is several times as fast as copying every few bytes.
        _pack(words >> 8 * significance if significance else words, bits, bodies[:, columns])
    lz4 = _codec("lz4_raw").compress
    if plain.shape[1] <= share * pieces.shape[1]:
        trial = bodies[::_TRIAL_STEP].tobytes()
        if len(lz4(trial)) >= _TRIAL_SHARE * len(trial):
            return [each.data for each in plain]
    header = bytes([_LZ4, *widths])
    return [header + lz4(each, asbytes=True) for each in bodies]


def header_of(piece: memoryview, width: int) -> bytes:
    """Return what precedes a compressed piece's body."""
    return bytes(piece[: 1 + width]) if piece and piece[0] < _LEAST_TOKEN else b""


def decompress(packed: Sequence[memoryview], width: int, into: Values) -> None:
    """Decompress pieces that have the same size and header, one after another, into `into`.

    Raise `ValueError` if they are malformed.
    """
    header, words = header_of(packed[0], width), into.view(f"<u{width}").reshape(len(packed), -1)
    method, *widths = header or (_LZ4, *[8] * width)
    if method > _LZ4 or len(widths) != width or not set(widths).issubset(_BIT_WIDTHS):
        raise ValueError("unknown header")
    size = words.shape[1] * sum(widths) // 8
    blocks = [each[len(header) :] for each in packed]
    data = _unpack_lz4(blocks, size) if method == _LZ4 else b"".join(blocks)
    bodies = np.frombuffer(data, np.uint8).reshape(len(packed), size)
    if not widths[0]:
        into[...] = 0
    # Plane by plane is several times as fast as one transposed copy, and widening the first clears all the others.
    for significance, bits, columns in _planes(widths, words.shape[1]):
        plane = _unpacked(bodies[:, columns], bits)
        if significance == 0:
            words[...] = plane
        elif header or plane.max():
            into.reshape(len(packed), -1, width)[:, :, significance] = plane


def _planes(widths: Sequence[int], count: int) -> list[tuple[int, int, slice]]:
    """Return the significance, the bit width and the place in a body of each plane that is not all zero."""
    ends = [count * sum(widths[:number]) // 8 for number in range(len(widths) + 1)]
    return [(number, bits, slice(*ends[number : number + 2])) for number, bits in enumerate(widths) if bits]


def _pack(words: Values, bits: int, out: Values) -> None:
    """Keep the low `bits` of each word."""
    if bits == 8:
        out[...] = words
        return
    slices = words.astype(np.uint8).reshape(len(words), 8 // bits, -1)
    slices *= (1 << np.arange(0, 8, bits, dtype=np.uint8))[:, None]
    np.bitwise_or.reduce(slices, 1, out=out)


def _unpacked(plane: Values, bits: int) -> Values:
    if bits == 8:
        return plane
    slices: Values = plane[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    slices &= (1 << bits) - 1
    return slices.reshape(len(plane), -1)


def _unpack_lz4(blocks: Sequence[memoryview], size: int) -> Any:
    """Decode blocks of `size` bytes each in one call, by presenting them as one frame."""
    parts = [part for each in blocks for part in (len(each).to_bytes(4, "little"), each)]
    try:
        return _codec("lz4").decompress(b"".join([_FRAME_START, *parts, _FRAME_END]), size * len(blocks))
    except OSError as error:
        raise ValueError(str(error)) from error
