"""Copies that stay valid after their statement ends, such as the pattern of holes that a model keeps."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from arraydb_storage.errors import io_errors
from arraydb_storage.grid import Shape, slices
from arraydb_storage.schema.values import Values
from arraydb_storage.system.files import write_at

from ..runtime.run import Run
from .chunked import ChunkedArray
from .in_memory import MemoryArray


def room_for(nbytes: int, run: Run) -> AbstractContextManager[object]:
    """Make the buffer pool free memory for such a copy, as far as it can."""
    return run.reservation.hold(max(0, min(nbytes, run.spare_bytes // 2)), "what the model keeps of its source")


@contextmanager
def lasting_zeros(shape: Shape, dtype: DTypeLike, run: Run) -> Iterator[Values]:
    """An array to fill inside the `with` block. If it is large for the memory limit, it maps a temporary file."""
    nbytes = prod(shape) * np.dtype(dtype).itemsize
    with room_for(nbytes, run):
        if nbytes <= run.reservation.pool.capacity // 4:
            yield np.zeros(shape, dtype)
            return
        from tempfile import TemporaryFile

        with io_errors("spill to a temporary file"), TemporaryFile(dir=run.spill_folder) as file:
            # Writing zeros reports a full disk as an error. A write through the memory map would raise SIGBUS.
            zeros = memoryview(bytes(1 << 18))
            for offset in range(0, nbytes, len(zeros)):
                write_at(file.fileno(), zeros[: nbytes - offset], offset)
            mapped = np.memmap(file, np.dtype(dtype), "r+", shape=shape)
        yield np.asarray(mapped)


def lasting(array: ChunkedArray, run: Run) -> MemoryArray:
    if isinstance(array, MemoryArray):
        return array
    with lasting_zeros(array.shape, array.dtype, run) as out:
        array.scan(run, lambda box, values: out.__setitem__(slices(box), values))
    return MemoryArray(out)
