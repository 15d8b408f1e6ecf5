"""Reading a file's data variables chunk by chunk, and decoding the values as they are read."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from arraydb_operators.arrays.foreign import ForeignArray
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, LimitError, Vector
from arraydb_storage.schema.types import NUMBERS
from arraydb_storage.schema.values import Values
from arraydb_storage.system.sizes import format_size

from ..decoded import Decoded, Decoder
from .masking_and_packing import NumberDecoder
from .read_state import Reading
from .times import is_julian_then, is_time, time_scale, with_way_out
from .variable import OWN_TYPE, Variable

_CHECKED_BYTES = 1 << 24


def decoded_cells(decoders: Sequence[NumberDecoder], reading: Reading) -> CellArray:
    variables = [_counting_default_fills(each, reading) for each in decoders]
    steps = [_decoder(each, reading) for each in decoders]
    if not any(each and each.nullable for each in steps):
        return Cells(*(foreign_tensor(_decoded(*pair), reading.run) for pair in zip(variables, steps, strict=True)))
    stored = Cells(*(foreign_tensor(each, reading.run) for each in variables))
    unchanged = (Decoder(type, False, lambda vector: vector) for type in stored.types)
    return Decoded(stored, [each or other for each, other in zip(steps, unchanged, strict=True)])


def _decoder(numbers: NumberDecoder, reading: Reading) -> Decoder | None:
    """Return a function that decodes stored values, or `None` if they need no decoding."""
    attrs = numbers.variable.attrs
    if reading.options.decode_times and is_time(attrs) and attrs.get(OWN_TYPE) not in NUMBERS:
        with with_way_out():
            scale = time_scale(attrs)

        def decode(vector: Vector) -> Vector:
            with with_way_out():
                if is_julian_then(times := scale.decode(numbers.decode(vector)), attrs):
                    raise DataError("some of its values are dates before 1582, in the Julian calendar")
            return times

        return Decoder(scale.type, True, decode)
    if not numbers.is_needed:
        return None
    nullable = numbers.dtype.kind != "f" and (numbers.has_declared_nulls or _may_hold_default_fill(numbers, reading))
    return Decoder(numbers.dtype.name, nullable, numbers.decode if nullable else lambda x: Vector(numbers.decode(x)[0]))


def _may_hold_default_fill(numbers: NumberDecoder, reading: Reading) -> bool:
    """Return whether to expect the default fill.

    A small variable is searched, since nullable integers reach NumPy as floats.
    """
    variable = numbers.variable
    if numbers.default_fill is None:
        return False
    is_small = prod(variable.shape) * variable.dtype.itemsize <= _CHECKED_BYTES // reading.file_count
    return not is_small or bool((variable.whole() == numbers.default_fill).any())


def _counting_default_fills(numbers: NumberDecoder, reading: Reading) -> Variable:
    variable = numbers.variable

    def fetch(key: tuple[slice, ...]) -> Values:
        values = variable[key]
        if count := int(np.count_nonzero(values == numbers.default_fill)):
            reading.count_default_fills((variable.fetch, repr(key)), count)
        return values

    return variable if numbers.default_fill is None else replace(variable, fetch=fetch)


def _decoded(variable: Variable, decoding: Decoder | None) -> Variable:
    if decoding is None:
        return variable
    return replace(variable, dtype=np.dtype(decoding.type), fetch=lambda key: decoding.decode(Vector(variable[key]))[0])


def foreign_tensor(variable: Variable, run: Run | None) -> ForeignArray:
    """Wrap a variable as an array to read from. With a `run`, refuse chunks too large for its memory limit."""
    tensor = ForeignArray(variable, variable.downloads)
    nbytes = tensor.chunk_cells * tensor.dtype.itemsize
    if run and nbytes > run.reservation.pool.capacity // 2:
        raise LimitError(
            f"its chunks of {format_size(nbytes)} are decoded whole; set memory_limit to twice that or more"
        )
    return tensor
