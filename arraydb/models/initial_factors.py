"""Adapting the factors that `init` gives to an array that may have grown or may have other samples."""

from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import Modes
from arraydb_storage import Dimension, QueryError
from arraydb_storage.schema.values import Values

from ..labels.matching import matched
from .family import Dimensions, EarlierModel, ModelOutline, Problem


def paired_modes(dimensions: Dimensions, model: ModelOutline, name: str | None = None) -> Modes:
    """For each of an array's dimensions, the model's mode: by name if they have the same names, else by position."""
    if len(model.dimensions) != len(dimensions):
        raise QueryError(f"{name or model.name} has {len(model.dimensions)} modes, but the array has {len(dimensions)}")
    named = {each.name.casefold(): mode for mode, each in enumerate(model.dimensions)}
    by_name = [named[key] for each in dimensions if (key := each.name.casefold()) in named]
    return tuple(by_name if len(by_name) == len(named) else range(len(named)))


def factor_rows(ours: Dimension, theirs: Dimension) -> Values:
    """For each position of the array's dimension, the row of the model's factor, or -1 if it has none."""
    if ours.own_labels and theirs.own_labels and ours.own_labels != theirs.own_labels:
        return matched(ours.own_labels, theirs.own_labels, theirs.name)
    return np.where((positions := np.arange(ours.length)) < theirs.length, positions, -1)


def earlier_factors(earlier: EarlierModel[Any]) -> list[Values]:
    """Its R x I factor for each of the array's modes, with NaN at the positions that it lacks."""
    factors = earlier.numbers.factors
    return [earlier.moved(factors[theirs], {1: mode}) for mode, theirs in enumerate(earlier.modes)]


def scaled_factors(factors: list[Values], problem: Problem[Any]) -> list[Values]:
    """The given factors as a method takes them."""
    random, fixed = np.random.default_rng(problem.options.seed), problem.constraints.fixed
    return [_safely_scaled(each, None if mode in fixed else random) for mode, each in enumerate(factors)]


def _safely_scaled(factor: Values, random: "np.random.Generator | None") -> Values:
    """A copy in which each component's largest entry is 1. With a generator, components of zeros are drawn anew."""
    factor = factor.copy("K")
    for row in factor if not np.isnan(factor).all() else ():
        if largest := np.nanmax(np.abs(row)):
            row /= largest
        elif random:
            row[:] = random.standard_normal(len(row))
    return factor


def with_mean_rows(factor: Values) -> Values:
    """Replace the rows that are not known by the mean of the others."""
    known = ~np.isnan(factor).any(axis=0)
    return np.where(known, factor, factor[:, known].mean(axis=1, keepdims=True) if known.any() else 1)
