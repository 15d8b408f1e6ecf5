"""Concatenating the labels of arrays that are put end to end, as in a glob, an append or AFL's `concat`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from arraydb_storage import Attribute, DataError, Dimension, Labels, QueryError, Vector
from arraydb_storage.schema.label_placement import PlacedLabels, attached
from arraydb_storage.schema.types import NUMBERS

from .matching import as_type, differences, is_comparable, type_for_both
from .reshaping import named_labels, repeated_along
from .units import check_units

Part = tuple[Sequence[Dimension], Sequence[Attribute]]
_MOST_REPEATED = 1 << 24


def with_joined_labels(
    dimensions: Sequence[Dimension],
    attributes: Sequence[Attribute],
    mode: int,
    parts: Mapping[str, Part],
    *,
    extending: bool = False,
) -> tuple[tuple[Dimension, ...], tuple[Attribute, ...]]:
    """Add the further labels of the parts to the whole's dimensions and attributes, which have only their own labels.

    `parts` is in order, keyed by the names that messages use, and each part has its dimensions in the whole's order.
    Labels that are equal in every part stay as they are. Other labels gain the dimension `mode`, with NULL for a part
    that lacks them. With `extending`, the later parts are appended to the first and inherit the labels that they lack.
    """
    by_name: dict[str, dict[str, PlacedLabels]] = {}
    for where, part in parts.items():
        for placed in named_labels(*part):
            if placed.labels.name:
                by_name.setdefault(placed.labels.name.casefold(), {})[where] = placed
    lengths = {where: own[mode].length for where, (own, _) in parts.items()}
    taken = {each.name.casefold() for each in dimensions} | {each.name.casefold() for each in attributes}
    joined = [PlacedLabels(each.own_labels, (m,)) for m, each in enumerate(dimensions) if each.own_labels]
    for found in (found for name, found in by_name.items() if name not in taken):
        name = next(iter(found.values())).labels.name
        check_units({f"'{name}' of {where}": each.labels for where, each in found.items()}, "convert one of them")
        _check_grid_mappings(found)
        shared = next(iter(parts)) in found if extending else len(found) == len(parts)
        try:
            joined.append(_joined(found, lengths, mode, shared))
        except QueryError as cause:
            logging.getLogger("arraydb").warning("The labels '%s' are left out: %s.", name, cause)
    return attached(joined, dimensions, attributes)


def _check_grid_mappings(found: Mapping[str, PlacedLabels]) -> None:
    """Refuse parts in different map projections, where equal coordinates are different places."""
    (first, expected), *others = ((where, each.labels.metadata) for where, each in found.items())
    for where, given in others if "grid_mapping_name" in expected else ():
        for key in sorted((expected.keys() & given.keys()) - {"GeoTransform", "crs_wkt", "spatial_ref", "long_name"}):
            if given[key] != expected[key]:
                raise DataError(
                    f"{where} is on another grid than {first}: its {key} is {given[key]}, not {expected[key]}"
                )


def _joined(found: Mapping[str, PlacedLabels], lengths: Mapping[str, int], mode: int, shared: bool) -> PlacedLabels:
    """Join one set of labels along `mode`. A part that lacks a scalar coordinate gets it only if it is `shared`."""
    first, *others = found.values()
    applies = shared or bool(first.modes) or not first.labels.is_coordinate
    if applies and mode not in first.modes and all(_are_equal(first, each) for each in others):
        return first
    pieces = {
        where: each if mode in each.modes else repeated_along(each, mode, lengths[where])
        for where, each in found.items()
    }
    like = next(iter(pieces.values()))
    axis = like.array_axes[like.modes.index(mode)]
    if len({(each.modes, _other_lengths(each.labels, axis)) for each in pieces.values()}) > 1:
        raise QueryError("they do not have the same dimensions in every array")
    if all(mode not in each.modes for each in found.values()) and first.modes:
        if first.labels.values.size * sum(lengths.values()) > _MOST_REPEATED:
            raise QueryError("they differ between the arrays, and are too many to keep for each position")
        logging.getLogger("arraydb").warning(
            "The labels '%s' differ between the arrays, so each array keeps its own.", first.labels.name
        )
    nowhere = {where: like.labels.take(np.full(lengths[where], -1), axis) for where in lengths.keys() - pieces}
    labels = [pieces[where].labels if where in pieces else nowhere[where] for where in lengths]
    return PlacedLabels(concatenated(labels, axis), like.modes)


def _other_lengths(labels: Labels, axis: int) -> tuple[int, ...]:
    return (*labels.values.shape[:axis], *labels.values.shape[axis + 1 :])


def _are_equal(ours: PlacedLabels, theirs: PlacedLabels) -> bool:
    first, second = ours.labels, theirs.labels
    if (ours.modes, first.values.shape) != (theirs.modes, second.values.shape) or not is_comparable(first, second):
        return False
    return first.values is second.values or not differences(first, second).any()


def concatenated(pieces: Sequence[Labels], axis: int = 0) -> Labels:
    """Put labels end to end, in a type that holds them all, with the name and metadata of the first."""
    types = list(dict.fromkeys(each.type for each in pieces))
    if all(each in NUMBERS for each in types):
        type = np.result_type(*types).name
    else:
        type = reduce(lambda ours, theirs: type_for_both(ours, theirs, pieces[0].name), types[1:], types[0])
    pieces = [as_type(each, type) for each in pieces]
    values = np.concatenate([each.values for each in pieces], axis)
    if all(each.null is None for each in pieces):
        return replace(pieces[0], values=values)
    masks = [np.zeros(each.values.shape, bool) if each.null is None else each.null for each in pieces]
    return pieces[0].with_values(Vector(values, np.concatenate(masks, axis)))
