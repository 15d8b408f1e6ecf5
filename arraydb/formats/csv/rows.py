"""A CSV in long form: a header, then a row for each cell or record."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa

from arraydb_operators.cells.array import Wanted
from arraydb_operators.run import Run
from arraydb_operators.tables.table import Table, batch_rows
from arraydb_storage import Block

from ..contents import LongForm
from ..entries import steps
from ..names import distinct
from ..options import ReadOptions
from ..spreadsheet import unguarded
from .columns import Column, survey
from .sheet import Sheet


def read_tables(sheets: Sequence[Sheet], options: ReadOptions, run: Run) -> list[LongForm]:
    known: dict[str, Column] = defaultdict(lambda: Column(options))
    found = []
    for sheet in sheets:
        given = sheet.header or [""] * sheet.layout.width
        names = distinct(unguarded(name) or f"column{at}" for at, name in enumerate(given))
        columns = [known[name.casefold()] for name in names]
        survey(sheet, [(column, slice(at, at + 1)) for at, column in enumerate(columns)], run)
        found.append((tuple(names), sheet, columns))
    marks = {mark for column in known.values() for mark in column.marks}
    for column in known.values():
        column.settle(marks)
    return [LongForm(names, _Rows(sheet, columns)) for names, sheet, columns in found]


class _Rows(Table):
    def __init__(self, sheet: Sheet, columns: Sequence[Column]) -> None:
        self._sheet, self._columns, self.types = sheet, columns, tuple(each.type for each in columns)

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        def convert(stretch: list[pa.Array]) -> Block:
            return Block((len(stretch[0]),), {at: self._columns[at].convert(stretch[at]) for at in wanted})

        for block in self._sheet.stretches(convert, run):
            yield from map(block.pick, steps(block.shape[0], batch_rows(len(wanted), run)))
