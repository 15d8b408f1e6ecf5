"""Compressing one piece of a stream: the bytes of its values are grouped by significance, then packed by LZ4."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .grid import ceil_div
from .values import Values

_SMALLEST_BYTES = 1 << 12
_SAMPLES, _SAMPLED_VALUES = 8, 128
_SHORTEST_MATCH = 4


@cache
def _codec() -> Any:
    import pyarrow

    return pyarrow.Codec("lz4_raw")


def worthwhile_share(dtype: np.dtype[Any]) -> float:
    """The share of its size to which data must shrink. Floats feed the kernels, which feel any slower read."""
    return 0.35 if dtype.kind == "f" else 0.7


def looks_compressible(data: Values, width: int, share: float) -> bool:
    """Judged by how many bytes differ from those of the value before, in a sample, so the codec need not be loaded."""
    if data.size < _SMALLEST_BYTES:
        return False
    stride = data.size // width // _SAMPLES * width
    sample = data[: _SAMPLES * stride].reshape(_SAMPLES, stride)[:, : _SAMPLED_VALUES * width]
    changed = sample[:, width:] != sample[:, :-width]
    return bool(np.count_nonzero(changed) <= share * changed.size)


def compress(pieces: Values, width: int, share: float) -> list[bytes]:
    """Each row of bytes by itself. Where only leaving out the high, empty planes pays, LZ4's search is spared."""
    words = pieces.view(f"<u{width}")
    count, length = words.shape
    used = int(np.bitwise_or.reduce(words, None))
    needed = ceil_div(used.bit_length(), 8)
    if count >= _SAMPLES and 0 < needed < share * width:
        (sample,) = _planes(words[:, : length // count].reshape(1, -1), needed, used)
        if _codec().compress(sample).size > share * sample.size:
            return _zero_padded(_planes(words, needed, used), length * width)
    return [_codec().compress(each, asbytes=True) for each in _planes(words, width, used)]


def _planes(words: Values, count: int, used: int) -> Values:
    """The lowest bytes of each row's words, then the next lowest. Narrowing words is far quicker than picking bytes."""
    planes = np.zeros((len(words), count, words.shape[1]), np.uint8)
    for significance in range(count):
        if used >> 8 * significance & 255:
            planes[:, significance] = words >> 8 * significance if significance else words
    return planes


def _zero_padded(rows: Values, size: int) -> list[bytes]:
    """LZ4 blocks of `size` bytes: a row and a zero as literals, that zero repeated, and five closing literals."""

    def beyond_token(length: int) -> bytes:
        full, rest = divmod(length - 15, 255)
        return b"\xff" * full + bytes([rest])

    literals = rows[0].size + 1
    opening = b"\xff" + beyond_token(literals)
    closing = b"\0" + b"\1\0" + beyond_token(size - literals - 5 - _SHORTEST_MATCH) + b"\x50" + bytes(5)
    return [b"".join((opening, row.data, closing)) for row in rows]


def decompress(packed: Sequence[memoryview], width: int, into: Values) -> None:
    """Pieces of equal size that follow each other in `into`."""
    unpack, size = _codec().decompress, into.size // len(packed)
    data = b"".join([unpack(each, size) for each in packed])
    planes = np.frombuffer(data, np.uint8).reshape(len(packed), width, -1)
    # Plane by plane is several times as fast as one transposed copy, and widening the first clears all the others.
    into.view(f"<u{width}").reshape(len(packed), -1)[...] = planes[:, 0]
    for significance in range(1, width):
        if planes[:, significance].max():
            into.reshape(len(packed), -1, width)[:, :, significance] = planes[:, significance]
