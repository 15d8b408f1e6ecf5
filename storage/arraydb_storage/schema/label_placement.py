"""How labels with any number of dimensions are attached to an array's schema.

Labels are attached to the things that they describe, so that they follow those through every operator:

- Labels of one dimension are in that dimension's `labels`.
- Labels of several dimensions, such as the latitudes of a curvilinear grid, give each of those a `Span`. So do labels
  with extra axes, such as bounds. They apply to an array for as long as it has all of their dimensions.
- Labels of no dimension, such as the depth of a map, are in the `labels` of the attributes.

`placed_labels` lists all three kinds in one form, and `attached` is its inverse.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .definition import Attribute, Dimension, Span
from .labels import Labels


class PlacedLabels(NamedTuple):
    labels: Labels
    modes: tuple[int, ...]
    """The dimension of each of their axes, the extra ones aside."""
    attributes: tuple[int, ...] = ()
    """If they have no dimension, the attributes that they describe. Empty means all."""

    @property
    def is_plain(self) -> bool:
        """Whether they lie along one dimension and have no other axis."""
        return len(self.modes) == self.labels.values.ndim == 1

    @property
    def array_axes(self) -> list[int]:
        """The axis of the values that runs along each of `modes`."""
        return [axis for axis, name in enumerate(self.labels.axes) if not name]


def complete_spans(dimensions: Sequence[Dimension]) -> dict[Labels, list[tuple[int, Span]]]:
    """For each set of labels whose dimensions are all here: the mode and the span of each axis, in the axes' order."""
    found: dict[Labels, dict[int, tuple[int, Span]]] = {}
    for mode, dimension in enumerate(dimensions):
        for span in dimension.spans:
            found.setdefault(span.labels, {}).setdefault(span.axis, (mode, span))
    return {
        labels: [spans[axis] for axis in sorted(spans)]
        for labels, spans in found.items()
        if len({mode for mode, _ in spans.values()}) == labels.axes.count("")
    }


def placed_labels(dimensions: Sequence[Dimension], attributes: Sequence[Attribute] = ()) -> list[PlacedLabels]:
    placed = [PlacedLabels(each, (mode,)) for mode, dimension in enumerate(dimensions) for each in dimension.labels]
    for labels, spans in complete_spans(dimensions).items():
        for _, span in spans:
            labels = labels if span.positions is None else labels.take(span.positions, span.axis)
        placed.append(PlacedLabels(labels, tuple(mode for mode, _ in spans)))
    owners: dict[Labels, list[int]] = {}
    for number, attribute in enumerate(attributes):
        for labels in attribute.labels:
            owners.setdefault(labels, []).append(number)
    for labels, numbers in owners.items():
        placed.append(PlacedLabels(labels, (), () if len(numbers) == len(attributes) else tuple(numbers)))
    return placed


def attached(
    placed: Iterable[PlacedLabels], dimensions: Sequence[Dimension], attributes: Sequence[Attribute] = ()
) -> tuple[tuple[Dimension, ...], tuple[Attribute, ...]]:
    """The dimensions and attributes, with these labels in place of any that they had."""
    plain: list[list[Labels]] = [[] for _ in dimensions]
    spans: list[list[Span]] = [[] for _ in dimensions]
    scalars: list[list[Labels]] = [[] for _ in attributes]
    for each in placed:
        if each.is_plain:
            plain[each.modes[0]].append(each.labels)
        elif each.modes:
            for mode, axis in zip(each.modes, each.array_axes, strict=True):
                spans[mode].append(Span(each.labels, axis))
        else:
            for number in each.attributes or range(len(attributes)):
                scalars[number].append(each.labels)
    return (
        tuple(replace(each, labels=tuple(plain[m]), spans=tuple(spans[m])) for m, each in enumerate(dimensions)),
        tuple(replace(each, labels=tuple(scalars[n])) for n, each in enumerate(attributes)),
    )
