"""An array as variables with attributes, which a format's library then creates and fills."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from arraydb_operators.chunked import ChunkedArray
from arraydb_operators.run import Run
from arraydb_storage import DataError, Dimension, Labels
from arraydb_storage.grid import Shape
from arraydb_storage.types import TIMES
from arraydb_storage.values import Values

from ..contents import Gridded
from ..description import KEY, Description, automatic_schema, plain
from ..exports import check_dense, check_names, choose_fill, file_chunks, renamed, tensor
from ..options import WriteOptions
from .times import encode_times, is_time
from .variable import COORDINATES, ENCODING, OWN_TYPE

RESERVED = {"CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"}
"""The attributes in which HDF5 keeps its dimension scales."""


class Coordinate(NamedTuple):
    name: str
    dim: str
    values: Values
    attrs: dict[str, Any]


class Field(NamedTuple):
    name: str
    tensor: ChunkedArray
    chunks: Shape
    fill: float | None
    """What stands for NULL, if anything need."""
    attrs: dict[str, Any]


class Export(NamedTuple):
    dims: tuple[str, ...]
    coordinates: list[Coordinate]
    fields: list[Field]
    attrs: dict[str, Any]


def prepare(path: str, gridded: Gridded, options: WriteOptions, run: Run) -> Export:
    gridded = renamed(gridded, options.variable)
    schema, metadata = gridded.schema, plain(gridded.metadata)
    check_dense(gridded, path)
    coordinates = [coordinate for dimension in schema.dimensions for coordinate in _coordinates(dimension)]
    check_names([*schema.dims, *(each.name for each in schema.attributes), *(each.name for each in coordinates)])
    further = " ".join(each.name for each in coordinates if each.name != each.dim and " " not in each.name)
    alone, fields = len(schema.attributes) == 1, []
    for number, attribute in enumerate(schema.attributes):
        fill = choose_fill(gridded, number, run)
        values = tensor(gridded, number, fill)
        attrs = _attrs(metadata if alone else metadata.get(attribute.name))
        if further:
            attrs["coordinates"] = further
        if attribute.type == "bool" or is_time(attrs.get("units")):
            attrs[OWN_TYPE] = attribute.type
        null = np.nan if values.dtype.kind == "f" else fill
        fields.append(Field(attribute.name, values, file_chunks(values, run), null, attrs))
    outline = automatic_schema([replace(each, labels=()) for each in schema.dimensions], schema.attributes)
    own = Description(outline, metadata)
    shared = {} if alone else _attrs({key: value for key, value in metadata.items() if key not in own.names})
    return Export(schema.dims, coordinates, fields, {**shared, KEY: own.to_json()})


def _coordinates(dimension: Dimension) -> list[Coordinate]:
    found = [_coordinate(each, dimension.name) for each in dimension.labels]
    if dimension.start and not dimension.own_labels:
        found.append(Coordinate(dimension.name, dimension.name, dimension.meaning.values, {OWN_TYPE: COORDINATES}))
    return found


def _coordinate(labels: Labels, dim: str) -> Coordinate:
    values, attrs = encode_times(labels) if labels.type in TIMES else (labels.values, {})
    if labels.type == "text" and any("\0" in each for each in values):
        raise DataError(f"a label of '{dim}' holds a NUL character, at which this format ends text; use .parquet")
    values = values.astype(np.int8) if labels.type == "bool" else values
    return Coordinate(labels.name or dim, dim, values, {**attrs, OWN_TYPE: labels.type})


def _attrs(metadata: Any) -> dict[str, Any]:
    """The metadata that every format takes as attributes, and that no reader takes as an encoding."""
    items = metadata.items() if isinstance(metadata, Mapping) else ()
    return {
        key: value if _is_simple(value) else json.dumps(value)
        for key, value in items
        if key.isidentifier() and key[0] != "_" and key not in ENCODING | RESERVED
    }


def _is_simple(value: Any) -> bool:
    if isinstance(value, str):
        return "\0" not in value
    numbers = value if isinstance(value, list) and 1 < len(value) < 1000 else [value]
    return all(type(each) is float or (type(each) is int and abs(each) < 1 << 63) for each in numbers)
