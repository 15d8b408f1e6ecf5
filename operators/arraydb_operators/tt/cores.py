"""Arithmetic on a list of neighbouring cores. Each core has the axes (left bond, mode, right bond)."""

from collections.abc import Sequence

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..kernels.subspaces.orthonormal import orthonormal


def feasible_ranks(ranks: Shape, shape: Shape) -> Shape:
    """Lower each rank to what its neighbours allow: a core's rank is at most the product of its other two sides."""
    bonds = [1, *ranks, 1]
    for mode, side in enumerate(shape):
        bonds[mode + 1] = min(bonds[mode + 1], bonds[mode] * side)
    for mode, side in reversed(list(enumerate(shape))):
        bonds[mode] = min(bonds[mode], side * bonds[mode + 1])
    return tuple(bonds[1:-1])


def core_cells(ranks: Shape, shape: Shape) -> int:
    return sum(left * side * right for left, side, right in zip((1, *ranks), shape, (*ranks, 1), strict=True))


def in_box(cores: Sequence[Values], box: Box) -> list[Values]:
    return [core[:, span.start : span.stop : span.step] for core, span in zip(cores, box, strict=True)]


def left_interface(cores: Sequence[Values]) -> Values:
    """The product of the cores, as a matrix with a column for each position of the last bond."""
    product = as_columns(cores[0])
    for core in cores[1:]:
        product = (product @ as_rows(core)).reshape(-1, core.shape[2])
    return product


def right_interface(cores: Sequence[Values]) -> Values:
    """The product of the cores, as a matrix with a row for each position of the first bond."""
    product = as_rows(cores[-1])
    for core in cores[-2::-1]:
        product = (as_columns(core) @ product).reshape(len(core), -1)
    return product


def as_columns(core: Values) -> Values:
    return core.reshape(-1, core.shape[2])


def as_rows(core: Values) -> Values:
    return core.reshape(len(core), -1)


def core_of(basis: Values, left_rank: int) -> Values:
    """The core whose columns are the rows of `basis`."""
    return np.ascontiguousarray(basis.T).reshape(left_rank, -1, len(basis))


def left_orthogonal(cores: Sequence[Values]) -> list[Values]:
    """The same product, with orthonormal columns in every core but the last."""
    cores = list(cores)
    for at in range(len(cores) - 1):
        columns, following = as_columns(cores[at]), cores[at + 1]
        basis = orthonormal(columns.T)
        cores[at] = core_of(basis, len(cores[at]))
        cores[at + 1] = (basis @ columns @ as_rows(following)).reshape(len(basis), *following.shape[1:])
    return cores


def right_orthogonal(cores: Sequence[Values]) -> list[Values]:
    """The same product, with orthonormal rows in every core but the first."""
    cores = list(cores)
    for at in range(len(cores) - 1, 0, -1):
        rows, earlier = as_rows(cores[at]), cores[at - 1]
        basis = orthonormal(rows)
        cores[at] = basis.reshape(len(basis), *cores[at].shape[1:])
        cores[at - 1] = (as_columns(earlier) @ (rows @ basis.T)).reshape(*earlier.shape[:2], len(basis))
    return cores
