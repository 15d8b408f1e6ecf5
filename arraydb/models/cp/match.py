"""MATCH and SPLIT_HALF: which components of two CP models go together, and how alike they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from typing import NamedTuple

import numpy as np

from arraydb_operators.cp.matching import cosines
from arraydb_operators.runtime.run import Run
from arraydb_storage import QueryError
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from ...labels.matching import rows_by_label
from ...modes import mode_name, mode_number
from ...options import list_of, option, text, whole_number
from ..family import ModelOutline, ModelValue
from ..initial_factors import paired_modes
from ..loadings import units
from .family import CpOptions


@dataclass(frozen=True)
class MatchOptions:
    modes: tuple[str | int, ...] | None = option(list_of(mode_name), "the modes to compare", None)


@dataclass(frozen=True, kw_only=True)
class SplitHalfOptions(CpOptions):
    mode: str | int | None = option(mode_name, "the mode whose slices are dealt into two halves", None)
    splits: int | None = option(whole_number(1, 1000), "how many different ways to deal them", None)
    by: str | None = option(text, "labels of that mode whose equal values stay together", None)


def halves(groups: Values, splits: int, seed: int) -> list[Values]:
    """For each split, whether each slice is in the second half. The first split deals the groups in turn."""
    count, random = int(groups.max()) + 1, np.random.default_rng([seed, 3])
    if splits > (most := comb(min(count, 20), min(count, 20) // 2) // (2 - count % 2)):
        raise QueryError(f"{count} slices or groups can be split in only {most} way(s); lower splits")
    found = dict.fromkeys([tuple(in_turn := np.arange(count) % 2 == 1)])
    while len(found) < splits:
        drawn = random.permutation(in_turn)
        found.setdefault(tuple(drawn ^ drawn[0]))
    return [np.array(each)[groups] for each in found]


class ComparedMode(NamedTuple):
    """A mode of the first model and one of the second, and the rows of each that go together."""

    name: str
    modes: tuple[int, int]
    rows: tuple[Values, Values]


def compared_modes(first: ModelOutline, second: ModelOutline, asked: Sequence[str | int] | None) -> list[ComparedMode]:
    for each in (first, second):
        if not each.family.shares_components:
            title = each.family.title
            raise QueryError(f"{each.name} is a {title} model, whose components can be rotated; compare CP models")
    if len(first.dimensions) == len(second.dimensions):
        partners = dict(enumerate(paired_modes(first.dimensions, second)))
    else:
        named = {each.name.casefold(): mode for mode, each in enumerate(second.dimensions)}
        partners = {n: named[key] for n, each in enumerate(first.dimensions) if (key := each.name.casefold()) in named}
    partners = {ours: theirs for ours, theirs in partners.items() if _has_one(first, ours) and _has_one(second, theirs)}
    found = []
    for mode in partners if asked is None else dict.fromkeys(mode_number(first.name, first.dims, n) for n in asked):
        ours = first.dimensions[mode]
        if not _has_one(first, mode):
            raise QueryError(f"{first.name} has no single factor for '{ours.name}'; leave it out of modes")
        rows = rows_by_label(ours, second.dimensions[partners[mode]]) if mode in partners else None
        # Over one row alone, any two components are alike.
        if rows is not None and (rows >= 0).sum() >= min(2, ours.length):
            found.append(ComparedMode(ours.name, (mode, partners[mode]), (np.flatnonzero(rows >= 0), rows[rows >= 0])))
        elif asked is not None:
            raise QueryError(
                f"'{ours.name}' cannot be compared: {second.name} has no such mode with the same labels or, without "
                "labels, the same length; leave it out of modes"
            )
    if not found:
        raise QueryError("there is no mode to compare; one needs labels in common or, without labels, the same length")
    return found


def _has_one(model: ModelOutline, mode: int) -> bool:
    """Whether a mode has one factor, and not none, or one for each slice."""
    name = model.family.factor_names(model.dimensions).get(mode)
    return name is not None and len(model.schemas()[name].dims) == 2


def match_columns(compared: Sequence[ComparedMode]) -> dict[str, Type]:
    congruences = ["congruence", *(f"congruence_{each.name}" for each in compared)]
    return {"component_1": "int64", "component_2": "int64", **dict.fromkeys(congruences, "float64")}


def best_pairs(first: ModelValue, second: ModelValue, compared: Sequence[ComparedMode], run: Run) -> dict[str, Values]:
    """The pairing of components with the highest total congruence."""
    from scipy.optimize import linear_sum_assignment  # Deferred for start-up time.

    our_units, their_units, alike = units(first, run), units(second, run), []
    # Another library's model records no observed cells, and nothing is known of how its data was scaled.
    units_are_known = first.record["observed"] > 0 and second.record["observed"] > 0
    for _, (ours, theirs), (our_rows, their_rows) in compared:
        ratio = their_units[theirs][their_rows] / our_units[ours][our_rows] if units_are_known else 1.0
        alike.append(_where_known(first.factors[ours].T[:, our_rows], second.factors[theirs].T[:, their_rows] * ratio))
    overall = np.prod(alike, axis=0)
    if len(compared) < max(len(first.dimensions), len(second.dimensions)):  # A mode left out can take any sign.
        overall = np.abs(overall)
    best = linear_sum_assignment(overall, maximize=True)
    columns = [*best, overall[best], *(np.abs(each[best]) for each in alike)]
    return dict(zip(match_columns(compared), columns, strict=True))


def _where_known(first: Values, second: Values) -> Values:
    """The cosines over the positions where neither factor is NULL."""
    known = ~(np.isnan(first).any(0) | np.isnan(second).any(0))
    return cosines(first[:, known], second[:, known])
