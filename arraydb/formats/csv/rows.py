"""Reading CSV files as tables: a header, then a row for each cell or record."""

from collections.abc import Iterator, Sequence

from arraydb_operators.relational.cell_array import Wanted
from arraydb_operators.relational.tables.table import Table, batch_rows
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, DataError, NotFoundError
from arraydb_storage.errors import suggest

from ..contents import LongForm
from ..names import distinct
from ..options import ReadOptions
from ..sparse_entries import steps
from ..spreadsheet_escaping import unguarded
from .parsing.fields import TextFields
from .parsing.sheet_reader import Sheet
from .parsing.value_location import notice_totals
from .types.columns import ColumnParser, decimal_proofs, survey


def read_tables(sheets: Sequence[Sheet], options: ReadOptions, run: Run) -> list[LongForm]:
    known: dict[str, ColumnParser] = {}
    as_text = {name.casefold() for name in options.text_columns}
    found, last_labels = [], {}
    for sheet in sheets:
        given = sheet.header or [""] * sheet.width
        names = distinct(_column_name(name) or f"column{at}" for at, name in enumerate(given))
        keys = [name.casefold() for name in names]
        if unknown := [name for name in options.text_columns if name.casefold() not in keys]:
            raise NotFoundError(f"'{sheet.source.path}' has no column '{unknown[0]}'{suggest(unknown[0], names)}")
        known |= {key: ColumnParser(options, as_text=key in as_text) for key in keys if key not in known}
        columns = [known[key] for key in keys]
        last_labels[sheet] = survey(sheet, [(column, slice(at, at + 1)) for at, column in enumerate(columns)], run)
        found.append((tuple(names), sheet, columns))
    notice_totals(last_labels)
    proofs = decimal_proofs(known.values())
    for column in known.values():
        column.settle(proofs)
    _check_units([(names, sheet) for names, sheet, _ in found])
    return [
        LongForm(names, _CsvRows(sheet, columns), metadata=_metadata(names, sheet)) for names, sheet, columns in found
    ]


def _column_name(field: str) -> str:
    """Spaces around a name are dropped even inside quotes, unless an apostrophe guards them."""
    return unguarded(field) if field.startswith("'") else field.strip()


def _metadata(names: Sequence[str], sheet: Sheet) -> dict[str, dict[str, str]]:
    return {name: {"units": unit} for name, unit in zip(names, sheet.units, strict=True) if unit}


def _check_units(files: Sequence[tuple[Sequence[str], Sheet]]) -> None:
    first_seen: dict[str, tuple[str, str]] = {}
    for names, sheet in files:
        for name, unit in zip(names, sheet.units, strict=True):
            path, expected = first_seen.setdefault(name.casefold(), (sheet.source.path, unit)) if unit else ("", "")
            if unit != expected:
                raise DataError(
                    f"'{name}' is in units of '{unit}' in '{sheet.source.path}', but '{expected}' in '{path}'; "
                    "read them apart"
                )


class _CsvRows(Table):
    def __init__(self, sheet: Sheet, columns: Sequence[ColumnParser]) -> None:
        self._sheet, self._columns, self.types = sheet, columns, tuple(each.type for each in columns)

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        def convert(fields: TextFields) -> Block:
            return Block(
                (fields.rows,), {at: self._columns[at].convert(fields.column(at), self._sheet) for at in wanted}
            )

        for block in self._sheet.stretches(convert, run):
            yield from map(block.pick, steps(block.shape[0], batch_rows(len(wanted), run)))
