"""The loss of a dense chunk and the MTTKRPs of its derivative, from one read of the chunk.

The chunk is seen as a matrix, whose rows and columns each stand for some modes. That is the root of a dimension tree:
the kernel multiplies the derivative by both Khatri-Rao products while a tile of it is in the cache, and the two small
results are then contracted down to each mode.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...compiler import (
    Array,
    Pointer,
    Value,
    Variable,
    fma,
    kernel,
    lane_numbers,
    loop,
    minimum,
    processor,
    reduce_lanes,
    require,
    splat,
    stack_array,
    when,
)
from ..dense.khatri_rao import khatri_rao
from ..dense.products import contract
from .formulas import Formula, cell_terms

_TILE_COLUMNS = 256


def chunk_sums(
    values: Values,
    weights: Values | None,
    factors: Sequence[Values],
    against: Sequence[Values],
    formula: Formula,
    parameter: float,
) -> tuple[float, list[Values]]:
    """The deviance of the CP model `factors`, and for each mode the MTTKRP of its derivative with `against`."""
    modes = sorted(range(values.ndim), key=lambda mode: -abs(values.strides[mode]))
    shape = tuple([values.shape[mode] for mode in modes])
    groups, rows = (modes[: (split := _split(shape))], modes[split:]), prod(shape[:split])
    model = [_product(factors, group) for group in groups]
    others = model if against is factors else [_product(against, group) for group in groups]
    if weights is not None:
        weights = weights.transpose(modes).reshape(rows, -1)
        weights = weights if weights.strides[1] else np.ascontiguousarray(weights[:, 0])
    outs, work = [np.zeros(each.shape) for each in others], np.empty((len(model[0]) + len(others[0]), _tile_rows()))
    matrix = values.transpose(modes).reshape(rows, -1)
    deviance = _tiles(matrix, weights, *model, *others, *outs, work, parameter, formula=formula)
    found = {
        mode: _leaf(out, [against[each] for each in group], at)
        for group, out in zip(groups, outs, strict=True)
        for at, mode in enumerate(group)
    }
    return deviance, [found[mode] for mode in range(values.ndim)]


def scratch_bytes(shape: Shape, width: int) -> int:
    """About the most that `chunk_sums` takes, if the factors and `against` have `width` rows together."""
    sides = (prod(shape[: (split := _split(shape))]) + prod(shape[split:]) for shape in (shape, shape[::-1]))
    return 8 * (prod(shape) + 3 * width * max(sides))


def _tile_rows() -> int:
    return processor().registers // 4


@lru_cache(256)
def _split(shape: Shape) -> int:
    """How many modes the rows stand for. Short rows are slow, and so are tiles that are partly empty."""

    def cost(split: int) -> float:
        rows, columns = prod(shape[:split]), prod(shape[split:])
        return 30 * rows + 10 * columns + (rows + -rows % 8) * (columns + -columns % 8)

    return min(range(len(shape)), key=cost)


def _product(factors: Sequence[Values], modes: Sequence[int]) -> Values:
    if not modes:
        return np.ones((len(factors[0]), 1))
    return np.ascontiguousarray(khatri_rao([factors[mode] for mode in modes]))


def _leaf(node: Values, factors: Sequence[Values], kept: int) -> Values:
    if len(factors) == 1:
        return node
    summed, out = tuple([at for at in range(len(factors)) if at != kept]), np.empty(factors[kept].shape)
    block = node.reshape(len(node), *[each.shape[1] for each in factors])
    contract(block, summed, [factors[at] for at in summed], out, per_component=True)
    return out


@kernel
def _tiles(
    values: Array,
    weights: Array | None,
    left: Array,
    right: Array,
    left_against: Array,
    right_against: Array,
    left_out: Array,
    right_out: Array,
    work: Array,
    parameter: Value,
    *,
    formula: Formula,
) -> Value:
    """The model is `left` transposed times `right`. `weights` has an entry for each cell, or one for each row."""
    (rows, columns), rank, width = values.shape, left.shape[0], left_out.shape[0]
    lanes, height = processor().lanes(np.float64), _tile_rows()
    agree = left.has_shape(rank, rows) & right.has_shape(rank, columns) & work.has_shape(rank + width, height)
    for matrices, side in (((left_against, left_out), rows), ((right_against, right_out), columns)):
        agree &= matrices[0].has_shape(width, side) & matrices[1].has_shape(width, side)
    require(agree & (True if weights is None else weights.has_shape(*values.shape[: weights.ndim])), "shapes differ")
    tile, total = stack_array((height, _TILE_COLUMNS), np.float64), Variable(0.0)

    def zeros(count: int) -> list[Variable]:
        return [Variable(splat(0, lanes, np.float64)) for _ in range(count)]

    def one_vector(top: Value, own: Sequence[Value], column: Value, mask: Value | None, out: Pointer) -> Value:
        """For one vector of each row: store the derivative, add to `right_out`, and return the deviance."""
        model, deviances, derivatives = zeros(height), [], []
        for component in loop(rank):
            vector = right.at(component, column).load(lanes, mask)
            for at, each in enumerate(model):
                each.set(fma(work.at(component, at).load(), vector, each))
        for at, row in enumerate(own):
            values.at(row + height, column).prefetch(2)
            counts = (top + at < rows).broadcast(lanes) if mask is None else (top + at < rows) & mask
            data = values.at(row, column).load(lanes, mask).astype(np.float64)
            terms = cell_terms(formula, data, model[at].get(), parameter, counts)
            if weights is not None:
                weight = weights[row] if weights.ndim == 1 else weights.at(row, column).load(lanes, mask)
                terms = weight * terms[0], weight * terms[1]
            (out + at * _TILE_COLUMNS).store(terms[1])
            deviances.append(terms[0])
            derivatives.append(terms[1])
        for component in loop(width):
            summed = right_out.at(component, column).load(lanes, mask)
            for at, derivative in enumerate(derivatives):
                summed = fma(work.at(rank + component, at).load(), derivative, summed)
            right_out.at(component, column).store(summed, mask)
        return sum(deviances[1:], deviances[0])

    def add_to_left(top: Value, first: Value, stop: Value, whole: Value) -> None:
        """Two components at a time, so that each load of the tile serves two products."""
        for component in loop(0, width, 2):
            pair, sums = (component, minimum(component + 1, width - 1)), [zeros(height), zeros(height)]

            def multiply(
                column: Value, mask: Value | None, pair: Sequence[Value] = pair, sums: list[list[Variable]] = sums
            ) -> None:
                vectors = [right_against.at(each, column).load(lanes, mask) for each in pair]
                for at in range(height):
                    derivative = tile.at(at, column - first).load(lanes)
                    for vector, own in zip(vectors, sums, strict=True):
                        own[at].set(fma(derivative, vector, own[at]))

            for column in loop(first, whole, lanes):
                multiply(column, None)
            with when(whole < stop):
                multiply(whole, lane_numbers(lanes) < stop - whole)
            for at in range(height):
                with when(top + at < rows):
                    old = [left_out[each, top + at] for each in pair]  # An odd width ends with one component twice.
                    for each, before, own in zip(pair, old, sums, strict=True):
                        left_out[each, top + at] = before + reduce_lanes(own[at].get())

    for first in loop(0, columns, _TILE_COLUMNS):
        stop = minimum(first + _TILE_COLUMNS, columns)
        whole, (deviance,) = stop - (stop - first) % lanes, zeros(1)
        for top in loop(0, rows, height):
            own = [minimum(top + at, rows - 1) for at in range(height)]
            for matrix, offset in ((left, 0), (left_against, rank)):
                for component in loop(matrix.shape[0]):
                    for at, row in enumerate(own):
                        work[offset + component, at] = matrix[component, row]
            for column in loop(first, whole, lanes):
                deviance += one_vector(top, own, column, None, tile.at(0, column - first))
            with when(whole < stop):
                deviance += one_vector(top, own, whole, lane_numbers(lanes) < stop - whole, tile.at(0, whole - first))
            add_to_left(top, first, stop, whole)
        total += reduce_lanes(deviance.get())
    return total
