"""Reusable memory for the temporary arrays of each chunk.

The C allocator often returns a freed temporary to the system, and mapping it again for every chunk can triple the time
of a pass. The functions here match NumPy's of the same name, but their results lie in buffers that each thread keeps.
A buffer is reused only when its array and all views of that are gone, so a caller may keep a result for any time.
"""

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


class _Buffers:
    def __init__(self) -> None:
        self.kept: list[tuple[Values, weakref.ref[Values]]] = []
        """Each buffer and the array that was last placed in it, the most recent last."""


_of_all_threads = weakref.WeakKeyDictionary[_Buffers, None]()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.buffers = _Buffers()
        _of_all_threads[self.buffers] = None


_thread = _Thread()


def empty(shape: Shape, dtype: DTypeLike) -> Values:
    dtype = np.dtype(dtype)
    if not _LEAST_BYTES <= (nbytes := prod(shape) * dtype.itemsize) <= _KEPT_BYTES // 2 or dtype.hasobject:
        return np.empty(shape, dtype)
    kept = _thread.buffers.kept
    for at in reversed(range(len(kept))):
        if nbytes <= len(kept[at][0]) <= 2 * nbytes and kept[at][1]() is None:
            buffer = kept.pop(at)[0]
            break
    else:
        buffer = np.empty(nbytes + nbytes // 8, np.uint8)  # The margin lets similar sizes share it.
        while len(buffer) + sum(len(each) for each, _ in kept) > _KEPT_BYTES:
            del kept[0]
    # An array that is made from a memoryview becomes the base of all its views, so they keep it alive.
    array = np.frombuffer(buffer.data, dtype, nbytes // dtype.itemsize)
    kept.append((buffer, weakref.ref(array)))
    return array.reshape(shape)


def release() -> None:
    """Stop keeping the buffers of all threads. Those that are in use stay valid."""
    for reference in _of_all_threads.keyrefs():
        if buffers := reference():
            buffers.kept = []


def full(shape: Shape, value: Any, dtype: DTypeLike) -> Values:
    out = empty(shape, dtype)
    out[...] = value
    return out


def copy(values: Values, dtype: DTypeLike | None = None) -> Values:
    """A row-major copy."""
    dtype = values.dtype if dtype is None else dtype
    return values.astype(dtype, "C") if values.size < _LEAST_CELLS else full(values.shape, values, dtype)


def astype(values: Values, dtype: np.dtype[Any]) -> Values:
    """`values` themselves if they have this type already."""
    if values.dtype == dtype:
        return values
    if not (isinstance(values, np.ndarray) and values.flags.c_contiguous):
        return values.astype(dtype)
    return copy(values, dtype)


def concatenate(parts: Sequence[Values]) -> Values:
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return np.concatenate(parts, out=empty(shape, np.result_type(*parts)))


def take(values: Values, rows: Values) -> Values:
    """Along the first axis. The rows must exist, since checking them would make NumPy copy the result."""
    return values.take(rows, 0, empty((len(rows), *values.shape[1:]), values.dtype), "clip")


def apply(function: Any, *operands: Values) -> Any:
    """Call a function of arrays. If it is a ufunc with a large row-major result, that goes in a buffer."""
    if not (isinstance(function, np.ufunc) and (shape := _large_result(operands))):
        return function(*operands)
    return function(*operands, out=empty(shape, function.resolve_dtypes((*(x.dtype for x in operands), None))[-1]))


def where(condition: Values, first: Values, second: Values) -> Values:
    """`np.where` has no `out`, so a large result is chosen by arithmetic on the values' bits."""
    if first.dtype != second.dtype or not (shape := _large_result((condition, first, second))):
        return np.where(condition, first, second)
    bits = np.dtype(f"u{first.itemsize}")
    out = np.bitwise_xor(first.view(bits), second.view(bits), out=empty(shape, bits))
    out *= condition
    out ^= second.view(bits)
    return np.asarray(out.view(first.dtype))


def _large_result(operands: Sequence[Values]) -> Shape | None:
    """Its shape, if the operands are native numbers. NumPy's own result is better for transposed ones."""
    if prod([getattr(each, "size", 0) for each in operands]) < _LEAST_CELLS:  # A traced symbol has no size.
        return None
    for each in operands:
        is_transposed = each.size >= _LEAST_CELLS and 0 < each.strides[0] < each.strides[-1]
        if is_transposed or each.dtype.kind not in "biuf" or not each.dtype.isnative:
            return None
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    return shape if prod(shape) >= _LEAST_CELLS else None
