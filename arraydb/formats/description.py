"""A schema and its metadata as JSON, which an export carries where its format has no place of its own for them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from arraydb_operators.cells.views import Cells
from arraydb_operators.chunked import ChunkedArray
from arraydb_storage import Attribute, DataError, Dimension, Labels, QueryError, Schema
from arraydb_storage.grid import automatic_chunks
from arraydb_storage.types import DTYPES
from arraydb_storage.values import check_unicode

from .contents import Gridded
from .names import distinct

KEY = "arraydb"
"""The name of the attribute, variable or comment that holds the description."""


class Description(NamedTuple):
    schema: Schema
    metadata: Mapping[str, Any]

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.schema.attributes]

    @property
    def is_needed(self) -> bool:
        """Whether it says more than variables of that shape and those names would."""
        first, *others = self.schema.attributes
        plain_dimensions = list(self.schema.dimensions) == unnamed(self.schema.shape)
        return (
            bool(self.metadata or others or first.default is not None or not plain_dimensions) and KEY not in self.names
        )

    def to_json(self) -> str:
        dimensions = [
            {**_fields(each, "name", "length", "start", "unbounded"), "labels": list(map(_labels_to_json, each.labels))}
            for each in self.schema.dimensions
        ]
        attributes = [_fields(each, "name", "type", "default") for each in self.schema.attributes]
        return json.dumps({"dimensions": dimensions, "attributes": attributes, "metadata": plain(self.metadata)})


def described(text: Any) -> Description | None:
    """`None` for anything but a description: the file is then read as anyone else's."""
    try:
        fields = json.loads(text)
        dimensions = [
            Dimension(**{**each, "labels": tuple(map(_labels_from_json, each["labels"]))})
            for each in fields["dimensions"]
        ]
        attributes = [Attribute(**each) for each in fields["attributes"]]
        if any((type(each.length), type(each.start), type(each.unbounded)) != (int, int, bool) for each in dimensions):
            return None
        if any(isinstance(each.default, list) for each in attributes):
            return None
        return Description(automatic_schema(dimensions, attributes), plain(dict(fields["metadata"])))
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError, RecursionError):
        return None


def automatic_schema(dimensions: Sequence[Dimension], attributes: Sequence[Attribute]) -> Schema:
    chunks = automatic_chunks([each.length for each in dimensions])
    return Schema(tuple(dimensions), tuple(attributes), chunks, automatic=True)


def unnamed(shape: Sequence[int]) -> list[Dimension]:
    return [Dimension(f"d{mode}", int(length)) for mode, length in enumerate(shape)]


def named_schema(
    dimensions: Sequence[Dimension], names: Sequence[str], types: Sequence[str], own: Description | None = None
) -> Schema:
    """Attributes with the defaults that our `own` export recorded, and every name made distinct."""
    known = {(each.name, each.type): each.default for each in own.schema.attributes} if own else {}
    further = [each.name for dimension in dimensions for each in dimension.labels if each.name]
    fresh = iter(distinct([*(dimension.name for dimension in dimensions), *names, *further]))
    dimensions = [replace(dimension, name=next(fresh)) for dimension in dimensions]
    attributes = [
        Attribute(next(fresh), type, known.get((name, type))) for name, type in zip(names, types, strict=True)
    ]
    for mode, dimension in enumerate(dimensions):
        labels = tuple(replace(each, name=next(fresh)) if each.name else each for each in dimension.labels)
        dimensions[mode] = replace(dimension, labels=labels)
    return automatic_schema(dimensions, attributes)


def from_tensors(tensors: Mapping[str, ChunkedArray], own: Description | None) -> Gridded:
    """Variables that say nothing of their dimensions, as one array."""
    (first, tensor), *others = tensors.items()
    for name, other in others:
        if other.shape != tensor.shape:
            raise QueryError(f"'{name}' has the shape {other.shape} and '{first}' {tensor.shape}; read them apart")
    own = own if own and own.schema.shape == tensor.shape else None
    array = Cells(*tensors.values())
    schema = named_schema(own.schema.dimensions if own else unnamed(tensor.shape), list(tensors), array.types, own)
    return Gridded(schema, array, own.metadata if own else {})


def plain(value: Any) -> Any:
    """The nearest thing that JSON holds."""
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(str).tolist() if value.dtype.kind in "Mm" else value.tolist()
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    is_json = value is None or isinstance(value, str | int) or (isinstance(value, float) and isfinite(value))
    return value if is_json else str(value)


def _fields(thing: Any, *names: str) -> dict[str, Any]:
    return {name: plain(getattr(thing, name)) for name in names}


def _labels_to_json(labels: Labels) -> dict[str, Any]:
    values = labels.values.astype(np.int64) if labels.values.dtype.kind in "Mm" else labels.values
    return {"name": labels.name, "type": labels.type, "values": values.tolist()}


def _labels_from_json(fields: Mapping[str, Any]) -> Labels:
    name, values = fields["name"], np.array(fields["values"], DTYPES[fields["type"]])
    check_unicode("".join([name, *values] if values.dtype == object else [name]))
    if values.ndim != 1 or (values.dtype.kind in "Mm" and np.isnat(values).any()):
        raise DataError("labels are a list of values")
    return Labels(name, fields["type"], values)
