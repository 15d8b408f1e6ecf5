"""Arrays that outlive their statement, as those that a model keeps do."""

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
from .memory import MemoryArray


def room_for(nbytes: int, run: Run) -> AbstractContextManager[object]:
    """Have the pool give way to such arrays, as far as it can."""
    return run.reservation.hold(max(0, min(nbytes, run.spare_bytes // 2)), "what the model keeps of its source")


@contextmanager
def lasting_zeros(shape: Shape, dtype: DTypeLike, run: Run) -> Iterator[Values]:
    """To be filled inside the block. One that is large for the memory limit lies in a temporary file."""
    nbytes = prod(shape) * np.dtype(dtype).itemsize
    with room_for(nbytes, run):
        if nbytes <= run.reservation.pool.capacity // 4:
            yield np.zeros(shape, dtype)
            return
        from tempfile import TemporaryFile

        with io_errors("spill to a temporary file"), TemporaryFile(dir=run.spill_folder) as file:
            # A full disk must show here: through the map it would be a SIGBUS.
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
