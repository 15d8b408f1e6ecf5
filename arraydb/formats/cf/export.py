"""Describing an array as CF variables with attributes, for the NetCDF, HDF5 and Zarr writers to create and fill."""

import json
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, DataError, Labels, QueryError, Schema, Vector
from arraydb_storage.grid import Shape
from arraydb_storage.schema.label_placement import PlacedLabels, attached
from arraydb_storage.schema.types import CALENDARS
from arraydb_storage.schema.values import Values

from ...labels.reshaping import named_labels, names_of_bounds
from ...metadata import PACKED, separated
from ..contents import Gridded
from ..dense_export import asked_chunks, check_dense, check_names, choose_fill, file_chunks, renamed, tensor
from ..labelling import to_labels
from ..options import WriteOptions
from ..schema_json import KEY, Description, automatic_schema, plain
from .coordinates import BYTES
from .masking_and_packing import valid_limits
from .repacking import repacked
from .times import encode_times, is_duration, is_time
from .variable import COORDINATES, ENCODING, OWN_TYPE, VALIDITY

RESERVED = {"CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"}
"""The attributes in which HDF5 keeps its dimension scales."""
DefaultFill = Callable[[np.dtype[Any]], Any]


class Coordinate(NamedTuple):
    name: str
    dims: tuple[str, ...]
    values: Values
    fill: Any
    """What stands for NULL, if anything need."""
    attrs: dict[str, Any]


class Field(NamedTuple):
    name: str
    tensor: ChunkedArray
    chunks: Shape
    fill: float | None
    attrs: dict[str, Any]
    compression: str | None = None


class Export(NamedTuple):
    dims: tuple[str, ...]
    lengths: dict[str, int]
    """Of the array's dimensions, and of the extra ones that bounds and the like have."""
    coordinates: list[Coordinate]
    fields: list[Field]
    attrs: dict[str, Any]


def prepare(
    path: str,
    gridded: Gridded,
    options: WriteOptions,
    run: Run,
    default_fill: DefaultFill | None = None,
    *,
    holds_json: bool = False,
) -> Export:
    """Describe the variables to write.

    `default_fill` gives, for a type, the value that readers take for NULL by default.
    """
    gridded = renamed(gridded, options.variable)
    schema, metadata = separated(gridded.schema, plain(gridded.metadata))
    check_dense(gridded, path)
    placed = named_labels(schema.dimensions, schema.attributes)
    names = [each.labels.name or schema.dims[each.modes[0]] for each in placed]
    check_names([*schema.dims, *(each.name for each in schema.attributes), *names])

    def attributes(given: Mapping[str, Any] | None) -> dict[str, Any]:
        return _attrs(plain(given or {}), holds_json)

    lengths = dict(zip(schema.dims, schema.shape, strict=True))
    coordinates = [
        _coordinate(
            name, _dims(each, schema, lengths), labels, attributes(labels.metadata) | _mark(each.labels), default_fill
        )
        for name, each, labels in zip(names, placed, _as_numbers([each.labels for each in placed]), strict=True)
    ]
    coordinates += [
        Coordinate(each.name, (each.name,), each.meaning.values, None, {OWN_TYPE: COORDINATES})
        for each in schema.dimensions
        if each.start and not each.own_labels
    ]
    # A name with a space cannot stand in the list. Its variable has our mark instead.
    listed = [each for each in placed if each.labels.is_coordinate and each.labels.name and " " not in each.labels.name]
    fields = []
    for number, attribute in enumerate(schema.attributes):
        own = (x for x in listed if not x.labels.extra_axes and number in (x.attributes or [number]))
        attrs = attributes(attribute.metadata) | _listing([each.labels.name for each in own])
        field = _field(gridded, number, attrs, default_fill, run)
        fields.append(_as_asked(field, schema, (attribute.metadata or {}).get(PACKED), options, holds_json, run))
    loose = [x.labels.name for x in listed if x.labels.extra_axes not in ((), (x.labels.name,))]

    # The description holds only the metadata that the attributes do not hold exactly.
    inexact = [replace(each, metadata=_inexact(each.metadata, holds_json)) for each in schema.attributes]
    description = Description(
        automatic_schema(*attached([], schema.dimensions, inexact)), _inexact(metadata, holds_json)
    )
    attrs = {**attributes(metadata), **_listing(loose), KEY: description.to_json()}
    return Export(schema.dims, lengths, coordinates, fields, attrs)


def _listing(names: Sequence[str]) -> dict[str, str]:
    return {"coordinates": " ".join(names)} if names else {}


