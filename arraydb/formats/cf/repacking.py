"""Writing values as the integers that they were read from, if that changes none of them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.arrays.mapped import MappedArray
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, Vector
from arraydb_storage.schema.values import Values

from .masking_and_packing import NumberDecoder, valid_limits
from .variable import OWN_TYPE, PACKING, VALIDITY, Variable


class Packed(NamedTuple):
    tensor: ChunkedArray
    fill: int
    attrs: dict[str, Any]


def repacked(
    values: ChunkedArray, packing: Mapping[str, Any], attrs: Mapping[str, Any], run: Run, *, holds_json: bool
) -> Packed | None:
    """`packing` is what `NumberDecoder.recorded_packing` gave. One pass checks that each value is read back exactly."""
    dtype, limits = np.dtype(packing["type"]), np.iinfo(packing["type"])
    fill = int(packing.get("fill", limits.min or limits.max))
    factors = {name: np.dtype(packing["factor_type"]).type(packing[name]) for name in PACKING if name in packing}
    marks = {OWN_TYPE: values.dtype.name} if holds_json else {}  # JSON cannot say that a factor is float32.
    decoder = NumberDecoder(Variable((), dtype, np.asarray, (), {**factors, **marks, "_FillValue": fill}), False)

    def pack(some: Values) -> Values:
        steps = np.rint((some.astype(np.float64) - packing.get("add_offset", 0)) / packing.get("scale_factor", 1))
        return np.where(some == some, np.clip(steps, limits.min, limits.max), fill).astype(dtype)

    def is_exact(some: Values) -> bool:
        return np.array_equal(decoder.decode(Vector(pack(some))).values, some, equal_nan=True)

    def pack_exactly(some: Values) -> Values:
        if not is_exact(some):
            raise DataError("its values changed between two reads; store them first")
        return pack(some)

    verdicts: list[bool] = [decoder.dtype == values.dtype]
    values.scan(
        run, lambda _, some: all(verdicts) and is_exact(some), lambda _, found: verdicts.append(found), stage="Packing"
    )
    if not all(verdicts):
        return None
    ends = [each if each is None else pack(np.array([each]))[0] for each in valid_limits(attrs, values.dtype)]
    named = zip(("valid_min", "valid_max"), ends[:: -1 if packing.get("scale_factor", 1) < 0 else 1], strict=True)
    own = {key: each for key, each in attrs.items() if key not in VALIDITY}
    encoding = {**factors, **{name: each for name, each in named if each is not None}}
    own |= {name: each.item() if holds_json else each for name, each in encoding.items()} | marks
    return Packed(MappedArray(pack_exactly, dtype, values), fill, own)
