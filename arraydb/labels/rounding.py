"""Deciding when two float labels are the same but for rounding, and when they are only close."""

import numpy as np

from arraydb_storage.schema.values import Values

_UNITS_IN_THE_LAST_PLACE = 4
_ROUNDING_SHARE_OF_STEP, _ROUNDING_WITHOUT_STEP = 0.01, 1e-3
_NEAR_SHARE_OF_STEP, _NEAR_SHARE_OF_VALUE = 0.1, 1e-3


def paired_by_rounding(ours: Values, theirs: Values) -> Values:
    """For each of our numbers, the position of the one of theirs that it equals but for rounding, or -1.

    The two must be each other's only neighbour within a few units in the last place of the narrower type. Where that
    type is too coarse for the axis, as float32 is for Julian days, one must be exactly the other rounded to it.

    >>> paired_by_rounding(np.array([0.3, 45.7, 50]), np.array([45.7, 0.3], "float32")).tolist()
    [1, 0, -1]
    """
    found = np.full(len(ours), -1)
    types = sorted({each.dtype for each in (ours, theirs) if each.dtype.kind == "f"}, key=lambda each: each.itemsize)
    first, second = ours.astype(np.float64), theirs.astype(np.float64)
    usable, order = np.flatnonzero(np.isfinite(first)), np.argsort(second)
    order = order[np.isfinite(second[order])]
    if not (types and len(usable) and len(order)):
        return found
    first, second = first[usable], second[order]
    size = np.maximum(np.abs(first), max(_size_if_regular(first), _size_if_regular(second)))
    unit = np.spacing(np.minimum(size, np.finfo(types[0]).max / 2).astype(types[0])).astype(np.float64)
    tolerance = np.minimum(_UNITS_IN_THE_LAST_PLACE * unit, negligible_distance(first, first, second))
    tolerance = np.maximum(tolerance, unit / 2) if len(types) > 1 else tolerance
    low, high = np.searchsorted(second, first - tolerance), np.searchsorted(second, first + tolerance, "right")
    claims = np.cumsum(np.bincount(low, minlength=len(second) + 1) - np.bincount(high, minlength=len(second) + 1))
    alone = (high - low == 1) & (claims[low] == 1)
    found[usable[alone]] = order[low[alone]]
    return found


def negligible_distance(values: Values, *axes: Values) -> Values:
    """For each value, a distance that is small beside the step between the labels around it."""
    found = np.full(values.shape, np.inf)
    for axis in (np.unique(each[np.isfinite(each)]).astype(np.float64) for each in axes):
        if len(axis) > 1:
            step = np.diff(axis)[np.clip(np.searchsorted(axis, values) - 1, 0, len(axis) - 2)]
            found = np.minimum(found, _ROUNDING_SHARE_OF_STEP * step)
    return np.where(np.isinf(found), _ROUNDING_WITHOUT_STEP, found)


def is_blurred_by_float32(values: Values, labels: Values) -> Values:
    """Where rounding new labels to float32 would move them noticeably among the labels that they join."""
    with np.errstate(over="ignore"):
        return np.asarray(np.abs(values.astype(np.float32) - values) > negligible_distance(values, labels))


def _size_if_regular(values: Values) -> float:
    """Return the largest magnitude on an evenly spaced axis, or 0 for any other axis.

    Such an axis is computed from its ends, so a label near 0 has the rounding error of the largest.
    """
    steps = np.diff(np.sort(values))
    return float(np.abs(values).max()) if len(steps) > 1 and np.allclose(steps, steps[0], 1e-2, 0) else 0.0


def near_misses(ours: Values, theirs: Values, places: Values) -> tuple[Values, Values]:
    """The positions of our labels and of theirs that nearly match, among those that `places` left without a partner.

    Numbers and times nearly match within a tenth of the smallest step, and text but for letter case and outer spaces.
    """
    lone = np.flatnonzero(places < 0)
    free = np.setdiff1d(np.arange(len(theirs)), places) if len(lone) else lone
    if not len(free):
        return lone[:0], lone[:0]
    if ours.dtype == object:
        alike = {text.strip().casefold(): at for at, text in zip(free, theirs[free], strict=True)}
        partners = np.array([alike.get(text.strip().casefold(), -1) for text in ours[lone]])
        return lone[partners >= 0], partners[partners >= 0]
    is_time = ours.dtype.kind in "Mm"
    first, second = (_as_floats(each.astype(np.result_type(ours, theirs))) for each in (ours, theirs))
    free = free[np.argsort(second[free])]
    after = np.minimum(np.searchsorted(second[free], first[lone]), len(free) - 1)
    neighbours = free[np.stack([np.maximum(after - 1, 0), after])]
    gaps = np.nan_to_num(np.abs(second[neighbours] - first[lone]), nan=np.inf)
    steps = np.concatenate([np.diff(np.unique(each[np.isfinite(each)])) for each in (first, second)])
    limit = (
        _NEAR_SHARE_OF_STEP * steps.min() if len(steps) else _NEAR_SHARE_OF_VALUE * np.abs(first[lone]) * (not is_time)
    )
    near = gaps.min(0) < limit
    return lone[near], neighbours[gaps.argmin(0), np.arange(len(lone))][near]


def _as_floats(values: Values) -> Values:
    if values.dtype.kind in "Mm":
        return np.where(np.isnat(values), np.nan, values.view(np.int64))
    return values.astype(np.float64)
