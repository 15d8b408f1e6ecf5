"""Working out a stored model's family, dimensions and ranks from the schemas of its arrays and from its metadata."""

import re
from collections.abc import Mapping
from typing import Any

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.relational.joins.centre_and_scale import OFFSET, SCALE
from arraydb_operators.tensors.masked.pattern import FORMS, OBSERVED
from arraydb_storage import DataError, Schema

from ..modes import mode_number
from .constraint_options import AskedConstraints, asked_constraints
from .family import CELL_WEIGHTS, Dimensions, Family, ModelOutline, ModelValue, loss_name_in

_STEP_NAME = re.compile(rf"({OFFSET}|{SCALE})_\d+")


def migrated(record: Mapping[str, Any], parts: Mapping[str, Schema]) -> Mapping[str, Any]:
    """Add the family to the record of a model that was stored before records named it."""
    return record if "family" in record else {"family": "cp" if "weights" in parts else "tucker", **record}


def family_named(name: str) -> Family[Any, Any]:
    from .families import FAMILIES  # Deferred for start-up time: it brings every algorithm along.

    for family in FAMILIES:
        if family.name == name:
            return family
    raise DataError(f"this version of arraydb does not know the model family '{name}'; upgrade it")


def sorted_parts(parts: Mapping[str, Schema]) -> tuple[list[str], list[str], str | None]:
    """The names of the family's own parts, of the preprocessing steps, and of the holes if there are any."""
    steps, holes = list(filter(_STEP_NAME.fullmatch, parts)), next((name for name in parts if name in FORMS), None)
    return [name for name in parts if name not in (*steps, holes, CELL_WEIGHTS)], steps, holes


def outline_of_parts(name: str, parts: Mapping[str, Schema], record: Mapping[str, Any]) -> ModelOutline:
    family = family_named(migrated(record, parts)["family"]).with_roles(record.get("roles", ()))
    own, steps, holes = sorted_parts(parts)
    dimensions, ranks = family.dimensions_and_ranks({each: parts[each] for each in own})
    dims, dtype = [each.name for each in dimensions], parts[own[0]].attributes[0].dtype
    recipe = tuple((step.partition("_")[0], tuple(map(dims.index, parts[step].dims))) for step in steps)
    nonnegative, listed = _nonnegative_modes(record, dimensions), parts[OBSERVED].cells if OBSERVED in parts else None
    return ModelOutline(
        name,
        family,
        dimensions,
        ranks,
        dtype,
        recipe,
        nonnegative,
        record.get("units"),
        bool(holes),
        listed,
        *_objective(record, dimensions),
    )


def outline_of_value(name: str, value: ModelValue) -> ModelOutline:
    recipe, holes = tuple((step.kind, step.modes) for step in value.steps), value.holes
    nonnegative, units = _nonnegative_modes(value.record, value.dimensions), value.record.get("units")
    listed = holes.data.cells if holes and holes.form == OBSERVED else None
    return ModelOutline(
        name,
        value.family,
        value.dimensions,
        value.ranks,
        value.dtype,
        recipe,
        nonnegative,
        units,
        bool(holes),
        listed,
        *_objective(value.record, value.dimensions),
    )


def _objective(
    record: Mapping[str, Any], dimensions: Dimensions
) -> tuple[str, float | None, AskedConstraints, Modes | None]:
    asked = asked_constraints("the model", [each.name for each in dimensions], record.get("options", {}))
    weighted = tuple(record["weight_modes"]) if "weight_modes" in record else None
    return loss_name_in(record), record.get("huber_delta"), asked, weighted


def _nonnegative_modes(record: Mapping[str, Any], dimensions: Dimensions) -> Modes:
    """The record holds the option as it was given: true, or names and positions."""
    given, dims = record.get("options", {}).get("nonnegative"), [each.name for each in dimensions]
    return tuple(mode_number("the model", dims, mode) for mode in (dims if given is True else given or ()))
