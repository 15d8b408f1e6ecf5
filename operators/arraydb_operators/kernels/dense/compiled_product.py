"""The CPU's product of an array with factors, on the microkernel."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...runtime import scratch
from .loop_nest import Axis, LoopNest, is_worth_a_copy, loop_nest
from .microkernel import multiply_blocks
from .packing import pack_khatri_rao

Multiply = Callable[[Sequence[Values], bool], None]
"""Takes the factors, and whether to add to the result instead of replacing it."""


def compiled_product(array: Values, summed: range, out: Values, per_component: bool) -> Multiply:
    """Prepare the product that `products.py` describes."""
    layouts = array.shape, array.strides, array.itemsize, out.shape, out.strides, out.itemsize
    (loops, tile, matrix_shape, _), copy_order = _plan(*layouts, summed, per_component)
    matrix, target = scratch.empty(matrix_shape, out.dtype), out
    if copy_order:
        target = scratch.empty(tuple(out.shape[axis] for axis in copy_order), out.dtype)
        target = target.transpose(np.argsort(copy_order))

    def multiply(factors: Sequence[Values], adds: bool) -> None:
        pack_khatri_rao(tuple(factors), matrix)
        multiply_blocks(array, matrix, target, loops, adds and target is out, tile=tile)
        if target is not out:
            np.add(out, target, out=out) if adds else np.copyto(out, target)

    return multiply


@lru_cache(1024)
def _plan(
    shape: Shape,
    strides: Shape,
    array_itemsize: int,
    out_shape: Shape,
    out_strides: Shape,
    itemsize: int,
    summed: range,
    per_component: bool,
) -> tuple[LoopNest, Shape]:
    """The loops and, if the result goes through a copy, the order of that copy's axes in memory, slowest first."""
    kept = [axis for axis in range(per_component, len(shape)) if axis not in summed]
    if (
        out_shape != (shape[0] if per_component else out_shape[0], *(shape[axis] for axis in kept))
        or 0 in shape + out_shape
    ):
        raise ValueError(f"a product of an array of shape {shape} cannot have the shape {out_shape}")

    def nest(out_strides: Shape) -> LoopNest | None:
        axes = [Axis(shape[axis], strides[axis], term=prod(shape[axis + 1 : summed.stop])) for axis in summed]
        axes += [Axis(shape[axis], strides[axis], out) for axis, out in zip(kept, out_strides[1:], strict=True)]
        axes += [Axis(shape[0], strides[0], out_strides[0], component=1)] * per_component
        return loop_nest(tuple(axes), 1 if per_component else out_shape[0], out_strides[0], itemsize, array_itemsize)

    order = (0, *sorted(range(1, len(out_shape)), key=lambda at: (-abs(strides[kept[at - 1]]), -at)))
    copy_strides = [itemsize * prod(out_shape[at] for at in order[order.index(axis) + 1 :]) for axis in sorted(order)]
    direct, through_copy = nest(out_strides), nest(tuple(copy_strides))
    assert through_copy is not None
    if direct is None or is_worth_a_copy(direct, through_copy, prod(out_shape)):
        return through_copy, order
    return direct, ()
