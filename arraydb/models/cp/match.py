"""MATCH and SPLIT_HALF: which components of two CP models go together, and how alike they are."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from arraydb_operators.arrays.chunked import other_modes
from arraydb_operators.cp.matching import cosines
from arraydb_operators.runtime.run import Run
from arraydb_storage import QueryError
from arraydb_storage.schema.values import Values

from ...modes import mode_name
from ...options import list_of, option
from ...planner.binder.operands import as_array, find_mode
from ...planner.binder.slicing import sliced
from ...planner.binder.tensor_operators.aligned import rows_by_label
from ...planner.binder.tensor_operators.preprocessing import Standardise
from ...planner.logical.plans import Plan
from ...planner.physical.fitting.loadings import units
from ...planner.physical.fitting.model_plans import ModelPlan, as_model
from ...planner.physical.fitting.reconstruct import Reconstruct, ReconstructOptions
from ...planner.physical.fitting.reports import Report
from ...runtime.settings import Settings
from ..initial_factors import paired_modes
from .family import Cp, CpOptions


@dataclass(frozen=True)
class MatchOptions:
    modes: tuple[str | int, ...] | None = option(list_of(mode_name), "the modes to compare", None)


@dataclass(frozen=True, kw_only=True)
class SplitHalfOptions(CpOptions):
    mode: str | int = option(mode_name, "the mode whose slices are dealt into two halves")


class _Shared(NamedTuple):
    """A mode of the first model and one of the second, and the rows of each that go together."""

    modes: tuple[int, int]
    rows: tuple[Values, Values]


def _shared(first: ModelPlan, second: ModelPlan, asked: tuple[str | int, ...] | None) -> list[_Shared]:
    if len(first.dimensions) == len(second.dimensions):
        partners = dict(enumerate(paired_modes(first.dimensions, second)))
    else:
        named = {each.name.casefold(): mode for mode, each in enumerate(second.dimensions)}
        partners = {n: named[key] for n, each in enumerate(first.dimensions) if (key := each.name.casefold()) in named}
    found = []
    for mode in (
        partners
        if asked is None
        else dict.fromkeys(find_mode(Reconstruct(first, ReconstructOptions()), each) for each in asked)
    ):
        ours = first.dimensions[mode]
        rows = rows_by_label(ours, second.dimensions[partners[mode]]) if mode in partners else None
        # Over one row alone, any two components are alike.
        if rows is not None and (rows >= 0).sum() >= min(2, ours.length):
            found.append(_Shared((mode, partners[mode]), (np.flatnonzero(rows >= 0), rows[rows >= 0])))
        elif asked is not None:
            raise QueryError(
                f"'{ours.name}' cannot be compared: {second.name} has no such mode with the same labels or, without "
                "labels, the same length; leave it out of modes"
            )
    if not found:
        raise QueryError("there is no mode to compare; one needs labels in common or, without labels, the same length")
    return found


def _match(first: ModelPlan, second: ModelPlan, asked: tuple[str | int, ...] | None, name: str) -> Report:
    for each in (first, second):
        if each.kind != "cp":
            raise QueryError(f"{each.name} is a Tucker model, whose components can be rotated; compare CP models")
    shared = _shared(first, second, asked)
    dims = [first.dimensions[each.modes[0]].name for each in shared]
    types = dict.fromkeys(["component_1", "component_2"], "int64")
    types |= dict.fromkeys(["congruence", *(f"congruence_{dim}" for dim in dims)], "float64")

    def read(model: ModelPlan, side: int, run: Run) -> tuple[list[tuple[Values, Values]], bool]:
        """Its factors with their units, and whether those are known, as they are not for another library's model."""
        with model.open(run.aside()) as value:
            factors, by = value.numbers.factors, units(value, run)
            parts = [(factors[modes[side]][:, rows[side]], by[modes[side]][rows[side]]) for modes, rows in shared]
            return parts, value.record["observed"] > 0

    def compute(run: Run) -> dict[str, Values]:
        from scipy.optimize import linear_sum_assignment

        (one, one_known), (two, two_known) = read(first, 0, run), read(second, 1, run)
        alike = [
            _where_known(ours, theirs * (other / unit if one_known and two_known else 1.0))
            for (ours, unit), (theirs, other) in zip(one, two, strict=True)
        ]
        overall = np.prod(alike, axis=0)
        if len(shared) < max(len(first.dimensions), len(second.dimensions)):  # A mode left out can take any sign.
            overall = np.abs(overall)
        best = linear_sum_assignment(overall, maximize=True)
        return dict(zip(types, [*best, overall[best], *(np.abs(each[best]) for each in alike)], strict=True))

    return Report(name, f"Match components over {', '.join(dims)}", [first, second], types, compute)


def _where_known(first: Values, second: Values) -> Values:
    """The cosines over the positions where neither factor is NULL."""
    known = ~(np.isnan(first).any(0) | np.isnan(second).any(0))
    return cosines(first[:, known], second[:, known])


def _half(source: Plan, key: tuple[slice, ...]) -> Plan:
    """Each half is preprocessed alone, so that it knows nothing of the other."""
    return source.on(_half(source.source, key)) if isinstance(source, Standardise) else sliced(source, key)


def bind_match(settings: Settings, options: MatchOptions, first: Any, second: Any) -> Report:
    one, other = as_model(first), as_model(second)
    return _match(one, other, options.modes, f"MATCH({one.name}, {other.name})")


def bind_split_half(settings: Settings, options: SplitHalfOptions, array: Any) -> Report:
    source = as_array(array)
    mode = find_mode(source, options.mode)
    if source.shape[mode] < 2 or len(source.shape) < 2:
        raise QueryError(f"{source.name} needs two slices of '{source.schema.dims[mode]}', and another mode to compare")
    if options.gives_factors:
        raise QueryError("init can only be 'random' or 'svd' here, since halves that start alike prove nothing")
    shared = CpOptions(**{each.name: getattr(options, each.name) for each in fields(CpOptions)})
    first, second = (Cp(_half(source, (*[slice(None)] * mode, slice(at, None, 2))), shared, settings) for at in (0, 1))
    return _match(first, second, other_modes(len(source.shape), [mode]), f"SPLIT_HALF({source.name})")
