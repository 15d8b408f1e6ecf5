"""TTM and contraction of one chunk. A chunk is never unfolded; it is viewed in place as (before, mode, after)."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..runtime.scratch import astype, matmul
from ..runtime.threads import blas_kernel
from .tiles import TILE_WORK, UNPACKED_KERNELS, multiply_in_tiles

Modes = tuple[int, ...]
_SMALL_CALL_WORK = 12_000
"""Below this many multiply-adds, a call of BLAS costs more than rearranging its operand would."""


def multiply(matrix: Values, block: Values, *, rows_first: bool = False) -> Values:
    """`matrix` (J, K) times the middle mode of `block` (A, K, B), giving (A, J, B).

    Where it is free to choose, the result lies in memory in that order or, if `rows_first`, as (J, A, B).
    """
    rows, (before, depth, after) = len(matrix), block.shape
    if (
        rows > 1
        and rows * block.size > TILE_WORK
        and blas_kernel() in UNPACKED_KERNELS
        and isinstance(block, np.ndarray)
    ):
        return multiply_in_tiles(matrix, block)
    if after == 1:
        return (matmul(matrix, block[:, :, 0].T).T if rows_first else matmul(block[:, :, 0], matrix.T))[:, :, None]
    if before == 1:
        return matmul(matrix, block.reshape(depth, after))[None]
    if before > 64 and after < 64 and rows > 1 and rows * depth * after < _SMALL_CALL_WORK:
        return matmul(matrix, block.swapaxes(0, 1).reshape(depth, -1)).reshape(rows, before, after).swapaxes(0, 1)
    return matmul(matrix, block)


def multiply_mode(matrix: Values, block: Values, mode: int) -> Values:
    """TTM on one chunk."""
    if block.strides[0] < block.strides[-1] and block.T.strides[-1] == block.itemsize:
        return multiply_mode(matrix, block.T, block.ndim - 1 - mode).T
    shape = block.shape
    view = astype(block, matrix.dtype).reshape(prod(shape[:mode]), shape[mode], -1)
    return multiply(matrix, view).reshape(*shape[:mode], len(matrix), *shape[mode + 1 :])


def khatri_rao(factors: Sequence[Values]) -> Values:
    """The row-wise Kronecker product of R x I matrices; the last one's index runs fastest."""
    product = factors[-1]
    for factor in factors[-2::-1]:
        product = (factor[:, :, None] * product[:, None, :]).reshape(len(factor), -1)
    return product


def contract_chunk(block: Values, summed: Modes, factors: Sequence[Values]) -> Values:
    """Sum the modes `summed` of a chunk against each row of their factors, giving (R, the other modes...).

    One run of neighbouring modes goes through a matrix product, and the far smaller result is contracted further.
    """
    if block.strides[0] < block.strides[-1] and block.T.strides[-1] == block.itemsize:
        node = contract_chunk(block.T, tuple([block.ndim - 1 - mode for mode in summed[::-1]]), factors[::-1])
        return node.transpose(0, *range(node.ndim - 1, 0, -1))
    shape, rank = block.shape, len(factors[0])
    first, last = best_run(shape, summed, rank)[1:]
    start, stop = summed[first], summed[last - 1] + 1
    view = astype(block, factors[0].dtype).reshape(prod(shape[:start]), prod(shape[start:stop]), -1)
    node = multiply(khatri_rao(factors[first:last]), view, rows_first=True).swapaxes(0, 1)
    node = node.reshape(rank, *shape[:start], *shape[stop:])
    if last - first == len(summed):
        return node
    rest = (*summed[:first], *[mode - (stop - start) for mode in summed[last:]])
    return contract_node(node, rest, [*factors[:first], *factors[last:]])


def contract_node(node: Values, summed: Modes, factors: Sequence[Values]) -> Values:
    """Like `contract_chunk`, where the first axis is the rank. Row r of each factor multiplies only slice r."""
    rank, *shape = node.shape
    for first, last, before, depth, after in _node_steps(tuple(shape), summed):
        weights = khatri_rao(factors[first:last])
        if after == 1:
            node = node.reshape(rank, before, depth) @ weights[:, :, None]
        else:
            node = weights[:, None, None, :] @ node.reshape(rank, before, depth, after)
    return node.reshape(rank, *[side for mode, side in enumerate(shape) if mode not in summed])


def _runs(summed: Modes) -> list[tuple[int, int]]:
    """Each range of `summed` whose modes are neighbours."""
    pairs = [(first, last) for first in range(len(summed)) for last in range(first + 1, len(summed) + 1)]
    return [(first, last) for first, last in pairs if summed[last - 1] - summed[first] == last - 1 - first]


@lru_cache(4096)
def best_run(shape: Shape, summed: Modes, rank: int) -> tuple[float, int, int]:
    """The estimated nanoseconds of the best contraction, and the range of `summed` that it multiplies first."""
    cells = prod(shape)

    def nanoseconds(first: int, last: int) -> float:
        depth, after = prod(shape[summed[first] : summed[last - 1] + 1]), prod(shape[summed[last - 1] + 1 :])
        written = rank * (cells // depth + (depth if last - first > 1 else 0))
        return product_nanoseconds(cells, rank, after) + WRITE_NANOSECONDS * written

    return min((nanoseconds(*run), *run) for run in _runs(summed))


def contraction_scratch(shape: Shape, summed: Modes, rank: int) -> int:
    """The cells that `contract_chunk` allocates at most."""
    _, first, last = best_run(shape, summed, rank)
    depth = prod(shape[summed[first] : summed[last - 1] + 1])
    return rank * (2 * depth + 2 * (prod(shape) // depth))


WRITE_NANOSECONDS = 0.7
"""The time to write one cell of an intermediate and read it again. The estimates are used only to compare plans."""


def product_nanoseconds(cells: int, rows: int, after: int) -> float:
    """The estimated time of `multiply`, which is slower where the modes after the multiplied one have few cells."""
    return cells * (0.2 + 0.022 * rows) * (1.15 if after == 1 else 1 + 15 / (after + 5))


@lru_cache(4096)
def _node_steps(shape: Shape, summed: Modes) -> list[tuple[int, int, int, int, int]]:
    """Plan a contraction greedily: each step sums the neighbouring modes that leave the least to write."""
    sides, left, steps = list(shape), set(range(len(summed))), []
    while left:
        options = []
        for first, last in _runs(summed):
            if left.issuperset(range(first, last)):
                start, stop = summed[first], summed[last - 1] + 1
                before, depth, after = prod(sides[:start]), prod(sides[start:stop]), prod(sides[stop:])
                calls = 0 if after == 1 else 64 * before
                cost = before * after + calls + (depth if last - first > 1 else 0)
                options.append((cost, first - last, (first, last, before, depth, after)))
        steps.append(min(options)[2])
        for index in range(*steps[-1][:2]):
            left.remove(index)
            sides[summed[index]] = 1
    return steps
