"""TTM and contraction of one chunk, both in terms of the one product that each device supplies.

That product sums a range of neighbouring axes of an array against each row of the Khatri-Rao product of their factors.
Its result has the axes (row, the other axes...). If it is `per_component`, the array's first axis is that of the rows,
and row r multiplies only `array[r]`.
"""

from collections.abc import Sequence

from arraydb_storage.schema.values import Values

from ...runtime.device import CPU, Device
from .compiled_product import Multiply, compiled_product
from .costs import Modes, best_run
from .library_product import library_product

_PRODUCTS = {"cpu": compiled_product, "cuda": library_product}


def multiply_mode(
    matrix: Values, block: Values, mode: int, out: Values | None = None, *, add: bool = False, device: Device = CPU
) -> Values:
    """TTM on one chunk. The result has the matrix's type, and goes into `out` if that is given."""
    if out is None:
        shape = (*block.shape[:mode], len(matrix), *block.shape[mode + 1 :])
        out = (
            device.scratch(shape[::-1], matrix.dtype).T
            if _is_column_major(block)
            else device.scratch(shape, matrix.dtype)
        )
    if out.size and block.size:
        rows_first = out.transpose(mode, *range(mode), *range(mode + 1, out.ndim))
        _PRODUCTS[device.name](block, range(mode, mode + 1), rows_first, False)((matrix,), add)
    elif not add:
        out[...] = 0
    return out


def contraction(
    block: Values, summed: Modes, out: Values, *, per_component: bool = False, device: Device = CPU
) -> Multiply:
    """Prepare to sum some modes of a chunk against each row of their factors, into `out` of the shape (R, the rest...).

    `per_component` is for a node of a dimension tree, whose first axis is the rank and is not counted as a mode. One
    run of neighbouring modes is multiplied first, and the far smaller result is contracted further.
    """
    lead, shape = int(per_component), block.shape[per_component:]
    if not per_component and _is_column_major(block):
        flipped = tuple([block.ndim - 1 - mode for mode in summed[::-1]])
        contract = contraction(block.T, flipped, out.transpose(0, *range(out.ndim - 1, 0, -1)), device=device)
        return lambda factors, add: contract(factors[::-1], add)
    _, first, last = best_run(shape, summed, 1 if per_component else len(out))
    start, stop = summed[first], summed[last - 1] + 1
    rest = (*summed[:first], *[mode - (stop - start) for mode in summed[last:]])
    node = device.scratch((len(out), *shape[:start], *shape[stop:]), out.dtype) if rest else out
    multiply = _PRODUCTS[device.name](block, range(lead + start, lead + stop), node, per_component)
    if not rest:
        return multiply
    contract_rest = contraction(node, rest, out, per_component=True, device=device)

    def in_two_steps(factors: Sequence[Values], add: bool) -> None:
        multiply(factors[first:last], False)
        contract_rest((*factors[:first], *factors[last:]), add)

    return in_two_steps


def _is_column_major(block: Values) -> bool:
    return block.strides[0] == block.itemsize < block.strides[-1]
