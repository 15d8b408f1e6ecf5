"""An NVIDIA GPU, through CuPy. `CUDA_VISIBLE_DEVICES` chooses among several."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

from arraydb_storage import LimitError, QueryError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from .device import Device


class Cuda(Device):
    """Arithmetic is queued on the default stream. Each uploading thread has a stream of its own, so the two overlap."""

    name = "cuda"
    block_cells = 1 << 27

    def __init__(self) -> None:
        try:
            import cupy
        except ImportError as error:
            raise QueryError("device 'cuda' needs CuPy; run pip install '.[cuda]' in arraydb's source") from error
        self.arrays, self._thread = cupy, threading.local()
        try:
            self.free_bytes: int = cupy.cuda.runtime.memGetInfo()[0]
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise QueryError(f"device 'cuda' found no GPU to use: {error}") from error

    def scratch(self, shape: Shape, dtype: DTypeLike) -> Values:
        empty: Values = self.arrays.empty(shape, dtype)
        return empty

    def get(self, values: Values) -> Values:
        fetched: Values = self.arrays.asnumpy(values)
        return fetched

    def upload(self, values: Values, target: Values) -> None:
        """Copy into part of an array on the GPU, by way of pinned memory, and wait for this copy alone."""
        cuda = self.arrays.cuda
        if not hasattr(self._thread, "stream"):
            self._thread.stream = cuda.Stream(non_blocking=True)
        pinned = np.frombuffer(cuda.alloc_pinned_memory(values.nbytes), values.dtype, values.size).reshape(values.shape)
        pinned[...] = values
        with self._thread.stream as stream:
            arrived = self.arrays.empty(values.shape, values.dtype)
            arrived.set(pinned, stream)
            target[...] = arrived
            stream.synchronize()

    def fence(self) -> Callable[[], object]:
        """A function that waits for the arithmetic that has been queued so far."""
        wait: Callable[[], object] = self.arrays.cuda.get_current_stream().record().synchronize
        return wait

    @contextmanager
    def borrow(self) -> Iterator[None]:
        """GPU memory that is allocated inside the `with` block is returned to the system afterwards."""
        try:
            yield
        except self.arrays.cuda.memory.OutOfMemoryError as error:
            raise LimitError("the GPU ran out of memory; lower device_memory_limit") from error
        finally:
            self.arrays.get_default_memory_pool().free_all_blocks()
            self.arrays.get_default_pinned_memory_pool().free_all_blocks()
