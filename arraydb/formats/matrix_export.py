"""Support for writing an array as a matrix, with labels in its first row and column, in a CSV file or a workbook."""

from collections.abc import Iterator

from arraydb_operators.relational.cells.dense import dense
from arraydb_operators.relational.tables.table import batch_rows
from arraydb_operators.runtime.run import Run
from arraydb_storage import DataError, Schema, Vector

from .contents import Gridded
from .dense_export import check_numbers, check_room, only_attribute, with_default


def check_matrix(gridded: Gridded, path: str) -> None:
    check_numbers(gridded)
    only_attribute(gridded, "a matrix")
    if gridded.array.order != 2 or not gridded.array.cells:
        raise DataError(f"a matrix has rows and columns, and the shape is {gridded.array.shape}; leave matrix out")
    check_room(path, gridded.array.cells)


def corner_name(schema: Schema) -> str:
    return "" if schema.dims == ("d0", "d1") else "\\".join(schema.dims)


def matrix_rows(gridded: Gridded, run: Run) -> Iterator[tuple[range, Vector]]:
    """Yield a few rows at a time: their positions, and their values one row after another."""
    (attribute,), (height, width) = gridded.schema.attributes, gridded.array.shape
    step = max(1, batch_rows(2, run) // width)
    for start in range(0, height, step):
        rows = range(start, min(start + step, height))
        values, null = with_default(dense(gridded.array, (rows, range(width)), [0], run), 0, attribute)
        yield rows, Vector(values.ravel(), null.ravel())
        run.report("Writing", rows.stop, height)
