"""Support for writing the formats that store every cell: checks, fill values for NULLs, and copying chunk by chunk."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from math import prod

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray, Modes
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.dense import dense
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray, Cells
from arraydb_operators.runtime.run import Run
from arraydb_storage import Attribute, Block, Box, DataError, Grid, LimitError, Page, QueryError, Schema
from arraydb_storage.grid import CHUNK_CELLS, Shape, slices
from arraydb_storage.schema.types import NUMBERS
from arraydb_storage.schema.values import Values
from arraydb_storage.system.sizes import format_size

from ..modes import mode_number
from .contents import Gridded
from .schema_json import automatic_schema

_FILL_CANDIDATES = 1 << 16
_SMALLEST_CHUNK = 1 << 14
Fill = int | None


def renamed(gridded: Gridded, names: Sequence[str] | None) -> Gridded:
    attributes = gridded.schema.attributes
    if names is None:
        return gridded
    if len(names) != len(attributes):
        raise QueryError(f"variable needs {len(attributes)} names, one for each attribute, not {len(names)}")
    attributes = tuple(replace(each, name=name) for each, name in zip(attributes, names, strict=True))
    return replace(gridded, schema=automatic_schema(gridded.schema.dimensions, attributes))


def check_names(names: Iterable[str]) -> None:
    """Refuse variable names that a format with groups would take for paths."""
    for name in names:
        if name.startswith((".", "__")) or name == "zarr.json" or set(name) & set("/\\\0"):
            raise QueryError(f"{name!r} cannot be the name of a variable; rename it with AS")


def check_numbers(gridded: Gridded) -> None:
    for attribute in gridded.schema.attributes:
        if attribute.type not in NUMBERS:
            raise DataError(
                f"'{attribute.name}' is {attribute.type}, and this format holds only numbers; use .parquet or .csv"
            )


def only_attribute(gridded: Gridded, holder: str) -> Attribute:
    first, *others = attributes = gridded.schema.attributes
    if others:
        names = ", ".join(each.name for each in attributes)
        raise DataError(f"{holder} holds one attribute, and the array has {names}; select one, or use .nc or .parquet")
    return first


def check_room(path: str, nbytes: int) -> None:
    free = shutil.disk_usage(os.path.dirname(os.path.realpath(path))).free
    if nbytes > free:
        raise LimitError(
            f"every cell together takes {format_size(nbytes)}, and the disk has {format_size(free)} free; "
            "take a slice, or use .parquet or .tns, which leave empty cells out"
        )


def dense_bytes(gridded: Gridded) -> int:
    return gridded.schema.cells * sum(each.dtype.itemsize for each in gridded.schema.attributes)


def check_dense(gridded: Gridded, path: str) -> None:
    check_numbers(gridded)
    check_room(path, dense_bytes(gridded))


def tensors(gridded: Gridded, path: str) -> list[ChunkedArray]:
    """Return each attribute as a dense tensor, for a format that can store NULL only as NaN."""
    check_dense(gridded, path)
    return [tensor(gridded, number, None) for number in range(len(gridded.schema.attributes))]


def tensor(gridded: Gridded, number: int, fill: Fill) -> ChunkedArray:
    """Return one attribute as a dense tensor of its own type.

    Empty cells get the default, and integer NULLs get `fill`.
    """
    array, attribute = gridded.array, gridded.schema.attributes[number]
    if isinstance(array, Cells) and fill is None:
        return array.tensors[number]
    if fill is not None or _may_need_fill(array, attribute, number):
        return _Filled(array, attribute, number, fill)
    return AttributeArray(array, attribute.default, number)


def _may_need_fill(array: CellArray, attribute: Attribute, number: int) -> bool:
    return attribute.dtype.kind != "f" and (array.nullable[number] or (attribute.default is None and not array.full))


def null_refusal(attribute: Attribute) -> DataError:
    return DataError(
        f"'{attribute.name}' has NULLs or empty cells, which this format cannot hold as {attribute.type}; "
        "use .nc, .zarr, .h5 or .parquet, or cast it to double, or coalesce it"
    )


def choose_fill(gridded: Gridded, number: int, run: Run, reserved: int | None = None) -> Fill:
    """Choose a fill value for an integer attribute: an extreme value of its type that no cell has.

    Return `None` if none is needed.

    One is needed for NULLs, and for cells that hold the `reserved` value, which readers otherwise take for NULL.
    """
    array, attribute = gridded.array, gridded.schema.attributes[number]
    if reserved is None and not _may_need_fill(array, attribute, number):
        return None
    dtype = np.dtype(np.int8) if attribute.type == "bool" else attribute.dtype
    limits = np.iinfo(dtype)
    used = np.zeros(min(_FILL_CANDIDATES, 1 << limits.bits), bool)
    low = limits.min or limits.max - len(used) + 1
    tally = np.zeros(2, np.int64)

    def mark(values: Values) -> None:
        near = values[(values >= low) & (values <= low + len(used) - 1)]
        used[(near - dtype.type(low)).view(f"u{dtype.itemsize}")] = True

    def survey(block: Block) -> tuple[int, int]:
        block = block.to_listed(positions=False)
        values, null = block.vectors[number].pick(block.shape, slice(None))
        mark((values if null is None else values[~null]).astype(dtype, copy=False))
        return block.count, 0 if null is None else int(null.sum())

    array.scan(run, [number], survey, lambda counts: np.add(tally, counts, out=tally), stage="Looking for NULLs")
    if attribute.default is not None:
        mark(np.array([attribute.default], dtype))
    has_null = tally[1] or (attribute.default is None and tally[0] < array.cells)
    if not has_null and (reserved is None or not used[reserved - low]):
        return None
    if used.all() and not has_null and dtype.itemsize < 8:
        return int(limits.min) - 1  # The file gets a wider type.
    if used.all():
        raise DataError(
            f"'{attribute.name}' has NULLs, and no {attribute.type} is left over to stand for them; "
            "cast it to a wider type, or use .parquet"
        )
    return int(low) + int(np.flatnonzero(~used)[0 if limits.min else -1])


class _Filled(ChunkedArray):
    def __init__(self, array: CellArray, attribute: Attribute, number: int, fill: Fill) -> None:
        self._array, self._attribute, self._number, self._fill = array, attribute, number, fill
        self._as_floats = AttributeArray(array, attribute.default, number)
        holds_fill = fill is None or (attribute.type != "bool" and np.iinfo(attribute.dtype).min <= fill)
        self.shape = array.shape
        self.dtype = attribute.dtype if holds_fill else np.result_type(attribute.dtype, np.min_scalar_type(fill or 0))

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        values, null = with_default(dense(self._array, box, [self._number], run), self._number, self._attribute)
        values = values.astype(self.dtype, copy=False)
        if self._fill is None:
            if null.any():
                raise null_refusal(self._attribute)
        elif ((values == self._fill) & ~null).any():
            raise DataError(f"the values of '{self._attribute.name}' changed between two reads; store them first")
        else:
            values[null] = self._fill
        return nullcontext(values)

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        return self._as_floats.grid(run)

    def footprint(self, cells: int, run: Run) -> int:
        return self._as_floats.footprint(cells, run) + 4 * cells

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._as_floats.pages(box, run)


def with_default(block: Block, number: int, attribute: Attribute) -> tuple[Values, Values]:
    """Return the values of a block from `dense`, with the default in its empty cells, and a mask of its NULLs."""
    values, null = block.vectors[number]
    null = np.zeros(block.shape, bool) if null is None else null
    if block.present is not None:
        if attribute.default is not None:
            values[~block.present] = attribute.default
        null = np.where(block.present, null, attribute.default is None)
    return values, null


def file_chunks(tensor: ChunkedArray, run: Run) -> Shape:
    """Choose a file's chunk shape, as close as possible to the boxes in which the tensor is cheapest to read."""
    most = min(CHUNK_CELLS, max(1, run.chunk_cells // 2))
    grid = tensor.grid(run).coarsen(min(_SMALLEST_CHUNK, most // 2)).refine(most)
    return tuple(max(1, side) for side in grid.largest)


def asked_chunks(schema: Schema, asked: int | Shape | Mapping[str, int] | None, usual: Shape, run: Run) -> Shape:
    """The option `chunks`: one side for all dimensions, a side for each, or sides by name."""
    if asked is None:
        return usual
    if isinstance(asked, Mapping):
        named = {mode_number("the array", schema.dims, name): side for name, side in asked.items()}
        asked = tuple(named.get(mode, side) for mode, side in enumerate(usual))
    sides = (asked,) * len(usual) if isinstance(asked, int) else asked
    if len(sides) != len(usual):
        raise QueryError(f"chunks has {len(sides)} sides, but the array has {len(usual)} dimensions")
    chunks = tuple(max(1, min(pair)) for pair in zip(sides, schema.shape, strict=True))
    if 32 * prod(chunks) > run.reservation.pool.capacity:
        raise LimitError(f"a chunk of {prod(chunks):,} cells is written whole; make it smaller, or raise memory_limit")
    return chunks


def copy_chunks(
    tensor: ChunkedArray, chunks: Shape, put: Callable[[tuple[slice, ...], Values], object], run: Run
) -> None:
    """Call `put` once with each whole chunk, from several threads."""
    grid, scratch_bytes = Grid.regular(tensor.shape, chunks), 2 * prod(chunks) * tensor.dtype.itemsize
    if tensor.cells:
        tensor.scan(
            run, lambda box, values: put(slices(box), values), grid=grid, scratch_bytes=scratch_bytes, stage="Writing"
        )
