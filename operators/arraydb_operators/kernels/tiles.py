"""A skinny matrix product as a batch of small ones.

With AVX-512, OpenBLAS multiplies small matrices without first packing them. On the products of a decomposition,
packing costs more than the arithmetic, so tiles of that size are two to three times as fast as one call.
"""

import numpy as np

from arraydb_storage.grid import ceil_div
from arraydb_storage.schema.values import Values

from ..runtime import scratch

UNPACKED_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")
TILE_WORK = 1_000_000
"""The most multiply-adds that those kernels do unpacked."""
_TILE_DEPTH = 128


def multiply_in_tiles(matrix: Values, block: Values) -> Values:
    """`matrix` (J, K) times the middle mode of `block` (A, K, B), giving (A, J, B)."""
    rows, (before, depth, after) = len(matrix), block.shape
    if after == 1:
        return _multiply_last(np.ascontiguousarray(matrix.T), block[:, :, 0])[:, :, None]
    if rows * depth * after <= TILE_WORK:
        return scratch.matmul(matrix, block)
    side = ceil_div(depth, ceil_div(depth, _TILE_DEPTH))
    width = TILE_WORK // (rows * side) // 8 * 8
    if width < 96:
        return scratch.matmul(matrix, block)
    tiled = after // width * width
    total = scratch.empty((before, rows, after), matrix.dtype)
    out = total
    for start in range(0, depth, side):
        left, right = matrix[:, start : start + side], block[:, start : start + side]
        if start == side:
            out = scratch.empty(total.shape, total.dtype)
        if tiled:
            np.matmul(left, _column_tiles(right[:, :, :tiled], width), out=_column_tiles(out[:, :, :tiled], width))
        np.matmul(left, right[:, :, tiled:], out=out[:, :, tiled:])
        if start:
            total += out
    return total


def _column_tiles(block: Values, width: int) -> Values:
    return block.reshape(*block.shape[:2], -1, width).swapaxes(1, 2)


def _multiply_last(columns: Values, block: Values) -> Values:
    (count, depth), rank = block.shape, columns.shape[1]
    height = min(256, TILE_WORK // columns.size)
    if height < 16 or count <= height:
        return scratch.matmul(block, columns)
    out = scratch.empty((count, rank), columns.dtype)
    tiled = count // height * height
    np.matmul(block[:tiled].reshape(-1, height, depth), columns, out=out[:tiled].reshape(-1, height, rank))
    np.matmul(block[tiled:], columns, out=out[tiled:])
    return out
