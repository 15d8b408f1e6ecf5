"""Carrying labels along when an array is sliced, regridded, joined or given a new dimension."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from arraydb_operators.arrays.chunked import replaced
from arraydb_storage import Attribute, Dimension, Labels, NotFoundError, Schema, Span
from arraydb_storage.errors import suggest
from arraydb_storage.grid import ceil_div
from arraydb_storage.schema.label_placement import PlacedLabels, attached, complete_spans, placed_labels
from arraydb_storage.schema.values import Values


def at_positions(schema: Schema, fixed: Mapping[int, int]) -> dict[int, Dimension]:
    """Return the dimensions that remain, keyed by mode, when some modes are fixed at one position each.

    Labels that span fixed modes and others are cut down to the others: a row of a map keeps its latitudes.
    """
    left, taken = dict(enumerate(schema.dimensions)), _reserved_names(schema.dimensions, schema.attributes)
    for labels, spans in complete_spans(schema.dimensions).items():
        kept = [(mode, span) for mode, span in spans if mode not in fixed]
        if not 0 < len(kept) < len(spans):
            continue
        cut = labels
        for mode, span in reversed(spans):
            if mode in fixed:
                cut = without_axis(cut.take(span.places[[fixed[mode]]], span.axis), span.axis)
        for axis, (mode, span) in zip(PlacedLabels(cut, ()).array_axes, kept, strict=True):
            others = tuple(each for each in left[mode].spans if each.labels != labels)
            left[mode] = replace(left[mode], spans=others)
            if cut.values.ndim > 1:
                left[mode] = replace(left[mode], spans=(*others, Span(cut, axis, span.positions)))
            elif cut.name.casefold() not in taken:
                taken.add(cut.name.casefold())
                left[mode] = replace(left[mode], labels=(*left[mode].labels, cut.take(span.places)))
    return {mode: each for mode, each in left.items() if mode not in fixed}


def without_axis(labels: Labels, axis: int) -> Labels:
    """Remove an axis of length 1 from the labels."""
    extra_axes = (*labels.extra_axes[:axis], *labels.extra_axes[axis + 1 :])
    null = None if labels.null is None else labels.null.squeeze(axis)
    return replace(labels, values=labels.values.squeeze(axis), null=null, extra_axes=extra_axes)


def repeated_along(placed: PlacedLabels, mode: int, length: int) -> PlacedLabels:
    """Repeat the labels along one more dimension, which becomes their first axis."""
    labels = placed.labels
    shape = (length, *labels.values.shape)
    null = None if labels.null is None else np.broadcast_to(labels.null, shape)
    extra_axes = ("", *labels.extra_axes) if labels.extra_axes else ()
    repeated = replace(labels, values=np.broadcast_to(labels.values, shape), null=null, extra_axes=extra_axes)
    return PlacedLabels(repeated, (mode, *placed.modes))


def with_dimension(schema: Schema, mode: int, name: str) -> tuple[tuple[Dimension, ...], tuple[Attribute, ...]]:
    """An array's dimensions and attributes, with a new dimension of length 1 at `mode`.

    If the array has a single label of that name, such as the time of a map, it labels the new dimension.
    """
    dimensions = (*schema.dimensions[:mode], Dimension(name, 1), *schema.dimensions[mode:])
    placed = placed_labels(dimensions, schema.attributes)
    if (own := scalar_label(schema, name)) is None:
        return dimensions, schema.attributes
    bounds = names_of_bounds([own])
    moved = [
        repeated_along(each._replace(labels=replace(own, name="")) if each.labels == own else each, mode, 1)
        if not each.modes and (each.labels == own or each.labels.name in bounds)
        else each
        for each in placed
    ]
    return attached(moved, replaced(dimensions, mode, Dimension(own.name, 1, unbounded=True)), schema.attributes)


def coarsened(dimension: Dimension, side: int) -> Dimension:
    """Return the dimension with one position for each block of `side` positions.

    A block's float labels are its centre, and any others are its first. Its bounds run from the start of its first cell
    to the end of its last. Labels of several dimensions are left out, and so are measures such as the cells' areas.
    """
    if side == 1:
        return replace(dimension, unbounded=False)
    starts = np.arange(0, dimension.length, side) if dimension.labels or dimension.spans else np.empty(0, np.int64)
    ends = np.minimum(starts + side, dimension.length)
    labels, spans = [], []
    for each in (each for each in dimension.labels if each.is_coordinate):
        is_float = each.type.startswith("float") and len(starts)
        labels.append(replace(each, values=_centres(each.values, starts, ends)) if is_float else each.take(starts))
    for span in dimension.spans:
        if span.labels.name in names_of_bounds(dimension.labels) and span.labels.values.shape[1:] == (2,):
            first, last = (span.labels.take(span.places[at]).values for at in (starts, ends - 1))
            corners = np.sort(np.concatenate([first, last], axis=1))[:, [0, -1]]
            edges = np.where(first[:, :1] > first[:, 1:], corners[:, ::-1], corners)
            spans += [Span(replace(span.labels, values=edges), 0)] if span.labels.null is None else []
    length = ceil_div(dimension.length, side)
    return Dimension(dimension.name, length, dimension.start, labels=tuple(labels), spans=tuple(spans))


def _centres(values: Values, starts: Values, ends: Values) -> Values:
    """The mean of each block, or its middle label if the labels jump back inside it, as longitudes do at 360."""
    steps = np.sign(np.diff(values))
    turns = np.append(0, np.cumsum(steps != np.sign(np.nansum(steps))))
    means = np.add.reduceat(values, starts, dtype=np.float64) / (ends - starts)
    is_wrapped = (turns[ends - 1] > turns[starts]) & (turns[-1] == 1) & (ends - starts > 1)
    return np.asarray(np.where(is_wrapped, values[(starts + ends) // 2], means), values.dtype)


def with_labels_of(ours: Dimension, theirs: Dimension) -> Dimension:
    """Add to `ours` the labels that only `theirs` has. The two dimensions' positions must correspond."""
    names = {each.name.casefold() for each in (*ours.labels, *(span.labels for span in ours.spans))}
    labels = (each for each in theirs.labels if each.name.casefold() not in names)
    spans = (each for each in theirs.spans if each.labels.name.casefold() not in names)
    return replace(ours, labels=(*ours.labels, *labels), spans=(*ours.spans, *spans))


