"""A stand-in for the part of CuPy that we use. As CuPy's do, its arrays refuse to meet NumPy's."""

from contextlib import AbstractContextManager
from types import SimpleNamespace

import numpy as np


def _unwrapped(value):
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("an array in main memory met one on the device")
    return value.inner if isinstance(value, DeviceArray) else value


def _wrapped(value):
    return DeviceArray(value) if isinstance(value, np.ndarray) else value


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.inner, name)
        return (lambda *given, **named: _wrapped(found(*given, **named))) if callable(found) else _wrapped(found)

    def __array__(self, *given, **named):
        raise TypeError("an array on the device was read as if in main memory")

    def __array_ufunc__(self, ufunc, method, *given, out=None):
        return _wrapped(ufunc(*map(_unwrapped, given), out=out and tuple(map(_unwrapped, out))))

    def __array_function__(self, function, types, given, named):
        return _wrapped(function(*map(_unwrapped, given), **named))

    def __getitem__(self, key):
        return _wrapped(self.inner[key])

    def __setitem__(self, key, values):
        self.inner[key] = _unwrapped(values)

    def __len__(self):
        return len(self.inner)

    def set(self, values, stream):
        self.inner[...] = values


class Stream(AbstractContextManager):
    def __init__(self, non_blocking=False):
        self.synchronize, self.record = lambda: None, lambda: self

    def __exit__(self, *failure):
        return None


def asarray(values, dtype=None):
    if isinstance(values, DeviceArray):
        return values.astype(dtype or values.dtype, copy=False)
    return DeviceArray(np.array(values, dtype))


def asnumpy(values):
    return values.inner.copy()


def zeros(shape, dtype):
    return DeviceArray(np.zeros(shape, dtype))


def empty(shape, dtype):
    return DeviceArray(np.full(shape, 77, dtype))


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


get_default_pinned_memory_pool = get_default_memory_pool
cuda = SimpleNamespace(
    Stream=Stream,
    get_current_stream=Stream,
    alloc_pinned_memory=bytearray,
    memory=SimpleNamespace(OutOfMemoryError=MemoryError),
    runtime=SimpleNamespace(memGetInfo=lambda: (1 << 33, 1 << 33), CUDARuntimeError=RuntimeError),
)
