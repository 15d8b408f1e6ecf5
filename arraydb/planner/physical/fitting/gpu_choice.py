"""Whether a decomposition runs on the GPU, and how its memory is divided there."""

from math import prod

from arraydb_operators.arrays.chunked import SMALL_CELLS
from arraydb_operators.runtime.cuda import Cuda
from arraydb_operators.tensors.gpu import Placement
from arraydb_storage import Grid
from arraydb_storage.buffer.pool import chunk_cells
from arraydb_storage.grid import automatic_chunks
from arraydb_storage.system.sizes import format_size

from ....models.array_layout import Layout
from ....runtime.settings import Settings
from ....schemas import shape_text


def place(layout: Layout, settings: Settings) -> Placement | None:
    """`None` for the CPU, which also keeps a sparse tensor, and an array too small to repay the GPU's latency."""
    if settings.device == "cpu" or layout.nonzeros is not None or layout.cells <= SMALL_CELLS:
        return None
    # Whole steps, so that the plan does not change with every byte that other programs take.
    limit = settings.device_memory_limit or max(1, Cuda().free_bytes * 9 // 10 >> 28) << 28
    fits = layout.nbytes <= limit * 3 // 4
    working = limit - layout.nbytes if fits else limit // 4
    cells = min(Cuda.block_cells, chunk_cells(working))
    if layout.cells <= cells:
        blocks = layout.shape
    elif layout.chunks is None:
        blocks = automatic_chunks(layout.shape, cells * 2 // 3)
    else:
        blocks = Grid.regular(layout.shape, layout.chunks).coarsen(cells // 2).refine(cells).largest
    buffers = 0 if fits else 2 * prod(blocks) * layout.itemsize
    return Placement(blocks, limit - working - buffers, working)


def draw_placement(placement: Placement, nbytes: int) -> list[str]:
    streamed = nbytes - placement.resident_bytes
    return [
        f"device: cuda, in blocks of {shape_text(placement.blocks)}; the predicted times are the CPU's",
        f"uploads: {format_size(nbytes)} at first, then {format_size(streamed) if streamed else 'none'} per pass",
    ]
