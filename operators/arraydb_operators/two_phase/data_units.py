"""The data units of 2PCP's phase 2, stored as pages of a buffer pool. A unit is one partition of one mode's factor.

A unit is a stack of R x I matrices: one partition of a factor, then that mode's sub-factor of each block in its slab.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from math import prod

import numpy as np

from arraydb_storage import BufferPool, Grid, Reservation, SpillFile
from arraydb_storage.grid import Key, Shape
from arraydb_storage.schema.values import Values

from .schedules import Unit, mode_centric


@dataclass(frozen=True)
class Blocks:
    """An array cut into blocks whose sides differ by at most one."""

    grid: Grid
    rank: int

    @classmethod
    def even(cls, shape: Shape, partitions: Shape, rank: int) -> "Blocks":
        pairs = zip(shape, partitions, strict=True)
        return cls(Grid(tuple(tuple(side * at // count for at in range(count + 1)) for side, count in pairs)), rank)

    @property
    def partitions(self) -> Shape:
        return tuple(map(len, self.grid.spans))

    def unit_shape(self, unit: Unit) -> Shape:
        spans = self.grid.spans[unit[0]]
        return 1 + self.grid.count // len(spans), self.rank, len(spans[unit[1]])

    def unit_bytes(self) -> dict[Unit, int]:
        return {unit: 8 * prod(self.unit_shape(unit)) for unit in mode_centric(self.partitions)}

    @property
    def product_bytes(self) -> int:
        """The R x R matrices that stay in memory: one per block and mode, one per unit, and those of an update."""
        return 8 * self.rank**2 * ((len(self.partitions) + 2) * self.grid.count + sum(self.partitions))

    def slot(self, block: Key, mode: int) -> int:
        """Where a block's sub-factor lies in its unit of `mode`."""
        slot = 0
        for other, (index, count) in enumerate(zip(block, self.partitions, strict=True)):
            slot = slot if other == mode else slot * count + index
        return 1 + slot


class Units:
    def __init__(self, blocks: Blocks, spill: SpillFile) -> None:
        self.blocks = blocks
        self.pages = {unit: spill.page(nbytes) for unit, nbytes in blocks.unit_bytes().items()}

    @contextmanager
    def pin(self, unit: Unit, reservation: Reservation) -> Iterator[Values]:
        with reservation.pin(self.pages[unit], write=True) as data:
            yield self._stack(unit, data)

    def factors(self, reservation: Reservation) -> list[Values]:
        """The whole factors, gathered without a swap."""
        parts: list[list[Values]] = [[] for _ in self.blocks.partitions]
        for unit, page in self.pages.items():
            parts[unit[0]].append(self._stack(unit, reservation.peek(page))[0].copy())
        return [np.concatenate(partitions, axis=1) for partitions in parts]

    def _stack(self, unit: Unit, data: Values) -> Values:
        return data.view(np.float64).reshape(self.blocks.unit_shape(unit))


def expected_swaps(blocks: Blocks, schedule: list[Unit], buffer: int, policy: str, iterations: int) -> float:
    """Evictions per virtual iteration, from a real pool that runs the schedule on pages scaled down to a few bytes."""
    sizes = blocks.unit_bytes()
    scale = max(8 * blocks.rank, min(sizes.values()) // 256)
    reservation = BufferPool(buffer // scale).reserve(policy)
    with SpillFile(reservation, None) as spill:
        pages = {unit: spill.page(nbytes // scale) for unit, nbytes in sizes.items()}
        with reservation.declare((pages[unit] for unit in schedule), cyclic=True):
            for unit in islice(cycle(schedule), iterations * len(sizes)):
                with reservation.pin(pages[unit]):
                    pass
    return reservation.counters.evictions / iterations
