"""Binding INTERP: onto given labels, onto another array's, or across holes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arraydb_storage import DataError, Dimension, Labels, QueryError

from ....labels.locating import as_numbers, given_labels, neighbours
from ....labels.matching import value_text
from ....modes import matching, mode_name
from ....options import list_of, one_of, option
from ....runtime.settings import Settings
from ...logical.interpolation import FillHoles, Resample
from ...logical.plans import Plan, Step
from ...physical.sparsity import check_fillable
from ..operands import as_array, as_step, find_mode


@dataclass(frozen=True)
class InterpOptions:
    mode: tuple[str | int, ...] | None = option(list_of(mode_name), "the mode or modes to interpolate along", None)
    at: Any = option(lambda labels: labels, "the new labels: a list, or one list for each mode", None)
    like: Any = option(lambda array: array, "an array whose labels are the new ones", None)
    method: str = option(one_of("linear", "nearest"), "how a value follows from its neighbours", "linear")


def bind_interp(settings: Settings, options: InterpOptions, array: Any) -> Plan:
    source, is_nearest = as_array(array), options.method == "nearest"
    modes = [find_mode(source, each) for each in options.mode or ()]
    if options.at is not None and options.like is not None:
        raise QueryError("give at or like, not both")
    if len(set(modes)) < len(modes) or not (modes or options.like is not None):
        raise QueryError("mode lists one or more modes, each once")
    if not source.schema.cells:
        raise QueryError(f"{source.name} has no cells")
    check_fillable(source)
    if options.like is not None:
        return _resampled(source, _like(source, modes, as_array(options.like)), is_nearest)
    if options.at is not None:
        return _resampled(source, _at(source, modes, options.at), is_nearest)
    for mode in modes:
        dimension = source.schema.dimensions[mode]
        (places,) = as_numbers(dimension.name, dimension.meaning)
        if not ((steps := np.diff(places)) > 0).all() and not (steps < 0).all():
            raise DataError(f"the labels of '{dimension.name}' must rise or fall throughout, to say what lies between")
        source = FillHoles(source, mode, places, is_nearest)
    return source


def _at(source: Plan, modes: Sequence[int], at: Any) -> dict[int, Dimension]:
    is_nested = isinstance(at, list | tuple) and len(at) == len(modes) and (len(modes) > 1 or np.ndim(at[0]) == 1)
    if not is_nested and len(modes) > 1:
        raise QueryError(f"at needs {len(modes)} lists of labels, one for each mode")
    found = {}
    for mode, values in zip(modes, at if is_nested else [at], strict=True):
        if isinstance(as_step(values), Step):
            raise QueryError("at takes lists of labels; give an array as like")
        old = source.schema.dimensions[mode]
        labels = replace(given_labels(values, old.meaning), metadata=_without_bounds(old.meaning))
        found[mode] = Dimension(old.name, len(labels.values), labels=(labels,))
    return found


def _without_bounds(labels: Labels) -> dict[str, Any]:
    return {key: each for key, each in labels.metadata.items() if key not in ("bounds", "climatology", "actual_range")}


def _like(source: Plan, modes: Sequence[int], other: Plan) -> dict[int, Dimension]:
    """Without modes: every dimension that both arrays have, unless its labels are text."""
    found = {}
    for mode in modes or range(len(source.shape)):
        old = source.schema.dimensions[mode]
        if not (names := matching(old.name, other.schema.dims)):
            if modes:
                raise QueryError(f"{other.name} has no dimension '{old.name}'; rename one side's with AS")
            continue
        new = other.schema.dimensions[other.schema.dims.index(names[0])]
        if not modes and old.meaning.type == "text":
            continue
        if bool(old.own_labels) != bool(new.own_labels):
            raise QueryError(f"'{old.name}' has labels in only one of {source.name} and {other.name}; label both")
        own = (
            (replace(new.own_labels, metadata=_without_bounds(old.meaning) | _without_bounds(new.meaning)),)
            if new.own_labels
            else ()
        )
        found[mode] = Dimension(old.name, new.length, new.start, labels=own)
    if not found:
        raise QueryError(f"{source.name} and {other.name} share no dimension with numbers or times as its labels")
    return found


def _resampled(source: Plan, targets: dict[int, Dimension], is_nearest: bool) -> Plan:
    dimensions, found = list(source.schema.dimensions), {}
    for mode, new in targets.items():
        old, wanted = dimensions[mode], new.meaning
        if not new.length:
            raise QueryError(f"there is no new label for '{new.name}'")
        found[mode], dimensions[mode] = neighbours(old, wanted, is_nearest=is_nearest), new
        if (is_outside := np.isnan(found[mode].share)).any():
            logging.getLogger("arraydb").warning(
                "INTERP does not extrapolate, so %s label(s) of '%s' outside those of %s, such as %s, give NULL.",
                *(f"{is_outside.sum():,}", old.name, source.name, value_text(wanted.values[is_outside], wanted.type)),
            )
    # Labels of several dimensions no longer hold once one of those has changed.
    stale = {span.labels for mode in targets for span in source.schema.dimensions[mode].spans}
    kept = [replace(each, spans=tuple(x for x in each.spans if x.labels not in stale)) for each in dimensions]
    return Resample(source, kept, found)
