"""A dense tensor on a GPU, and running a method there.

As many blocks as fit stay on the GPU. The rest pass through two buffers in turn, one filling while the other is
multiplied. Every pass reads every block, so no other choice of resident blocks would move fewer bytes.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod

from arraydb_storage import Box, BufferPool, Grid
from arraydb_storage.grid import Key, Shape, shape_of, slices, within
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, Modes
from ..arrays.slicing import Sliced
from ..runtime.cuda import Cuda
from ..runtime.run import Run
from ..runtime.threads import Out
from .dense.tensor import DenseTensor
from .tensor import Tensor


@dataclass(frozen=True)
class Placement:
    """How the GPU's memory is divided."""

    blocks: Shape
    resident_bytes: int
    working_bytes: int
    """For intermediates and the kernels' scratch."""

    def fit(self, method: Callable[[Tensor, float, Run], Out], tensor: Tensor, sum_of_squares: float, run: Run) -> Out:
        """Run a method on the GPU."""
        gpu, working = Cuda(), BufferPool(self.working_bytes, "device_memory_limit").reserve()
        with gpu.borrow():
            there = replace(run, reservation=working, threads=1, device=gpu, parent=run)
            return method(GpuTensor(tensor.array, self, gpu), sum_of_squares, there)


class GpuTensor(DenseTensor):
    """Its blocks are CuPy arrays, on which the dense kernels run unchanged."""

    def __init__(self, source: ChunkedArray, placement: Placement, gpu: Cuda) -> None:
        super().__init__(Streamed(source, placement, gpu))


class Streamed(ChunkedArray):
    computed = False

    def __init__(self, source: ChunkedArray, placement: Placement, gpu: Cuda) -> None:
        self._source, self._gpu, self.shape, self.dtype = source, gpu, source.shape, source.dtype
        self._grid = grid = Grid.regular(self.shape, placement.blocks)
        # All that uploads write to is allocated now. Later, memory could be handed out that a queued kernel still uses.
        self._resident: dict[Key, Values] = {}
        self._filled: set[Key] = set()
        room = placement.resident_bytes
        for key in grid.keys():
            shape = shape_of(grid.box(key))
            if (size := prod(shape) * self.dtype.itemsize) <= room:
                self._resident[key], room = gpu.arrays.empty(shape, self.dtype), room - size
        self._buffers: deque[tuple[Values, Callable[[], object]]] = deque(
            (gpu.arrays.empty(prod(grid.largest), self.dtype), gpu.fence())
            for _ in range(2 * (len(self._resident) < grid.count))
        )
        gpu.fence()()

    @contextmanager
    def lend(self, box: Box, run: Run) -> Iterator[Values]:
        overlaps = list(self._grid.overlaps(box))
        if len(overlaps) != 1:
            out = self._gpu.arrays.empty(shape_of(box), self.dtype)
            for overlap in overlaps:
                with self.lend(within(box, overlap.in_box), run) as values:
                    out[overlap.in_box] = values
            yield out
        elif (key := overlaps[0].key) in self._resident:
            if key not in self._filled:
                self._upload(self._grid.box(key), self._resident[key], run.host)
                self._filled.add(key)
            yield self._resident[key][overlaps[0].in_chunk]
        else:
            buffer, wait = self._buffers.popleft()
            wait()
            values = buffer[: prod(shape_of(box))].reshape(shape_of(box))
            self._upload(box, values, run.host)
            yield values
            self._buffers.append((buffer, self._gpu.fence()))

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        return self._grid

    def footprint(self, cells: int, run: Run) -> int:
        return 0 if cells <= prod(self._grid.largest) else cells * self.dtype.itemsize

    def _upload(self, box: Box, target: Values, host: Run) -> None:
        part = Sliced(self._source, box)
        grid = part.grid(host).coarsen(host.block_cells // 2)  # Each piece costs several calls of CUDA.
        pinned = 2 * prod(grid.largest) * self.dtype.itemsize  # Pinned memory is allocated in powers of two.
        # A nested map does not count the memory of its first thread, so that is reserved here.
        with host.reservation.hold(part.footprint(prod(grid.largest), host) + pinned, "an upload"):
            part.scan(
                host,
                lambda piece, values: self._gpu.upload(values, target[slices(piece)]),
                grid=grid,
                scratch_bytes=pinned,
            )
        host.stats["bytes_to_device"] = host.stats.get("bytes_to_device", 0) + target.nbytes
