"""The GPU's product of an array with factors, on its library's matrix product. The array is viewed, not unfolded."""

from collections.abc import Sequence
from math import prod

from arraydb_storage.schema.values import Values

from .khatri_rao import khatri_rao
from .layout import Product, Strided

_SMALL_CALL_WORK = 12_000
"""Below this many multiply-adds, one product of a batch costs more than rearranging its operand would."""


def library_product(layout: Strided, summed: range, _: Strided, per_component: bool) -> Product:
    """Prepare the product that `products.py` describes."""
    before, depth = prod(layout.shape[per_component : summed.start]), prod(layout.shape[summed.start : summed.stop])

    def multiply(array: Values, factors: Sequence[Values], out: Values, adds: bool) -> None:
        block = array.astype(out.dtype, copy=False).reshape(*array.shape[:per_component], before, depth, -1)
        product = (_each_component if per_component else _every_row)(khatri_rao(factors), block).reshape(out.shape)
        if adds:
            out += product
        else:
            out[...] = product

    return multiply


def _every_row(matrix: Values, block: Values) -> Values:
    """`matrix` (J, K) times the middle axis of `block` (A, K, B), as (J, A, B)."""
    before, depth, after = block.shape
    if after == 1:
        return matrix @ block[:, :, 0].T
    if before == 1 or (before > 64 and after < 64 and len(matrix) * depth * after < _SMALL_CALL_WORK):
        return matrix @ block.swapaxes(0, 1).reshape(depth, -1)
    return (matrix @ block).swapaxes(0, 1)


def _each_component(matrix: Values, node: Values) -> Values:
    """Row r of `matrix` (R, K) times the third axis of `node[r]`, where the node is (R, A, K, B)."""
    return node[..., 0] @ matrix[:, :, None] if node.shape[-1] == 1 else matrix[:, None, None, :] @ node
