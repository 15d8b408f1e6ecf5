"""Labels and columns as the plain NumPy arrays that users and other programs are given."""

from collections.abc import Sequence

import numpy as np

from arraydb_operators.expressions.calendars import to_text
from arraydb_operators.expressions.python_values import beside_nan, beside_null
from arraydb_storage import Attribute, Dimension, Vector
from arraydb_storage.schema.types import CALENDARS, NUMBERS, Type
from arraydb_storage.schema.values import Values

from .reshaping import named_labels


def readable(vector: Vector, type: Type) -> Vector:
    """Other programs would take a time of a model calendar for a real one, so it becomes text."""
    if type not in CALENDARS:
        return vector
    return Vector(to_text(vector.values, type), vector.null)


def as_numpy(vector: Vector, type: Type) -> Values:
    """NULL becomes NaN, NaT or `None`."""
    values, null = readable(vector, type)
    if null is None or not null.any():
        return values
    if type in NUMBERS:
        values = beside_nan(np.where(null, np.zeros((), values.dtype), values))
    return np.where(null, np.array({"f": np.nan, "O": None}.get(values.dtype.kind, "NaT"), values.dtype), values)


def labels_of(dimensions: Sequence[Dimension], attributes: Sequence[Attribute] = ()) -> dict[str, Values]:
    """Labels of several dimensions have their axes in the order of `dimensions`, and then any extra ones."""
    found = {}
    for each in named_labels(dimensions, attributes):
        axes = [axis for _, axis in sorted(zip(each.modes, each.array_axes, strict=True))]
        labels = each.labels
        values = beside_null(labels.vector) if labels.type in NUMBERS else as_numpy(labels.vector, labels.type)
        values = np.moveaxis(values, axes, range(len(axes)))
        found[each.labels.name or dimensions[each.modes[0]].name] = values.copy()
    return found
