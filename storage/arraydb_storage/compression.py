"""Compressing one piece of a stream: the bytes of its values are grouped by significance, then packed by LZ4."""

from functools import cache
from typing import Any

import numpy as np

from .values import Values

_SMALLEST_BYTES = 1 << 12
_SAMPLES, _SAMPLED_VALUES = 8, 128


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


def compress(data: Values, width: int) -> bytes:
    packed: bytes = _codec().compress(np.ascontiguousarray(data.reshape(-1, width).T), asbytes=True)
    return packed


def decompress(packed: Values, width: int, into: Values) -> None:
    planes = np.frombuffer(_codec().decompress(packed, into.size, asbytes=True), np.uint8).reshape(width, -1)
    # Plane by plane is several times as fast as one transposed copy, whose inner loop is only `width` long.
    for significance, plane in enumerate(planes):
        into[significance::width] = plane
