"""The description in a model's file, which holds what the file's arrays do not: labels, record, holes and weights.

It is JSON, compressed with zlib and written in base64. Being text, it is never taken for one of the file's arrays. For
each part it has the schema, a checksum, and the place of the part in the file. The numbers themselves are only in the
arrays that other programs see.
"""

import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_operators.relational.joins.centre_and_scale import Adjustment
from arraydb_operators.tensors.masked.pattern import Pattern
from arraydb_storage import DataError, LimitError, Schema
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values
from arraydb_storage.system.sizes import format_size

from ...formats.schema_json import Description, described
from ...schemas import shape_text
from ..exchange.libraries import step_values
from ..family import CELL_WEIGHTS, ModelOutline, ModelValue
from ..stored_outline import outline_of_parts, sorted_parts
from .record_check import check_record

_FORMAT = 1
_LEAST_ROOM = 1 << 26
ReadPart = Callable[[str, Any], Values]
"""Reads a part from the file, given its name and its place. The array may have any shape of the right size."""


def numbers_of(model: ModelValue) -> dict[str, Values]:
    """The model's parts, and then its preprocessing. The model must be in memory."""
    return model.parts | {name: values for name, (_, values) in step_values(model).items()}


def describe(model: ModelValue, places: Mapping[str, Any]) -> str:
    """`places` has whatever the format's reader needs in order to find each part."""
    numbers, parts = numbers_of(model), dict[str, dict[str, Any]]()
    for name, (schema, _) in model.stored_parts().items():
        parts[name] = {"schema": Description(schema, {}).to_json()}
        if name in numbers:
            parts[name] |= {"checksum": _checksum(numbers[name]), "place": places.get(name)}
    if model.holes:
        assert isinstance(model.holes.data, MemoryArray)
        parts[model.holes.form]["bytes"] = b64encode(model.holes.data.values.tobytes()).decode()
    if model.cell_weights:
        assert isinstance(model.cell_weights.tensor, MemoryArray)
        parts[CELL_WEIGHTS]["bytes"] = b64encode(model.cell_weights.tensor.values.astype("<f8").tobytes()).decode()
    text = json.dumps({"format": _FORMAT, "record": dict(model.record), "parts": parts})
    return b64encode(zlib.compress(text.encode(), 1)).decode()


def described_model(description: str | bytes, read: ReadPart, limit: int) -> ModelValue:
    """The model, once everything that the file supplies has been checked. It may take at most `limit` bytes."""
    limit = max(limit, _LEAST_ROOM)
    fields = json.loads(_decompressed(b64decode(description), limit))
    if fields["format"] != _FORMAT:
        raise DataError("a later version of arraydb wrote this model; upgrade arraydb")
    parts, record = fields["parts"], fields["record"]
    schemas = {name: _schema(name, each["schema"]) for name, each in parts.items()}
    if (size := sum(each.cells * each.attributes[0].dtype.itemsize for each in schemas.values())) > limit:
        raise LimitError(f"its model takes {format_size(size)}; raise memory_limit")
    check_record(record)
    outline = outline_of_parts("the model", schemas, record)
    outline.family.loss_named(outline.loss_name)  # This refuses a loss that it does not know.
    own, step_names, form = sorted_parts(schemas)
    _check_schemas(outline, schemas, own, step_names)
    values = {
        name: _checked_values(name, read(name, parts[name]["place"]), schemas[name], parts[name]["checksum"])
        for name in (*own, *step_names)
    }
    steps = tuple(
        Adjustment(kind, modes, Cells(MemoryArray(values[name])))
        for name, (kind, modes) in zip(step_names, outline.recipe, strict=True)
    )
    holes = None
    if form:
        data = np.frombuffer(b64decode(parts[form]["bytes"]), schemas[form].attributes[0].dtype)
        holes = Pattern(form, MemoryArray(data.reshape(schemas[form].shape).copy()))
        if not holes.suits(tuple(each.length for each in outline.dimensions)):
            raise DataError("its record of the missing cells does not suit the model's shape")
    numbers, weights = outline.family.from_parts([values[name] for name in own]), None
    if (modes := outline.weight_modes) is not None and len(modes) < len(outline.dimensions):
        data = np.frombuffer(b64decode(parts[CELL_WEIGHTS]["bytes"]), "<f8")
        data = data.reshape([outline.dimensions[mode].length for mode in modes]).copy()
        weights = Adjustment(CELL_WEIGHTS, modes, Cells(MemoryArray(data)))
    return ModelValue(outline.family, numbers, outline.dimensions, record, holes, steps, weights)


def _checksum(values: Values) -> str:
    """It is the same for all NaNs and for both zeros, which a file may not tell apart."""
    return xxh3_64_hexdigest(np.where(np.isnan(values), np.nan, values.astype("<f8") + 0.0).tobytes())


def _decompressed(data: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj()
    text = stream.decompress(data, limit)
    if stream.unconsumed_tail:
        raise LimitError(f"its description takes more than {format_size(limit)}; raise memory_limit")
    if not stream.eof:
        raise DataError("its description of the model is cut off")
    return text


def _schema(name: str, text: str) -> Schema:
    if (found := described(text)) is None or len(found.schema.attributes) != 1:
        raise DataError(f"its description of '{name}' is damaged")
    return found.schema


def _check_schemas(outline: ModelOutline, schemas: Mapping[str, Schema], own: list[str], steps: list[str]) -> None:
    """The parts must be those that the family would make, since its kernels rely on their shapes."""
    if outline.family.shares_components and len(set(outline.ranks or ())) != 1:
        raise DataError(f"its factors differ in rank, which does not suit a {outline.family.title} model")
    expected: dict[str, tuple[Shape, Any]] = {
        name: (each.shape, outline.dtype) for name, each in outline.schemas().items()
    }
    for name, (_, modes) in zip(steps, outline.recipe, strict=True):
        expected[name] = tuple(outline.dimensions[mode].length for mode in sorted(set(modes), key=modes.index)), float
    if list(expected) != [*own, *steps]:
        raise DataError(f"a {outline.family.title} model has the parts {', '.join(expected)}, not {', '.join(own)}")
    for name, (shape, dtype) in expected.items():
        found = schemas[name].attributes[0].dtype
        if schemas[name].shape != shape or not prod(shape):
            raise DataError(f"'{name}' is {shape_text(schemas[name].shape)}, which does not suit the other parts")
        if found != dtype or found not in (np.float32, np.float64):
            raise DataError(f"'{name}' has the type {found}, which does not suit the model")


def _checked_values(name: str, values: Values, schema: Schema, checksum: str) -> Values:
    if values.dtype.kind not in "iuf" or values.size != schema.cells:
        raise DataError(f"'{name}' should hold {schema.cells:,} real numbers, but has {values.size:,} {values.dtype}")
    values = np.array(values, schema.attributes[0].dtype, order="C").reshape(schema.shape)
    if np.isinf(values).any():
        raise DataError(f"'{name}' holds an infinite value")
    if _checksum(values) != checksum:
        raise DataError(
            f"'{name}' has been changed or reordered since the model was written, so the model's fit would be untrue; "
            "write the file again, or read its arrays one by one"
        )
    return values
