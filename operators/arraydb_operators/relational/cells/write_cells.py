"""Writing an array's cells into a new version of a stored array. Cells that the source lacks keep their values."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby, product
from math import prod

from arraydb_storage import Block, Box, DataError, Schema, Writer
from arraydb_storage.grid import Key, chunk_box, chunks_along, clip, shape_of, slices, whole, within
from arraydb_storage.schema.row_major import index_of
from arraydb_storage.schema.types import NUMBERS, Type
from arraydb_storage.versions.write_batches import check_population

from ...arrays.chunked import check_chunk_count
from ...expressions.functions import call
from ...expressions.nodes import Along, Constant
from ...runtime.run import Run
from ..cell_array import CellArray
from ..tables.table import Table
from .chunked_rows import Describe, by_chunk
from .dense import dense, pieces
from .filter_and_project import Computed
from .rows import Rows, attributes_of


def store(
    array: CellArray,
    writer: Writer,
    run: Run,
    *,
    region: Box | None = None,
    only: Box | None = None,
    part: str = "",
    erase: bool = False,
) -> None:
    """`array` goes to `region`, by default everywhere. It is known to have no cell outside its own box `only`.

    With `erase`, its cells become empty instead.
    """
    schema, wanted = writer.parts[part], range(0 if erase else len(array.types))
    _check_times(array.types[: len(wanted)], schema)
    target, only = whole(array.shape) if region is None else region, whole(array.shape) if only is None else only
    if array.sparse and array.order:
        positions = [
            call("+", [call("*", [Along("int64", mode), Constant("int64", span.step)]), Constant("int64", span.start)])
            for mode, span in enumerate(target)
        ]
        rows = Rows(Computed(array, [*positions, *attributes_of(array)[: len(wanted)]]), only)
        store_rows(rows, array.population, str, writer, run, part=part, erase=erase)
        return

    def placed(box: Box) -> Box:
        return within(target, slices(box))

    def keys_in(box: Box) -> Iterator[Key]:
        return product(*chunks_along(placed(box), schema.shape, schema.chunks))

    def own_part(key: Key) -> Box:
        run.check()
        return within(only, index_of(clip(written, chunk_box(key, schema.shape, schema.chunks)), written)[:-1])

    written, largest = placed(only), tuple(map(min, schema.chunks, schema.shape))
    check_chunk_count(prod(map(len, chunks_along(written, schema.shape, schema.chunks))))
    if array.full and region is None and not erase:  # The writer would find out only after it had written that many.
        check_population(prod(map(min, largest, shape_of(only))))
    keys = keys_in(only) if array.full else sorted({key for box in array.boxes(only, run) for key in keys_in(box)})
    tasks = [(key, own_part(key)) for key in keys]
    cells = max(1, run.chunk_cells // max(1, 2 * len(wanted)))

    def blocks(box: Box) -> Iterator[Block]:
        for piece in pieces(box, cells):
            run.check()
            if (block := dense(array, piece, wanted, run)).count:
                yield replace(block, box=placed(piece))

    def write(task: tuple[Key, Box]) -> None:
        key, box = task
        most = min(array.population, prod(shape_of(box)))
        writer.write_chunk(key, blocks(box), run.reservation, part, at_most=most, erase=erase)

    with run.reservation.declare(page for _, box in tasks for page in array.pages(box, wanted, run)):
        task_bytes = array.task_bytes(wanted, run) + 16 * min(cells, prod(largest)) * len(wanted)
        run.map(write, tasks, task_bytes=task_bytes, stage="Storing")


def _check_times(types: Sequence[Type], schema: Schema) -> None:
    """The writer sees only NumPy's types, which tell neither calendars nor time zones apart."""
    for type, attribute in zip(types, schema.attributes, strict=False):
        is_alike = type == attribute.type or (type, attribute.type) == ("date", "timestamp")
        if not (is_alike or (type in NUMBERS and attribute.type in NUMBERS)):
            raise DataError(f"'{attribute.name}' is {attribute.type}, but was given {type}; cast it in a SELECT")


def store_rows(
    rows: Table, count: int, describe: Describe, writer: Writer, run: Run, *, part: str = "", erase: bool = False
) -> None:
    """At most `count` rows, which have a position for each mode and then the attributes."""
    schema = writer.parts[part]
    _check_times(rows.types[len(schema.shape) :], schema)
    with closing(by_chunk(rows, schema.shape, schema.chunks, describe, run)) as ordered:  # type: ignore[type-var]
        for key, group in groupby(ordered, lambda pair: pair[0]):
            writer.write_chunk(key, (block for _, block in group), run.reservation, part, at_most=count, erase=erase)
