"""Compressing one piece of a stream: the bytes of its values are grouped by significance, then packed by LZ4."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ..schema.values import Values

_SMALLEST_BYTES = 1 << 12
_SAMPLES, _SAMPLED_VALUES = 8, 128


@cache
def _codec() -> Any:
    import pyarrow  # Deferred for start-up time.

    return pyarrow.Codec("lz4_raw")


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


def compress(pieces: Values, width: int) -> list[bytes]:
    """Compress each row of bytes separately.

    Bytes are regrouped by narrowing words, which is fast, and all-zero planes are skipped.
    """
    words = pieces.view(f"<u{width}")
    planes, used = np.zeros((len(words), width, words.shape[1]), np.uint8), int(np.bitwise_or.reduce(words, None))
    for significance in range(width):
        if used >> 8 * significance & 255:
            planes[:, significance] = words >> 8 * significance if significance else words
    return [_codec().compress(each, asbytes=True) for each in planes]


def decompress(packed: Sequence[memoryview], width: int, into: Values) -> None:
    """Decompress pieces of equal size, one after another, into `into`."""
    unpack, size = _codec().decompress, into.size // len(packed)
    data = b"".join([unpack(each, size) for each in packed])
    planes = np.frombuffer(data, np.uint8).reshape(len(packed), width, -1)
    # Plane by plane is several times as fast as one transposed copy, and widening the first clears all the others.
    into.view(f"<u{width}").reshape(len(packed), -1)[...] = planes[:, 0]
    for significance in range(1, width):
        if planes[:, significance].max():
            into.reshape(len(packed), -1, width)[:, :, significance] = planes[:, significance]
