"""The cheapest order of a TTM chain: Theorem 1 of Kaya and Robert (2018)."""

from collections.abc import Mapping, Sequence
from math import prod

from ..arrays.chunked import Modes


def chain_order(shape: Sequence[int], rows: Mapping[int, int]) -> Modes:
    """The order in which to multiply the modes of `rows` by matrices with that many rows.

    Swapping two neighbours shows that the larger 1/R - 1/I goes first. Unlike the paper's key, R/(1 - R/I), this form
    also holds where a matrix keeps or enlarges its mode.

    >>> chain_order((10, 50, 30), {0: 40, 1: 5, 2: 30})
    (1, 2, 0)
    """
    return tuple(sorted(rows, key=lambda mode: (1 / max(1, shape[mode]) - 1 / max(1, rows[mode]), mode)))


def chain_cost(shape: Sequence[int], rows: Mapping[int, int], order: Sequence[int]) -> int:
    """Multiply-adds: each TTM costs the cells of its input times the rows of its matrix."""
    sides, cost = list(shape), 0
    for mode in order:
        cost += prod(sides) * rows[mode]
        sides[mode] = rows[mode]
    return cost
