"""TTM and contraction of one chunk, both in terms of the one product that each device supplies.

That product sums a range of neighbouring axes of an array against each row of the Khatri-Rao product of their factors.
Its result has the axes (row, the other axes...). If it is `per_component`, the array's first axis is that of the rows,
and row r multiplies only `array[r]`.
"""

from collections.abc import Sequence
from functools import lru_cache

from arraydb_storage.schema.values import Values

from ...runtime.device import CPU, Device
from .compiled_product import compiled_product
from .costs import Modes, best_run
from .layout import Product, Strided, strided
from .library_product import library_product

_PRODUCTS = {"cpu": compiled_product, "cuda": library_product}


def multiply_mode(
    matrix: Values, block: Values, mode: int, out: Values | None = None, *, add: bool = False, device: Device = CPU
) -> Values:
    """TTM on one chunk. The result has the matrix's type, and goes into `out` if that is given."""
    if out is None:
        shape, is_column_major = (
            (*block.shape[:mode], len(matrix), *block.shape[mode + 1 :]),
            strided(block).is_column_major,
        )
        out = device.scratch(shape[::-1], matrix.dtype).T if is_column_major else device.scratch(shape, matrix.dtype)
    if out.size and block.size:
        contract(
            block,
            (mode,),
            (matrix,),
            out.transpose(mode, *range(mode), *range(mode + 1, out.ndim)),
            add=add,
            device=device,
        )
    elif not add:
        out[...] = 0
    return out


def contract(
    block: Values,
    summed: Modes,
    factors: Sequence[Values],
    out: Values,
    *,
    add: bool = False,
    per_component: bool = False,
    device: Device = CPU,
) -> None:
    """Sum some modes of a chunk against each row of their R x I factors, into `out` of the shape (R, the rest...).

    `per_component` is for a node of a dimension tree, whose first axis is the rank and is not counted as a mode.
    """
    contraction(strided(block), summed, strided(out), per_component, device)(block, factors, out, add)


@lru_cache(2048)
def contraction(block: Strided, summed: Modes, out: Strided, per_component: bool, device: Device) -> Product:
    """Prepare `contract`. A run of neighbouring modes is multiplied first, and the result is contracted further."""
    shape, rank = block.shape[per_component:], out.shape[0]
    if block.is_column_major and not per_component:
        last, axes = len(shape) - 1, (0, *range(len(out.shape) - 1, 0, -1))
        flipped = block.transposed(*range(last, -1, -1)), tuple(last - mode for mode in summed[::-1])
        row_major = contraction(*flipped, out.transposed(*axes), False, device)
        return lambda block, factors, out, add: row_major(block.T, factors[::-1], out.transpose(axes), add)
    _, first, last = best_run(shape, summed, 1 if per_component else rank)
    start, stop = summed[first], summed[last - 1] + 1
    rest = (*summed[:first], *[mode - (stop - start) for mode in summed[last:]])
    node = Strided.packed((rank, *shape[:start], *shape[stop:]), out.itemsize) if rest else out
    multiply = _PRODUCTS[device.name](block, range(per_component + start, per_component + stop), node, per_component)
    if not rest:
        return multiply
    multiply_rest = contraction(node, rest, out, True, device)

    def in_two_steps(block: Values, factors: Sequence[Values], out: Values, add: bool) -> None:
        between = device.scratch(node.shape, out.dtype)
        multiply(block, factors[first:last], between, False)
        multiply_rest(between, (*factors[:first], *factors[last:]), out, add)

    return in_two_steps
