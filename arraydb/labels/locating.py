"""Finding where values lie among a dimension's labels: between which two for INTERP, and at which for `sel`."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from arraydb_operators.expressions.casts import to_text
from arraydb_operators.expressions.python_values import unconverted, vector_of
from arraydb_operators.relational.interpolation.resampled import Neighbours
from arraydb_storage import DataError, Dimension, Labels, NotFoundError, QueryError
from arraydb_storage.schema.types import NUMBERS, TIMES
from arraydb_storage.schema.values import Values

from .geography import is_longitude
from .matching import as_type, has_repeats, type_for_both, value_text
from .rounding import paired_by_rounding
from .units import check_units

_PERIOD = re.compile(r"\d{4}(-\d\d(-\d\d)?)?")


def given_labels(values: Any, like: Labels) -> Labels:
    """Some values that a user gave. Text is read as a time or a duration if the labels are."""
    values = np.atleast_1d(values) if isinstance(values, np.ndarray | np.generic) else values
    vector, type = vector_of(
        unconverted(values if hasattr(values, "__len__") and not isinstance(values, str) else [values])
    )
    found = Labels.of("", type, vector)
    if found.values.ndim != 1:
        raise QueryError("labels are given as one value, or as a list of values")
    is_text_for_time = type == "text" and like.values.dtype.kind in "Mm"
    return as_type(found, like.type if like.type != "date" else "timestamp") if is_text_for_time else found


def as_numbers(name: str, *sets: Labels) -> list[Values]:
    """Numbers or times, as float64 on one scale. Times count from the first, so that they lose no digits."""
    first, *others = sets
    if first.type in ("text", "bool"):
        raise QueryError(f"the labels of '{name}' are {first.type}, so nothing lies between them")
    for each in others:
        check_units(
            {"the new labels": each, f"'{name}'": first}, "convert one side's labels with ALTER ARRAY ... SET LABELS"
        )
    type = type_for_both(first.type, sets[-1].type, name)
    if any((null := each.vector.nulls()) is not None and null.any() for each in sets):
        raise DataError(f"a label of '{name}' is NULL, so it has no place")
    if type in NUMBERS:
        found = [each.values.astype(np.float64) for each in sets]
        if not all(np.isfinite(each).all() for each in found):
            raise DataError(f"a label of '{name}' is infinite, so it has no place")
        return found
    counts = [as_type(each, type).values.view(np.int64) for each in sets]
    return [(each - counts[0][:1]).astype(np.float64) for each in counts]


def neighbours(dimension: Dimension, wanted: Labels, *, is_nearest: bool, reaches_beyond: bool = False) -> Neighbours:
    """Where each wanted label lies. One that equals a label but for rounding lies exactly there.

    Longitudes are taken modulo 360, and a grid that goes round the globe has no ends.
    """
    own = dimension.meaning
    old, new = as_numbers(dimension.name, own, wanted)
    if has_repeats(old):
        raise DataError(f"the labels of '{dimension.name}' repeat, so a value between them is not defined")
    if own.type in NUMBERS:
        paired = paired_by_rounding(wanted.values, own.values)
        new = np.where(paired >= 0, old[paired], new)
    order = np.argsort(old)
    places = old[order]
    if is_longitude(dimension, by_name=False) and len(old) > 1 and places[-1] - places[0] < 360:
        order, places = _round_the_globe(order, places)
        new = np.where((new < places[0]) | (new > places[-1]), (new - places[0]) % 360 + places[0], new)
    low = np.clip(np.searchsorted(places, new, "right") - 1, 0, len(places) - 1)
    high = np.minimum(low + 1, len(places) - 1)
    share = np.divide(new - places[low], places[high] - places[low], out=np.zeros(len(new)), where=high > low)
    if is_nearest:
        low, share = np.where(share > 0.5, high, low), np.zeros(len(new))
    high, is_inside = np.where(share > 0, high, low), reaches_beyond | ((new >= places[0]) & (new <= places[-1]))
    return Neighbours(order[low], order[high], np.where(is_inside, share, np.nan))


def _round_the_globe(order: Values, places: Values) -> tuple[Values, Values]:
    """Begin after the widest gap, which is outside a regional grid. A global grid ends with its first label again."""
    gaps = np.diff(places, append=places[0] + 360)
    if gaps.max() < 1.5 * np.median(np.sort(gaps)[:-1]):
        return np.append(order, order[0]), np.append(places, places[0] + 360)
    first = (int(gaps.argmax()) + 1) % len(order)
    return np.roll(order, -first), np.concatenate([places[first:], places[:first] + 360])


def selected(dimension: Dimension, labels: Labels, wanted: Any, *, is_nearest: bool) -> tuple[Values, bool]:
    """The positions that `sel` picks, and whether one value named a single position, which drops the dimension."""
    name = labels.name or dimension.name
    if isinstance(wanted, str) and labels.type in TIMES and _PERIOD.fullmatch(wanted) and not is_nearest:
        if not len(found := _between(name, labels, slice(wanted, wanted))):
            raise NotFoundError(f"'{name}' has no time in {wanted}")
        return found, len(found) == 1 and wanted.count("-") == 2
    if isinstance(wanted, slice):
        return _between(name, labels, wanted), False
    given, is_one = given_labels(wanted, labels), np.ndim(wanted) == 0
    if not len(given.values):
        return np.zeros(0, np.int64), False
    if is_nearest:
        own = replace(dimension, labels=(replace(labels, name=""),))
        return neighbours(own, given, is_nearest=True, reaches_beyond=True).low, is_one
    places = _equal(name, labels, given)
    if missing := [at for at, each in enumerate(places) if not len(each)]:
        advice = "; give method='nearest' for the closest" * (labels.type not in ("text", "bool"))
        raise NotFoundError(f"'{name}' has no label {value_text(given.values[missing], given.type)}{advice}")
    return np.concatenate(places), is_one and not labels.name and len(places[0]) == 1


def _equal(name: str, labels: Labels, given: Labels) -> list[Values]:
    """For each given value, every position that has it."""
    type = type_for_both(labels.type, given.type, name)
    known = np.arange(len(labels.values)) if (null := labels.vector.nulls()) is None else np.flatnonzero(~null)
    ours, theirs = as_type(labels, type).values[known], as_type(given, type).values
    if type in NUMBERS and len(known):
        distinct, firsts = np.unique(labels.values[known], return_index=True)
        paired = paired_by_rounding(given.values, distinct)
        theirs = np.where(paired >= 0, ours[firsts][paired], theirs)
    if len(theirs) == 1:
        return [known[ours == theirs[0]]]
    order = np.argsort(ours, kind="stable")
    starts, stops = (np.searchsorted(ours, theirs, side, order) for side in ("left", "right"))
    return [known[order[start:stop]] for start, stop in zip(starts, stops, strict=True)]


def _between(name: str, labels: Labels, bounds: slice) -> Values:
    """Both bounds count, in either order. A year, a month or a day as a bound includes all of it."""
    if bounds.step is not None:
        raise QueryError("a slice of labels takes no step; index the result instead")
    null = labels.vector.nulls()
    is_in = np.ones(len(labels.values), bool) if null is None else ~null
    (low_start, low_stop), (high_start, high_stop) = (
        _sides(name, labels, each) for each in (bounds.start, bounds.stop)
    )
    if bounds.start is None or bounds.stop is None:
        return np.flatnonzero(is_in & low_start & high_stop)
    return np.flatnonzero(is_in & ((low_start & high_stop) | (high_start & low_stop)))


def _sides(name: str, labels: Labels, bound: Any) -> tuple[Any, Any]:
    """Which labels are not before a bound, and which are not after it."""
    if bound is None:
        return True, True
    if isinstance(bound, str) and labels.type in TIMES and _PERIOD.fullmatch(bound):
        periods = to_text(labels.values, labels.type).astype(f"U{len(bound)}")
        return periods >= bound, periods <= bound
    given = given_labels([bound], labels)
    type = type_for_both(labels.type, given.type, name)
    ours, theirs = as_type(labels, type).values, as_type(given, type).values[0]
    is_equal = np.isin(np.arange(len(ours)), _equal(name, labels, given)[0])
    return (ours >= theirs) | is_equal, (ours <= theirs) | is_equal
