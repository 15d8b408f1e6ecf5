"""Reusable memory for the temporary arrays of each chunk.

The C allocator often returns a freed temporary to the system, and mapping it again for every chunk can triple the time
of a pass. The functions here match NumPy's of the same name, but their results lie in buffers that each thread keeps.
A buffer is reused only when its array and all views of that are gone, so a caller may keep a result for any time.
"""

import mmap
import threading
import weakref
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

_LEAST_BYTES, _KEPT_BYTES = 1 << 17, 1 << 25
"""The smallest array that is worth a buffer, and the most that one thread keeps."""
_LEAST_CELLS = _LEAST_BYTES // 8


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.kept: list[tuple[mmap.mmap, weakref.ref[Values]]] = []
        """Each buffer and the array that was last placed in it, the most recent last."""


_buffers = _Buffers()


def empty(shape: Shape, dtype: DTypeLike) -> Values:
    dtype = np.dtype(dtype)
    if not _LEAST_BYTES <= (nbytes := prod(shape) * dtype.itemsize) <= _KEPT_BYTES // 2 or dtype.hasobject:
        return np.empty(shape, dtype)
    kept = _buffers.kept
    for at in reversed(range(len(kept))):
        if kept[at][1]() is None and nbytes <= len(kept[at][0]) <= 2 * nbytes:
            buffer = kept.pop(at)[0]
            break
    else:
        buffer = mmap.mmap(-1, nbytes + nbytes // 8, mmap.MAP_PRIVATE)  # The margin lets similar sizes share it.
        while len(buffer) + sum(len(each) for each, _ in kept) > _KEPT_BYTES:
            del kept[0]
    # Since the buffer is not itself an array, NumPy makes this array the base of every view of it.
    array: Values = np.ndarray(shape, dtype, buffer)
    kept.append((buffer, weakref.ref(array)))
    return array


def full(shape: Shape, value: Any, dtype: DTypeLike) -> Values:
    out = empty(shape, dtype)
    np.copyto(out, value, "unsafe")
    return out


def copy(values: Values, dtype: DTypeLike | None = None) -> Values:
    """A row-major copy."""
    return full(values.shape, values, values.dtype if dtype is None else dtype)


def astype(values: Values, dtype: np.dtype[Any]) -> Values:
    """`values` themselves if they have this type already."""
    if values.dtype == dtype or not (isinstance(values, np.ndarray) and values.flags.c_contiguous):
        return values.astype(dtype, copy=False)
    return copy(values, dtype)


def concatenate(parts: Sequence[Values]) -> Values:
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return np.concatenate(parts, out=empty(shape, np.result_type(*parts)))


def take(values: Values, rows: Values) -> Values:
    """Along the first axis. The rows must exist, since checking them would make NumPy copy the result."""
    return values.take(rows, 0, empty((len(rows), *values.shape[1:]), values.dtype), "clip")


def matmul(left: Values, right: Values) -> Values:
    if (left.size < _LEAST_CELLS and right.size < _LEAST_CELLS) or not isinstance(left, np.ndarray):
        return left @ right
    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    return np.matmul(left, right, out=empty(shape, np.result_type(left, right)))


def apply(function: Any, *operands: Values) -> Any:
    """Call a function of arrays. If it is a ufunc of large row-major arrays of numbers, the result goes in a buffer."""
    large = [each for each in operands if each.size >= _LEAST_CELLS]
    if not (large and isinstance(function, np.ufunc) and all(each.dtype.kind in "biuf" for each in operands)):
        return function(*operands)
    if any(0 < each.strides[0] < each.strides[-1] for each in large):  # NumPy's own result keeps their layout.
        return function(*operands)
    dtype = function.resolve_dtypes((*(each.dtype for each in operands), None))[-1]
    return function(*operands, out=empty(np.broadcast_shapes(*(each.shape for each in operands)), dtype))