def without_labels(schema: Schema, names: Sequence[str]) -> Schema:
    """Remove the named labels and their bounds from a schema. A dimension's name stands for its own labels."""
    placed = named_labels(schema.dimensions, schema.attributes)
    called = [each.labels.name or schema.dims[each.modes[0]] for each in placed]
    known, unwanted = {name.casefold() for name in (*called, *schema.dims)}, set(map(str.casefold, names))
    if unknown := [name for name in names if name.casefold() not in known]:
        raise NotFoundError(f"there is no dimension or coordinate '{unknown[0]}'{suggest(unknown[0], called)}")
    dropped = [each.labels for each, name in zip(placed, called, strict=True) if name.casefold() in unwanted]
    unwanted |= {name.casefold() for name in names_of_bounds(dropped)}
    kept = (each for each, name in zip(placed, called, strict=True) if name.casefold() not in unwanted)
    dimensions, attributes = attached(kept, schema.dimensions, schema.attributes)
    return replace(schema, dimensions=dimensions, attributes=attributes)


def names_of_bounds(labels: Iterable[Labels]) -> list[str]:
    names = (each.metadata.get(key) for each in labels for key in ("bounds", "climatology"))
    return [name for name in names if isinstance(name, str)]


def scalar_label(schema: Schema, name: str) -> Labels | None:
    """The label of that name that holds for the whole array, if there is one."""
    found = (labels for each in schema.attributes for labels in each.labels if not labels.values.ndim)
    return next((labels for labels in found if labels.name.casefold() == name.casefold()), None)


def named_labels(dimensions: Sequence[Dimension], attributes: Sequence[Attribute] = ()) -> list[PlacedLabels]:
    """All the labels of an array, under distinct names.

    Labels of several dimensions or of none gain an underscore if anything else has their name, as after a join.
    """
    own = {id(labels) for each in dimensions for labels in each.labels}
    found, taken = [], _reserved_names(dimensions, attributes)
    for placed in placed_labels(dimensions, attributes):
        name = placed.labels.name
        if id(placed.labels) in own:
            found.append(placed)
        else:
            while name.casefold() in taken:
                name += "_"
            taken.add(name.casefold())
            renamed = placed.labels if name == placed.labels.name else replace(placed.labels, name=name)
            found.append(placed._replace(labels=renamed))
    return found


def _reserved_names(dimensions: Sequence[Dimension], attributes: Sequence[Attribute]) -> set[str]:
    plain = [labels.name for each in dimensions for labels in each.labels]
    return {name.casefold() for name in (*plain, *(each.name for each in dimensions), *(x.name for x in attributes))}
