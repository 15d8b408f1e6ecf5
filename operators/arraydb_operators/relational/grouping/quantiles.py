"""Quantiles of groups that lie along the axes of a dense array, by ordering each group in memory."""

from collections.abc import Sequence
from functools import partial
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
from ..reshaping.selected import Transposed

_LEAST_TO_SELECT = 256
"""Smaller groups are sorted sooner than one of their values is selected."""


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
    modes = sorted(range(array.order), key=lambda mode: groupings[mode] is False)  # So that a group lies together.
    array, groupings = Transposed(array, tuple(modes)), [groupings[mode] for mode in modes]
    block = dense(array, whole(array.shape), [attribute], run)
    values, counted = block.vectors[attribute].values, counted_cells(block, attribute)
    sides: list[int] = []
    for mode, each in enumerate(groupings):
        if isinstance(each, bool):
            sides += [array.shape[mode], 1][:: 1 if each else -1]
            continue
        members = _members(each)
        real = None if members.min() >= 0 else (members >= 0).reshape(-1, *[1] * (array.order - mode - 1))
        counted = None if counted is None else np.broadcast_to(counted, values.shape).take(members.ravel(), mode)
        values, counted = values.take(members.ravel(), mode), both(counted, real)
        sides += members.shape
    shape = [side for side, each in zip(sides[::2], groupings, strict=True) if each is not False]
    axes = [*range(0, len(sides), 2), *range(1, len(sides), 2)]

    def by_group(cells: Values) -> Values:
        return cells.reshape(sides).transpose(axes).reshape(*shape, -1)

    if counted is None:
        groups = by_group(values)
        return quantile.of(np.full(shape, groups.shape[-1]), partial(_selected, groups))
    counted, last = (
        by_group(np.broadcast_to(counted, values.shape)),
        np.asarray(extremes(values.dtype)[1], values.dtype),
    )
    ordered = np.where(counted, by_group(values), last)
    ordered.sort()
    return quantile.of(np.asarray(counted.sum(-1)), lambda ranks: np.take_along_axis(ordered, ranks, -1))


def _selected(groups: Values, ranks: Values) -> Values:
    """The values at one rank, or at two adjacent ones, that are the same for all groups. The groups are reordered."""
    low, high = int(ranks.min()), int(ranks.max())
    if groups.shape[-1] < _LEAST_TO_SELECT:
        groups.sort()
    else:
        groups.partition(low)  # With two ranks at once, NumPy would not use its vector instructions.
        if high > low:
            groups[..., high] = groups[..., high:].min(-1)
    return np.take_along_axis(groups, ranks, -1)
