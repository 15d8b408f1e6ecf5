"""The estimated times of products, which serve only to compare plans, and the choice of what to multiply first."""

from functools import lru_cache
from math import prod

from arraydb_storage.grid import Shape, ceil_div

Modes = tuple[int, ...]

WRITE_NANOSECONDS = 0.25
"""The time to write one cell of an intermediate and read it again."""
READ_CELL_NANOSECONDS, _MULTIPLY_NANOSECONDS = 0.15, 0.009
_CACHED_CELLS = 100_000
_LANES = 8
"""It is fixed, so that a statement takes the same plan on every processor."""


def product_nanoseconds(cells: int, rows: int, after: int) -> float:
    """The time to multiply a mode, which has `after` cells in the modes after it. Part-filled vectors cost as whole."""
    along = rows if after == 1 else after
    arithmetic = _MULTIPLY_NANOSECONDS * rows * ceil_div(along, _LANES) * _LANES / max(1, along)
    return cells * (max(READ_CELL_NANOSECONDS, arithmetic) + min(READ_CELL_NANOSECONDS, arithmetic) / 4)


@lru_cache(4096)
def best_run(shape: Shape, summed: Modes, rank: int) -> tuple[float, int, int]:
    """The time of the best contraction, and the range of `summed` that it multiplies first: some neighbouring modes."""
    cells = prod(shape)

    def nanoseconds(first: int, last: int) -> float:
        depth, after = prod(shape[summed[first] : summed[last - 1] + 1]), prod(shape[summed[last - 1] + 1 :])
        packed, left = max(rank, _LANES) * depth, rank * cells // max(1, depth)
        packed *= 1 if packed < _CACHED_CELLS else 4
        another_call = 0 if last - first == len(summed) else 1500 + READ_CELL_NANOSECONDS * left
        return product_nanoseconds(cells, rank, after) + WRITE_NANOSECONDS * (packed + left) + another_call

    ranges = [(first, last) for first in range(len(summed)) for last in range(first + 1, len(summed) + 1)]
    runs = [(first, last) for first, last in ranges if summed[last - 1] - summed[first] == last - 1 - first]
    return min((nanoseconds(*run), *run) for run in runs)


def contraction_scratch(shape: Shape, summed: Modes, rank: int) -> int:
    """The cells that the contraction of a chunk allocates at most."""
    _, first, last = best_run(shape, summed, rank)
    depth = prod(shape[summed[first] : summed[last - 1] + 1])
    return (2 * rank + 2 * _LANES) * depth + 2 * rank * (prod(shape) // depth)
