"""Reading a CSV file as a matrix. Its values are parsed into a temporary file, from which any box can be read."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, Dimension, Labels, Vector
from arraydb_storage.schema.types import DTYPES

from ..contents import Gridded
from ..decoded import Decoded, Decoder
from ..files.row_major import DenseArray
from ..files.source import Scratch
from ..options import ReadOptions
from ..schema_json import named_schema, unnamed
from .parsing.fields import TextFields
from .parsing.sheet_reader import Sheet
from .parsing.value_location import LocatedValue, notice_totals
from .types.columns import ColumnDigest, ColumnParser, decimal_proofs, survey

_FIRST = slice(0, 1)


def read_matrices(sheets: Sequence[Sheet], options: ReadOptions, run: Run) -> list[Gridded]:
    down, across, body = ColumnParser(options), ColumnParser(options), ColumnParser(options)
    edge = 0 if options.header is False else 1
    last_labels = {}
    for sheet in sheets:
        if sheet.width <= edge:
            raise DataError(f"cannot read '{sheet.source.path}' as a matrix: it has one column; give its delimiter")
        if sheet.header:
            across.see(ColumnDigest(pa.array(sheet.header[1:])), sheet)
        last_labels[sheet] = survey(sheet, [*[(down, _FIRST)] * edge, (body, slice(edge, None))], run)
    notice_totals(last_labels)
    proofs = decimal_proofs([down, across, body])
    body.settle_as_values(proofs)
    down.settle(proofs)
    across.settle(proofs)
    names = _dimension_names(sheets)
    masks, found = Scratch(run.spill_folder), []
    for sheet in sheets:
        with sheet.source.reading():
            array, row_labels = _parse(sheet, edge, body, masks, run)
            dimensions = unnamed(array.shape)
            if sheet.header:
                dimensions[0] = _dimension(names[0], down, pa.concat_arrays(row_labels), sheet, _FIRST)
                dimensions[1] = _dimension(names[1], across, pa.array(sheet.header[1:]), sheet, None)
            found.append(Gridded(named_schema(dimensions, ["v"], array.types), array, _metadata(sheet)))
    return found


def _metadata(sheet: Sheet) -> dict[str, str]:
    """The values have a unit if all the columns that name one name the same."""
    units = set(sheet.units[1:]) - {""}
    return {"units": units.pop()} if len(units) == 1 else {}


def _parse(sheet: Sheet, edge: int, body: ColumnParser, masks: Scratch, run: Run) -> tuple[CellArray, list[pa.Array]]:
    width, dtype, scratch = sheet.width - edge, DTYPES[body.type], sheet.source.scratch
    labels, rows, has_null, mask_offset = [pa.array([], pa.string())], 0, False, masks.append([])

    def convert(fields: TextFields) -> tuple[list[pa.Array], Vector]:
        # The labels are copied, since a slice would keep the whole stretch in memory.
        first = [pa.concat_arrays([fields.column(0)])] if edge else []
        return first, body.convert(fields.columns(slice(edge, None)), sheet)

    def pieces() -> Iterator[bytes]:
        nonlocal rows, has_null
        for first, (values, null) in sheet.stretches(convert, run):
            labels.extend(first)
            rows, has_null = rows + len(values) // width, has_null or null is not None
            if dtype.kind != "f":
                masks.append([bytes(len(values)) if null is None else null.reshape(width, -1).T.tobytes()])
            yield values.reshape(width, -1).T.tobytes()

    offset = scratch.append(pieces())
    tensor = DenseArray(scratch, offset, (rows, width), dtype)
    if not has_null:
        return Cells(tensor), labels
    both = Cells(tensor, DenseArray(masks, mask_offset, tensor.shape, np.dtype(bool)))
    return Decoded(both, [Decoder(body.type, True, lambda values, null: Vector(values[0], null[0]))], 2), labels


def _dimension(name: str, column: ColumnParser, texts: pa.Array, sheet: Sheet, where: slice | None) -> Dimension:
    vector = column.convert(texts, sheet)
    if (null := vector.nulls()) is not None and null.any():
        raise LocatedValue(texts[int(null.argmax())].as_py(), sheet, where).error(
            f"is no label, and every {'row' if where else 'column'} needs one; add it, give header false, or "
            "pass over its line with notes or footer"
        )
    metadata = {"units": sheet.units[0]} if where and sheet.units[0] else {}
    units_differ = not where and len(set(sheet.units[1:]) - {""}) > 1
    further = [Labels("units", "text", np.array(sheet.units[1:], object))] if units_differ else []
    return Dimension(name, len(texts), labels=(Labels("", column.type, vector.values, metadata=metadata), *further))


def _dimension_names(sheets: Sequence[Sheet]) -> tuple[str, str]:
    """Take the dimensions' names from the corner cell, such as "rows/columns" or just "rows", if it is the same in
    every file.
    """
    corners = [sheet.header[0] if sheet.header else "" for sheet in sheets]
    name = r"([^\W\d](?:[\w ]*\w)?)"
    found = re.fullmatch(rf"{name}(?:\s*[\\/]\s*{name})?", corners[0])
    if not found or len({corner.casefold() for corner in corners}) > 1:
        return "d0", "d1"
    return found[1], found[2] or "d1"
