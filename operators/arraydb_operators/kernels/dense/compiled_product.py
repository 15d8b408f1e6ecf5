"""The CPU's product of an array with factors, on the microkernel."""

from collections.abc import Sequence
from math import prod

import numpy as np

from arraydb_storage.schema.values import Values

from ...runtime import scratch
from .layout import Product, Strided
from .loop_nest import Axis, LoopNest, is_worth_a_copy, loop_nest
from .microkernel import multiply_blocks
from .packing import pack_khatri_rao


def compiled_product(array: Strided, summed: range, out: Strided, per_component: bool) -> Product:
    """Prepare the product that `products.py` describes."""
    shape, strides, rows = array.shape, array.strides, out.shape[0]
    kept = [axis for axis in range(per_component, len(shape)) if axis not in summed]
    if out.shape != (shape[0] if per_component else rows, *(shape[axis] for axis in kept)) or 0 in (rows, *shape):
        raise ValueError(f"a product of an array of shape {shape} cannot have the shape {out.shape}")

    def nest_into(target: Strided) -> LoopNest | None:
        row_stride, *kept_strides = target.strides
        axes = [Axis(shape[axis], strides[axis], term=prod(shape[axis + 1 : summed.stop])) for axis in summed]
        axes += [Axis(shape[axis], strides[axis], stride) for axis, stride in zip(kept, kept_strides, strict=True)]
        axes += [Axis(rows, strides[0], row_stride, component=1)] * per_component
        return loop_nest(axes, 1 if per_component else rows, row_stride, out.itemsize, array.itemsize)

    order = (0, *sorted(range(1, len(out.shape)), key=lambda at: (-abs(strides[kept[at - 1]]), -at)))
    direct, through_copy = nest_into(out), nest_into(Strided.packed(out.shape, out.itemsize, order))
    assert through_copy is not None
    if direct is None or is_worth_a_copy(direct, through_copy, prod(out.shape)):
        return _through_copy(_on_microkernel(through_copy), order)
    return _on_microkernel(direct)


def _on_microkernel(nest: LoopNest) -> Product:
    loops, lead, tile, matrix_shape, _ = nest

    def multiply(array: Values, factors: Sequence[Values], out: Values, adds: bool) -> None:
        matrix = scratch.empty(matrix_shape, out.dtype)
        pack_khatri_rao(tuple(factors), matrix)
        multiply_blocks(array, matrix, out, loops, lead, adds, tile=tile)

    return multiply


def _through_copy(product: Product, order: Sequence[int]) -> Product:
    """The result is first computed with its axes in the array's order."""
    back = np.argsort(order).tolist()

    def multiply(array: Values, factors: Sequence[Values], out: Values, adds: bool) -> None:
        result = scratch.empty(tuple([out.shape[axis] for axis in order]), out.dtype).transpose(back)
        product(array, factors, result, False)
        if adds:
            out += result
        else:
            out[...] = result

    return multiply