def _mark(labels: Labels) -> dict[str, str]:
    """Return the attribute that records the labels' type or name, where a reader would otherwise get it wrong."""
    if labels.values.dtype.kind in "Mm":
        read = to_labels(
            "", labels.values.astype(np.result_type(labels.values.dtype, f"{labels.values.dtype.kind}8[us]"))
        )
        is_ambiguous = read.type != labels.type and labels.type not in CALENDARS
    else:
        is_ambiguous = is_time(labels.metadata) or is_duration(labels.metadata)
    return {OWN_TYPE: labels.type} if is_ambiguous or (" " in labels.name and labels.is_coordinate) else {}


def _dims(placed: PlacedLabels, schema: Schema, lengths: dict[str, int]) -> tuple[str, ...]:
    """Return the names of the labels' dimensions. Extra axes are added to `lengths`, under unused names."""
    dims, modes = [], iter(placed.modes)
    for name, length in zip(placed.labels.axes, placed.labels.values.shape, strict=True):
        while name and (name in schema.dims or lengths.setdefault(name, length) != length):
            name += "_"
        dims.append(name or schema.dims[next(modes)])
    return tuple(dims)


def _as_numbers(sets: Sequence[Labels]) -> list[Labels]:
    """Encode times and durations as numbers, and add their units and type to their metadata."""
    done = list(sets)
    by_name = {each.name: number for number, each in enumerate(sets) if each.name}
    bounds = [[by_name[name] for name in names_of_bounds([each]) if name in by_name] for each in sets]
    for number, labels in enumerate(sets):
        if labels.values.dtype.kind in "Mm" and not any(number in each for each in bounds):
            family = [number, *(at for at in bounds[number] if sets[at].values.dtype.kind == labels.values.dtype.kind)]
            vectors, stated = encode_times([sets[at] for at in family])
            for at, vector in zip(family, vectors, strict=True):
                rest = {key: x for key, x in sets[at].metadata.items() if key not in ("units", "calendar")}
                units = stated if at == number or is_duration(stated) else {}  # Bounds are in their parent's units.
                done[at] = replace(sets[at], values=vector.values, metadata=rest | units)
    for at, labels in enumerate(sets):
        done[at] = (
            done[at] if bounds[at] or not names_of_bounds([labels]) else _without(done[at], ["bounds", "climatology"])
        )
        if done[at].values.dtype.kind in "Mm":  # Times that are named as the bounds of something else.
            done[at] = _as_numbers([replace(labels, name="")])[0]
    return done


def _without(labels: Labels, keys: Sequence[str]) -> Labels:
    return replace(labels, metadata={key: value for key, value in labels.metadata.items() if key not in keys})


def _coordinate(
    name: str, dims: tuple[str, ...], labels: Labels, attrs: dict[str, Any], default_fill: DefaultFill | None
) -> Coordinate:
    """Return the variable for some labels. Times arrive already encoded as numbers, along with their original type."""
    values, null = labels.vector
    if labels.type == "text":
        return _text_coordinate(name, dims, labels.vector, attrs)
    if labels.type == "bool":
        values, attrs = values.astype(np.int8), attrs | {"dtype": "bool"}
    known = values.reshape(-1) if null is None else values[~null]
    attrs = _with_true_validity(attrs, values.dtype, lambda: known)
    taken_for_null = dims and default_fill and (known == default_fill(values.dtype)).any()
    if null is None and not taken_for_null:
        return Coordinate(name, dims, values, None, attrs)
    if values.dtype.kind == "f":
        return Coordinate(name, dims, values if null is None else np.where(null, np.nan, values), np.nan, attrs)
    limits = np.iinfo(values.dtype)
    spare = np.setdiff1d(np.array(range(limits.min, min(limits.max, limits.min + len(known)) + 1), values.dtype), known)
    if not len(spare):
        return _coordinate(name, dims, replace(labels, values=values.astype(np.int64)), attrs, default_fill)
    return Coordinate(name, dims, values if null is None else np.where(null, spare[0], values), int(spare[0]), attrs)


def _text_coordinate(name: str, dims: tuple[str, ...], vector: Vector, attrs: dict[str, Any]) -> Coordinate:
    values, null = vector
    texts = values.reshape(-1).tolist()
    if any("\0" in each for each in texts):
        raise DataError(f"a label of '{name}' holds a NUL character, at which this format ends text; use .parquet")
    others = {key: value for key, value in attrs.items() if (key, value) not in BYTES.items()}
    if null is not None:
        fill = next(each for length in range(len(texts) + 1) if (each := "NULL" + "_" * length) not in texts)
        return Coordinate(name, dims, np.where(null, np.array(fill, object), values), fill, others)
    if others == attrs:
        return Coordinate(name, dims, values, None, attrs)
    return Coordinate(name, dims, np.array([each.encode() for each in texts], "S").reshape(values.shape), None, others)


