"""Matching the weights of a fit to its array: their dimensions by name, and their positions by label."""

from itertools import combinations
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import Modes
from arraydb_storage import DataError, Dimension, QueryError
from arraydb_storage.schema.values import Values

from ....labels.matching import counterparts, rows_by_label, value_text
from ....modes import matching
from ....schemas import shape_text
from ...logical.fitting.fits import CellWeights
from ...logical.plans import Plan, Step
from ...logical.products import ReorderedOperand
from ...logical.reshaping import transposed
from ...physical.sparsity import check_fillable
from ..operands import as_array, as_step
from ..slicing import sliced


def cell_weights(source: Plan, given: Any) -> CellWeights:
    if isinstance(given, CellWeights):
        return given
    weights = as_array(given, "weights")
    if not isinstance(as_step(given), Step):
        weights, modes = _by_shape(source, weights)
    elif all(found := [matching(name, source.schema.dims) for name in weights.schema.dims]):
        modes = tuple(source.schema.dims.index(names[0]) for names in found)
    elif weights.shape == source.shape and not any(found):
        modes = tuple(range(len(source.shape)))
    else:
        name, dims = weights.schema.dims[found.index([])], ", ".join(source.schema.dims)
        raise QueryError(f"the weights have the dimension '{name}', which {source.name} does not have; it has {dims}")
    check_fillable(weights)
    for axis, mode in enumerate(modes):
        weights = _in_order_of(source.schema.dimensions[mode], source.name, weights, axis)
    return CellWeights(transposed(weights, tuple(np.argsort(modes).tolist())), tuple(sorted(modes)))


def _by_shape(source: Plan, weights: Plan) -> tuple[Plan, Modes]:
    """Values without names have a side for every dimension, or their sides fit only one choice of the dimensions.

    A side of 1 stands for any dimension.
    """
    shape, axes = weights.shape, [axis for axis, side in enumerate(weights.shape) if side != 1]
    if len(shape) == len(source.shape):
        fitting = {tuple(axes)}
    else:
        choices = combinations(range(len(source.shape)), len(shape))
        fitting = {
            tuple(modes[axis] for axis in axes)
            for modes in choices
            if all(shape[axis] == source.shape[modes[axis]] for axis in axes)
        }
    if len(fitting) != 1:
        raise QueryError(
            f"it is not clear to which dimensions of {source.name} ({shape_text(source.shape)}) the weights "
            f"({shape_text(weights.shape)}) belong; name their dimensions, or give them a side of 1 for each other one"
        )
    key = tuple(0 if side == 1 else slice(None) for side in shape)
    return sliced(weights, key) if 1 in shape else weights, fitting.pop()


def _in_order_of(ours: Dimension, source: str, weights: Plan, axis: int) -> Plan:
    """The weights may have more labels than the array."""
    theirs = weights.schema.dimensions[axis]
    rows = rows_of_all(ours, source, theirs, "the weights", "to match them by")
    return weights if np.array_equal(rows, np.arange(theirs.length)) else ReorderedOperand(weights, axis, rows)


def rows_of_all(
    ours: Dimension, source: str, theirs: Dimension, other: str, unlabelled: str, missing: str = ""
) -> Values:
    """The position in `theirs` of each of ours. `unlabelled` and `missing` end the messages of the two errors."""
    if (rows := rows_by_label(ours, theirs)) is None:
        raise QueryError(
            f"'{ours.name}' has {ours.length} positions in {source} and {theirs.length} in {other}, and no labels "
            f"{unlabelled}"
        )
    if (rows < 0).any() and (pair := counterparts(ours, theirs)):
        label = value_text(pair[0].values[rows < 0], pair[0].type)
        raise DataError(f"the label {label} of '{ours.name}' is missing from {other}{missing}")
    return rows
