"""An array's schema and metadata as JSON. An export includes it if the format has no place of its own for them."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_storage import Attribute, DataError, Dimension, Labels, QueryError, Schema, Vector
from arraydb_storage.grid import automatic_chunks
from arraydb_storage.schema.label_placement import PlacedLabels, attached, placed_labels
from arraydb_storage.schema.types import DTYPES
from arraydb_storage.schema.values import check_unicode

from ..metadata import marked_separate
from .contents import Gridded
from .names import distinct

KEY = "arraydb"
"""The name of the attribute, variable or comment that holds the description."""
MODEL_KEY = "arraydb_model"
"""The name of the variable or the column that describes a model; see `models/files/description.py`."""


class Description(NamedTuple):
    schema: Schema
    metadata: Mapping[str, Any]

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.schema.attributes]

    @property
    def is_needed(self) -> bool:
        """Whether the description holds anything that the variables' shape and names do not already say."""
        first, *others = self.schema.attributes
        plain_dimensions = list(self.schema.dimensions) == unnamed(self.schema.shape)
        says_more = self.metadata or others or first.metadata or first.labels or first.default is not None
        return bool(says_more or not plain_dimensions) and KEY not in self.names

    def to_json(self) -> str:
        schema = marked_separate(self.schema, self.metadata)
        dimensions = [
            {**_fields(each, "name", "length", "start", "unbounded"), "labels": list(map(_labels_to_json, each.labels))}
            for each in schema.dimensions
        ]
        attributes = [_fields(each, "name", "type", "default", "metadata") for each in schema.attributes]
        others = [
            {**_labels_to_json(each.labels), "modes": each.modes, "attributes": each.attributes}
            for each in placed_labels([replace(each, labels=()) for each in schema.dimensions], schema.attributes)
        ]
        fields = {"dimensions": dimensions, "attributes": attributes, "metadata": plain(self.metadata)}
        return json.dumps(fields | ({"labels": others} if others else {}))


def described(text: Any) -> Description | None:
    """Parse a description.

    Return `None` if the text is not a valid one; the file is then read like another program's.
    """
    try:
        fields = json.loads(text)
        dimensions = [
            Dimension(**{**each, "labels": tuple(map(_labels_from_json, each["labels"]))})
            for each in fields["dimensions"]
        ]
        attributes, others = [Attribute(**each) for each in fields["attributes"]], fields.get("labels", ())
        if any((type(each.length), type(each.start), type(each.unbounded)) != (int, int, bool) for each in dimensions):
            return None
        if any(isinstance(each.default, list) or not isinstance(each.metadata, dict | None) for each in attributes):
            return None
        placed = [PlacedLabels(labels, (mode,)) for mode, each in enumerate(dimensions) for labels in each.labels]
        placed += [PlacedLabels(_labels_from_json(x), tuple(x["modes"]), tuple(x["attributes"])) for x in others]
        for each in placed:
            if len(each.array_axes) != len(set(each.modes)) or min(each.modes, default=0) < 0:
                return None
        schema = automatic_schema(*attached(placed, dimensions, attributes))
        return Description(schema, plain(dict(fields["metadata"])))
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError, RecursionError):
        return None


def automatic_schema(dimensions: Sequence[Dimension], attributes: Sequence[Attribute]) -> Schema:
    chunks = automatic_chunks([each.length for each in dimensions])
    return Schema(tuple(dimensions), tuple(attributes), chunks, automatic=True)


def unnamed(shape: Sequence[int]) -> list[Dimension]:
    return [Dimension(f"d{mode}", int(length)) for mode, length in enumerate(shape)]


def named_schema(
    dimensions: Sequence[Dimension], names: Sequence[str], types: Sequence[str], own: Description | None = None
) -> Schema:
    """Build a schema with distinct names. Attributes keep what our `own` export recorded about them."""
    known = {(each.name, each.type): each for each in own.schema.attributes} if own else {}
    further = [each.name for dimension in dimensions for each in dimension.labels if each.name]
    fresh = iter(distinct([*(dimension.name for dimension in dimensions), *names, *further]))
    dimensions = [replace(dimension, name=next(fresh)) for dimension in dimensions]
    attributes = [
        replace(known.get(pair, Attribute(type=pair[1])), name=next(fresh)) for pair in zip(names, types, strict=True)
    ]
    for mode, dimension in enumerate(dimensions):
        labels = tuple(replace(each, name=next(fresh)) if each.name else each for each in dimension.labels)
        dimensions[mode] = replace(dimension, labels=labels)
    return automatic_schema(dimensions, attributes)


def from_tensors(tensors: Mapping[str, ChunkedArray], own: Description | None) -> Gridded:
    """Combine variables of one shape, which have no dimension names or labels, into one array."""
    (first, tensor), *others = tensors.items()
    for name, other in others:
        if other.shape != tensor.shape:
            raise QueryError(f"'{name}' has the shape {other.shape} and '{first}' {tensor.shape}; read them apart")
    own = own if own and own.schema.shape == tensor.shape else None
    array = Cells(*tensors.values())
    schema = named_schema(own.schema.dimensions if own else unnamed(tensor.shape), list(tensors), array.types, own)
    return Gridded(schema, array, own.metadata if own else {})


def plain(value: Any) -> Any:
    """Convert a value to the nearest JSON data. NaN and the infinities stay numbers."""
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(str).tolist() if value.dtype.kind in "Mm" else value.tolist()
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, str) and not value.isascii():  # h5py escapes bytes that are not UTF-8.
        return re.sub("[\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _fields(thing: Any, *names: str) -> dict[str, Any]:
    return {name: plain(getattr(thing, name)) for name in names}


def _labels_to_json(labels: Labels) -> dict[str, Any]:
    """Encode labels, with their values as a flat list in row-major order."""
    values = labels.values.astype(np.int64) if labels.values.dtype.kind in "Mm" else labels.values
    optional = {
        "shape": values.shape if values.ndim != 1 else None,
        "null": None if labels.null is None else np.flatnonzero(labels.null).tolist(),
        "metadata": plain(labels.metadata) or None,
        "extra_axes": labels.extra_axes or None,
        "is_coordinate": None if labels.is_coordinate else False,
    }
    fields = {"name": labels.name, "type": labels.type, "values": values.ravel().tolist()}
    return fields | {key: value for key, value in optional.items() if value is not None}


def _labels_from_json(fields: Mapping[str, Any]) -> Labels:
    name, values = fields["name"], np.array(fields["values"], DTYPES[fields["type"]])
    extra_axes = tuple(fields.get("extra_axes", ()))
    check_unicode("".join([name, *extra_axes, *(values if values.dtype == object else ())]))
    null = np.zeros(len(values), bool)
    null[np.array(fields.get("null", ()), np.int64)] = True
    shape = tuple(fields.get("shape", values.shape))
    unmarked = values.dtype.kind in "Mm" and (np.isnat(values) & ~null).any()
    if values.ndim != 1 or len(extra_axes) not in (0, len(shape)) or unmarked:
        raise DataError("labels are a list of values")
    vector = Vector(values.reshape(shape), null.reshape(shape))
    labels = Labels.of(name, fields["type"], vector, dict(fields.get("metadata", {})))
    return replace(labels, extra_axes=extra_axes, is_coordinate=bool(fields.get("is_coordinate", True)))
