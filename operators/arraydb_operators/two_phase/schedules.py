"""The order of phase 2's updates. A unit is a mode and one of its partitions; a schedule is one cycle of units."""

from collections.abc import Callable
from functools import partial
from itertools import product

from arraydb_storage.grid import Key, Shape

Unit = tuple[int, int]


def mode_centric(partitions: Shape) -> list[Unit]:
    return [(mode, index) for mode, count in enumerate(partitions) for index in range(count)]


def block_centric(position: Callable[[Key, int], int], partitions: Shape) -> list[Unit]:
    """Visit the blocks along a curve through the enclosing power-of-two cube, and update each one's units."""
    bits = max(1, (max(partitions) - 1).bit_length())
    blocks = sorted(product(*map(range, partitions)), key=lambda block: position(block, bits))
    return [unit for block in blocks for unit in enumerate(block)]


def fiber_position(block: Key, bits: int) -> int:
    return sum(index << bits * place for place, index in enumerate(reversed(block)))


def z_position(block: Key, bits: int) -> int:
    position = 0
    for bit in reversed(range(bits)):
        for index in block:
            position = position << 1 | index >> bit & 1
    return position


def hilbert_position(block: Key, bits: int) -> int:
    """Undo the curve's turns and reflections from the coarsest level down. The Z position is then its Gray code."""
    axes = list(block)
    for bit in reversed(range(1, bits)):
        finer = (1 << bit) - 1
        for axis in range(len(axes)):
            exchanged = finer if axes[axis] >> bit & 1 else (axes[0] ^ axes[axis]) & finer
            if not axes[axis] >> bit & 1:
                axes[axis] ^= exchanged
            axes[0] ^= exchanged
    gray, position = z_position(tuple(axes), bits), 0
    while gray:
        gray, position = gray >> 1, position ^ gray
    return position


SCHEDULES: dict[str, Callable[[Shape], list[Unit]]] = {
    "mode": mode_centric,
    "fiber": partial(block_centric, fiber_position),
    "z": partial(block_centric, z_position),
    "hilbert": partial(block_centric, hilbert_position),
}