def _field(gridded: Gridded, number: int, attrs: dict[str, Any], default_fill: DefaultFill | None, run: Run) -> Field:
    attribute = gridded.schema.attributes[number]
    fill = choose_fill(
        gridded, number, run, default_fill(attribute.dtype) if default_fill and attribute.dtype.kind in "iu" else None
    )
    values = tensor(gridded, number, fill)
    attrs = _with_true_validity(attrs, values.dtype, lambda: _extremes(gridded, number, run))
    if attribute.type == "bool" or is_time(attrs) or values.dtype != attribute.dtype:
        attrs[OWN_TYPE] = attribute.type
    return Field(attribute.name, values, file_chunks(values, run), np.nan if values.dtype.kind == "f" else fill, attrs)


def _as_asked(
    field: Field, schema: Schema, packing: Mapping[str, Any] | None, options: WriteOptions, holds_json: bool, run: Run
) -> Field:
    """Values that came from a packed file are packed again. If they have changed too much for that, compression
    makes up for some of the size.
    """
    field = field._replace(
        chunks=asked_chunks(schema, options.chunks, field.chunks, run), compression=options.compression
    )
    if options.packed and not packing and field.tensor.dtype.kind == "f":
        raise QueryError(
            f"'{field.name}' did not come from a packed file, and packing would round its values; "
            "leave packed out, and give compression for a smaller file"
        )
    if not (packing and options.packed is not False and field.tensor.dtype.kind == "f"):
        return field
    packed = repacked(field.tensor, packing, field.attrs, run, holds_json=holds_json)
    compression = options.compression or ("zlib" if packing["compressed"] or not packed else None)
    return field._replace(compression=compression, **(packed._asdict() if packed else {}))


def _extremes(gridded: Gridded, number: int, run: Run) -> Values:
    """Return a few of an attribute's values, including its least and its greatest."""
    default = gridded.schema.attributes[number].default
    found = [] if default is None or gridded.array.full else [default]

    def of(block: Block) -> list[Any]:
        block = block.to_listed(positions=False)
        vector = block.vectors[number].pick(block.shape, ...)
        values = vector.values if (null := vector.nulls()) is None else vector.values[~null]
        return [values.min(), values.max()] if len(values) else []

    gridded.array.scan(run, [number], of, found.extend, stage="Checking the valid range")
    return np.array(found)


def _with_true_validity(attrs: dict[str, Any], dtype: np.dtype[Any], read: Callable[[], Values]) -> dict[str, Any]:
    """Remove a valid range that some values lie outside, since readers would take those values for NULL."""
    low, high = valid_limits(attrs, dtype)
    if low is None and high is None:
        return attrs
    values = read()
    if (low is not None and (values < low).any()) or (high is not None and (values > high).any()):
        logging.getLogger("arraydb").warning("The valid range is not exported, since some values lie outside it.")
        return {key: value for key, value in attrs.items() if key not in VALIDITY}
    return attrs


def _attrs(metadata: Mapping[str, Any], holds_json: bool) -> dict[str, Any]:
    """Return the metadata to write as attributes, without entries that a reader would take for an encoding."""
    return {
        key: value if holds_json or _is_simple(value) else json.dumps(value)
        for key, value in metadata.items()
        if _is_attribute_name(key, holds_json)
    }


def _inexact(metadata: Mapping[str, Any] | None, holds_json: bool) -> dict[str, Any]:
    exact = _attrs(entries := plain(metadata or {}), holds_json)
    return {key: value for key, value in entries.items() if exact.get(key) is not value and key != PACKED}


def _is_attribute_name(key: str, holds_json: bool) -> bool:
    """Return whether NetCDF, the strictest of the three formats, allows this name for an attribute."""
    return key not in ENCODING | RESERVED and (
        holds_json or bool(re.fullmatch(r"\w([^/\x00-\x1f\x7f]{0,200}[^/\s\x00-\x1f\x7f])?", key))
    )


def _is_simple(value: Any) -> bool:
    """Return whether an attribute holds this value exactly. A list of one value would be read back as that value."""
    items = value if isinstance(value, list) and len(value) > 1 else [value]
    if all(isinstance(each, str) for each in items):
        return not any("\0" in each for each in items)
    return all(type(each) is float or (type(each) is int and abs(each) < 1 << 63) for each in items)
