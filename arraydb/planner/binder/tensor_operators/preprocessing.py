"""Binding CENTER and SCALE, and giving a projection the preprocessing of its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from arraydb_operators.arrays.chunked import Modes, other_modes
from arraydb_operators.relational.joins.centre_and_scale import OFFSET, SCALE
from arraydb_storage import LimitError, QueryError
from arraydb_storage.schema.values import Values

from ....modes import mode_name
from ....options import list_of, option
from ....runtime.settings import Settings
from ...logical.fitting.models import ModelPlan
from ...logical.fitting.preprocessing import LikeModel, Standardise, recipe_of
from ...logical.plans import Plan
from ..operands import as_array, find_mode
from .statistics import as_float, totals_by

MAX_SPARSE_OFFSETS = 1 << 28


@dataclass(frozen=True)
class CenterOptions:
    mode: tuple[str | int, ...] = option(list_of(mode_name), "the mode or modes to take the mean across")


@dataclass(frozen=True)
class ScaleOptions:
    mode: str | int = option(mode_name, "the mode whose slices are scaled")


def standardised(source: Plan, kind: str, modes: Modes, settings: Settings) -> Standardise:
    term = as_float(source, squared=kind == SCALE)
    totals = [("sum", [term]), ("count", [term]), ("count", [])]
    totals += [] if kind == SCALE else [("min", [term]), ("max", [term])]
    return Standardise(source, kind, modes, totals_by(source, modes, totals, settings))


def projected(source: Plan, model: ModelPlan, fixed: Modes, paired: Modes, rows: Sequence[Values]) -> Plan:
    """A raw array that is projected onto a model gets that model's preprocessing."""
    like = LikeModel(source, model, paired, rows)
    if own := recipe_of(source):
        ours, theirs = ([(kind, set(modes)) for kind, modes in each] for each in (own, like.recipe[len(own) :]))
        if ours != theirs:
            raise QueryError(
                f"{source.name} is not preprocessed as the source of {model.name} was; pass the raw array, to have "
                "the model's own offsets and scales applied"
            )
        return source
    for kind, modes in like.recipe:
        if free := [source.schema.dims[mode] for mode in modes if mode not in fixed]:
            raise QueryError(
                f"the {kind}s of {model.name} differ along '{free[0]}', which is not fixed, so {source.name} cannot "
                "take them over; fix that mode too, or apply the same CENTER and SCALE to the array yourself"
            )
    return like


def check_offsets(source: Plan) -> None:
    for _, modes in recipe_of(source) if source.outline.sparse else ():
        if (count := prod(source.shape[mode] for mode in modes)) > MAX_SPARSE_OFFSETS:
            raise LimitError(
                f"the model would keep {count:,} offsets, past the limit of {MAX_SPARSE_OFFSETS:,} for a sparse array; "
                f"center across more modes, or store {source.name} and decompose that"
            )


def bind_center(settings: Settings, options: CenterOptions, array: Any) -> Plan:
    source = as_array(array)
    across = [find_mode(source, mode) for mode in options.mode]
    if not across or len(set(across)) < len(across):
        raise QueryError("mode lists one or more modes, each once")
    return standardised(source, OFFSET, other_modes(len(source.shape), across), settings)


def bind_scale(settings: Settings, options: ScaleOptions, array: Any) -> Plan:
    source = as_array(array)
    return standardised(source, SCALE, (find_mode(source, options.mode),), settings)
