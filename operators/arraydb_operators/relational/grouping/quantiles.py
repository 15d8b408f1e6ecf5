"""Quantiles of groups that lie along the axes of a dense array, by sorting each group in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.grid import whole
from arraydb_storage.schema.values import Values

from ...expressions.nodes import both, known
from ...runtime.run import Run
from ..aggregates.functions import Quantile
from ..cell_array import CellArray
from ..cells.dense import dense


def counted_cells(block: Block, attribute: int) -> Values | None:
    """The cells that are present and not NULL, or `None` if all are."""
    null = block.vectors[attribute].nulls()
    return both(block.present, known(null) if null is not None and null.any() else None)


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    return (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _members(groups: Values) -> Values:
    """The positions in each group, as rows padded with -1."""
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    members = np.full((len(sizes), sizes.max()), -1)
    members[np.arange(sizes.max()) < sizes[:, None]] = order
    return members


def dense_quantile(
    array: CellArray, attribute: int, groupings: Sequence[Values | bool], quantile: Quantile, run: Run
) -> Vector:
    """The attribute is of integers or floats."""
    block = dense(array, whole(array.shape), [attribute], run)
    values, counted = block.vectors[attribute].values, counted_cells(block, attribute)
    counted = np.broadcast_to(True if counted is None else counted, values.shape)
    sides: list[int] = []
    for mode, each in enumerate(groupings):
        if isinstance(each, bool):
            sides += [array.shape[mode], 1][:: 1 if each else -1]
            continue
        members = _members(each)
        real = (members >= 0).reshape(-1, *[1] * (array.order - mode - 1))
        values, counted = values.take(members.ravel(), mode), counted.take(members.ravel(), mode) & real
        sides += members.shape
    shape = [side for side, each in zip(sides[::2], groupings, strict=True) if each is not False]
    axes = [*range(0, len(sides), 2), *range(1, len(sides), 2)]
    last = np.asarray(extremes(values.dtype)[1], values.dtype)
    values, counted = (each.reshape(sides).transpose(axes).reshape(*shape, -1) for each in (values, counted))
    ordered = np.where(counted, values, last)
    ordered.sort()
    return quantile.of(np.asarray(counted.sum(-1)), lambda ranks: np.take_along_axis(ordered, ranks, -1))
